package tenon_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/alloctest"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

// A classifier is a model with everything that changes between steps.
type classifier struct {
	Conv   *nn.Conv2D
	Out    *nn.Linear
	Random *tensor
	opt    *nn.AdamW `nn:"-"`
	images *tensor   `nn:"-"`
	labels *tensor   `nn:"-"`
}

func newClassifier(s *scope) *classifier {
	random := rand.New(rand.NewPCG(1, 2))
	c := &classifier{
		Conv: nn.NewConv2D(s, random, nn.ConvConfig{In: 2, Out: 8, Kernel: 3}), Out: nn.NewLinear(s, random, 32, 3),
		Random: s.Keep(s.RandomState(5)), images: s.Keep(dt.Random(s, 3, 6, 2, 6, 6)), labels: s.Keep(ints(s, []int{0, 1, 2, 2, 1, 0})),
	}
	c.opt = nn.NewAdamW(s, c, 0.1)
	return c
}

// step takes the batch's indices and the learning rate.
func (c *classifier) step(s *scope, in ...*tensor) []*tensor {
	h := s.MaxPool2D(c.Conv.Forward(s, s.Gather(c.images, in[0], 0), tenon.ReLU), 2, 2)
	loss := s.CrossEntropy(c.Out.Forward(s, s.Dropout(s.Reshape(h, -1, 32), 0.25, c.Random)), s.Gather(c.labels, in[0], 0))
	s.Backward(loss)
	s.Copy(c.opt.Rate(), in[1])
	c.opt.Step(s)
	return []*tensor{loss}
}

func stepInputs(s *scope, i int) []*tensor {
	return []*tensor{ints(s, []int{i % 6, i * i % 6, 5}), s.Full(tenon.Float64, 0.01*(1+math.Cos(float64(i)/32)))}
}

// snapshot returns the bits of the weights and of the optimiser's state.
func (c *classifier) snapshot(s *scope) (all []byte) {
	state := c.opt.State()
	for _, x := range append(nn.Parameters(c), state["steps"], state["exp_avg.out.weight"], state["exp_avg_sq.conv.bias"]) {
		all = append(all, tenon.ToArray(s, x).Data...)
	}
	return all
}

func TestHundredReplaysEqualTheEagerRun(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		eager, replayed := newClassifier(s), newClassifier(s)
		graph := s.Capture(replayed.step, stepInputs(s, 0)...)
		if replayed.opt.Steps(s) != 0 {
			t.Fatal("capturing took a step")
		}
		losses := map[float64]bool{}
		for i := range 100 {
			want := s.Item(eager.step(s, stepInputs(s, i)...)[0])
			dt.Equal(t, s, s.Replay(graph, stepInputs(s, i)...)[0], want)
			losses[want] = true
		}
		if !bytes.Equal(eager.snapshot(s), replayed.snapshot(s)) || replayed.opt.Steps(s) != 100 || len(losses) < 90 {
			t.Errorf("the models differ after %d steps with %d distinct losses", replayed.opt.Steps(s), len(losses))
		}
	})
}

func TestBadIndexLeavesTheWeightsWhole(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var c, twin *classifier
		var graph *tenon.Graph
		dt.Do(t, dev, func(s *scope) {
			c, twin = newClassifier(s), newClassifier(s)
			graph = s.Capture(c.step, stepInputs(s, 0)...)
		})
		for _, step := range []func(*scope, ...*tensor) []*tensor{
			c.step, func(s *scope, in ...*tensor) []*tensor { return s.Replay(graph, in...) },
		} {
			dt.Fails(t, dev, tenon.ErrIndex, func(s *scope) {
				step(s, ints(s, []int{0, 6, 1}), s.Full(tenon.Float64, 0.1))
				step(s, stepInputs(s, 1)...)
			}, "Gather", "index 6", "length 6")
			dt.Do(t, dev, func(s *scope) {
				if !bytes.Equal(c.snapshot(s), twin.snapshot(s)) || s.Grad(c.Out.Weight) != nil {
					t.Error("the failed step changed the model, or left a gradient")
				}
				s.Copy(c.Random, twin.Random)
				dt.Equal(t, s, step(s, stepInputs(s, 2)...)[0], s.Item(twin.step(s, stepInputs(s, 2)...)[0]))
			})
		}
	})
}

func TestFailedDoDiscardsItsGradients(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var p *tensor
		dt.Do(t, dev, func(s *scope) { p = s.Parameter(s.Zeros(tenon.Float32, 1, 3)) })
		dt.Fails(t, dev, tenon.ErrIndex, func(s *scope) {
			s.Backward(s.Sum(p))
			s.Backward(s.CrossEntropy(p, ints(s, []int{3})))
		}, "CrossEntropy", "label 3", "3 classes")
		dt.Do(t, dev, func(s *scope) { s.Backward(s.Sum(p)) })
		dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, s.Grad(p), 1, 1, 1) })
	})
}

func TestWarmReplayAllocatesNextToNothing(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		inputs := stepInputs(s, 0)
		graph := s.Capture(newClassifier(s).step, inputs...)
		replay := func() { s.Replay(graph, inputs...)[0].Free() }
		replay()
		before := s.Device().Memory()
		if objects := alloctest.PerRun(50, replay); objects > 4 || s.Device().Memory() != before {
			t.Errorf("a replay allocates %v Go objects, and memory went from %+v to %+v", objects, before, s.Device().Memory())
		}
	})
}

func TestGraphReusesMemory(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor {
			x := megabyteOfOnes(s)
			for range 30 {
				x = s.AddScalar(x, 1)
			}
			return []*tensor{s.Max(x)}
		})
		dt.Equal(t, s, s.Replay(graph)[0], 31)
		if peak := s.Device().Memory().Peak; peak > 3*megabyte {
			t.Errorf("the peak was %d bytes", peak)
		}
	})
}

func TestGraphOutlivesItsScope(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var inner, outer *tenon.Graph
		dt.Do(t, dev, func(s *scope) {
			offset := tenon.FromSlice(s, []float32{10, 20})
			inner = s.Capture(func(s *scope, in ...*tensor) []*tensor {
				counter := tenon.FromSlice(s, []float32{1, 2})
				s.Copy(counter, s.Add(counter, in[0]))
				return []*tensor{s.Add(counter, offset), in[0], offset}
			}, offset)
			outer = s.Capture(func(s *scope, in ...*tensor) []*tensor { return s.Replay(inner, s.Replay(inner, in...)[0]) }, offset)
		})
		dt.Do(t, dev, func(s *scope) {
			first := s.Replay(inner, s.Broadcast(s.Full(tenon.Float32, 100), 2))
			second := s.Replay(outer, s.Zeros(tenon.Float32, 2))
			s.Replay(inner, s.Zeros(tenon.Float32, 2))
			dt.Equal(t, s, first[0], 111, 122)
			dt.Equal(t, s, first[1], 100, 100)
			dt.Equal(t, s, first[2], 10, 20)
			dt.Equal(t, s, second[0], 22, 44)
		})
		inner.Free()
		outer.Free()
		if inUse := dev.Memory().InUse; inUse != 0 {
			t.Errorf("%d bytes are in use after Free", inUse)
		}
		dt.Fails(t, dev, tenon.ErrFreed, func(s *scope) { s.Replay(inner, s.Zeros(tenon.Float32, 2)) }, "graph was freed")
	})
}

func TestCaptureRefusesWhatItCannotReplay(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		inside := func(fn func(s *scope, x *tensor)) func(*scope) {
			return func(s *scope) {
				s.Capture(func(s *scope, in ...*tensor) []*tensor { fn(s, in[0]); return nil }, s.Zeros(tenon.Float32))
			}
		}
		dt.Fails(t, dev, tenon.ErrCapture, inside(func(s *scope, x *tensor) { s.Item(x) }), "Item", "cannot be read")
		dt.Fails(t, dev, tenon.ErrCapture, inside(func(s *scope, x *tensor) { s.Keep(x) }), "Keep")
		dt.Fails(t, dev, tenon.ErrCapture, inside(func(s *scope, _ *tensor) { s.RandomState(1) }), "same numbers")
		dt.Fails(t, dev, tenon.ErrCapture, inside(func(s *scope, x *tensor) { s.Copy(x, s.Exp(x)) }), "writes to input 0")
		dt.Fails(t, dev, tenon.ErrCapture, func(s *scope) {
			var escaped *tensor
			inside(func(s *scope, x *tensor) { escaped = s.Return(s.Exp(x)) })(s)
			s.Item(escaped)
		}, "made during a capture")
		dt.Fails(t, dev, tenon.ErrCapture, func(s *scope) {
			h := s.Exp(s.Parameter(s.Zeros(tenon.Float32)))
			inside(func(s *scope, x *tensor) { s.Backward(s.Mul(x, h)) })(s)
		}, "before the capture")
		replayOn := func(input func(*scope) *tensor) func(*scope) {
			return func(s *scope) {
				s.Replay(s.Capture(func(_ *scope, in ...*tensor) []*tensor { return in }, s.Zeros(tenon.Float32, 2)), input(s))
			}
		}
		dt.Fails(t, dev, tenon.ErrShape, replayOn(func(s *scope) *tensor { return s.Zeros(tenon.Float32, 1) }), "captured as float32[2]")
		dt.Fails(t, dev, tenon.ErrType, replayOn(func(s *scope) *tensor { return s.Zeros(tenon.Int32, 2) }))
		dt.Fails(t, dev, tenon.ErrGradient, replayOn(func(s *scope) *tensor { return s.Parameter(s.Zeros(tenon.Float32, 2)) }))
	})
}
