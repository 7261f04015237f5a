package tenon_test

import (
	"context"
	"errors"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

// An accumulator is a parameter of three zeros whose gradient an earlier Do has left at 5.
type accumulator struct {
	p   *tensor
	opt *nn.SGD
}

func newAccumulator(t *testing.T, dev *tenon.Device) (a accumulator) {
	dt.Do(t, dev, func(s *scope) {
		a.p = s.Parameter(s.Zeros(tenon.Float32, 3))
		a.opt = nn.NewSGD(s, a.p, 1, 0)
		s.Backward(s.Scale(s.Sum(a.p), 5))
	})
	return a
}

// add adds 1 to the gradient at the indices.
func (a accumulator) add(s *scope, in ...*tensor) []*tensor {
	s.Backward(s.Sum(s.Gather(a.p, in[0], 0)))
	return nil
}

func (a accumulator) addAndStep(s *scope, in ...*tensor) []*tensor {
	a.add(s, in...)
	a.opt.Step(s)
	return nil
}

func replayOnce(s *scope, fn func(*scope, ...*tensor) []*tensor, in ...*tensor) []*tensor {
	return s.Replay(s.Capture(fn, in...), in...)
}

func good(s *scope) *tensor { return ints(s, []int{0, 1, 2}) }
func bad(s *scope) *tensor  { return ints(s, []int{0, 1, 3}) }

func TestFailedDoKeepsWhatEarlierOnesAccumulated(t *testing.T) {
	failures := map[string]func(s *scope, a accumulator){
		"after Backward":   func(s *scope, a accumulator) { a.add(s, good(s)); s.Add(f32(s, 2), f32(s, 3)) },
		"in Backward":      func(s *scope, a accumulator) { a.add(s, good(s)); a.add(s, bad(s)) },
		"before a step":    func(s *scope, a accumulator) { a.addAndStep(s, bad(s)) },
		"a step alone":     func(s *scope, a accumulator) { s.Gather(f32(s, 3), bad(s), 0); a.opt.Step(s) },
		"after a replay":   func(s *scope, a accumulator) { replayOnce(s, a.add, good(s)); s.Item(a.p) },
		"in a replay":      func(s *scope, a accumulator) { replayOnce(s, a.add, bad(s)) },
		"in a replay step": func(s *scope, a accumulator) { replayOnce(s, a.addAndStep, bad(s)) },
		"after clipping":   func(s *scope, a accumulator) { s.Copy(s.Slice(s.Grad(a.p), 0, 0, 1), f32(s)); s.Item(a.p) },
	}
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, fail := range failures {
			t.Run(name, func(t *testing.T) {
				a := newAccumulator(t, dev)
				if dt.Try(t, dev, func(s *scope) { fail(s, a) }) == nil {
					t.Fatal("the Do did not fail")
				}
				dt.Do(t, dev, func(s *scope) {
					a.addAndStep(s, good(s))
					dt.Equal(t, s, a.p, -6, -6, -6)
				})
			})
		}
	})
}

func TestFailedDoDoesNotBringBackAGradientThatWasUsed(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, c := range []struct {
			use  func(*scope, accumulator)
			want float64
		}{
			{func(s *scope, a accumulator) { a.addAndStep(s, good(s)) }, -6},
			{func(s *scope, a accumulator) { replayOnce(s, a.addAndStep, good(s)) }, -6},
			{func(s *scope, a accumulator) { s.ClearGrad(a.p) }, 0},
		} {
			a := newAccumulator(t, dev)
			dt.Fails(t, dev, tenon.ErrIndex, func(s *scope) {
				c.use(s, a)
				a.add(s, good(s))
				a.add(s, bad(s))
			})
			dt.Do(t, dev, func(s *scope) {
				a.opt.Step(s)
				dt.Equal(t, s, a.p, c.want, c.want, c.want)
			})
		}
	})
}

func TestGradientOfAReplayThatFailedAroundItsStepIsLost(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		a := newAccumulator(t, dev)
		dt.Fails(t, dev, tenon.ErrIndex, func(s *scope) {
			replayOnce(s, func(s *scope, in ...*tensor) []*tensor {
				a.opt.Step(s)
				return a.add(s, in...)
			}, bad(s))
		})
		dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) { a.opt.Step(s) }, "ClearGrad")
		dt.Do(t, dev, func(s *scope) {
			s.ClearGrad(a.p)
			a.add(s, good(s))
			dt.Equal(t, s, s.Grad(a.p), 1, 1, 1)
		})
	})
}

func TestCancelledDoKeepsWhatEarlierOnesAccumulated(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		a := newAccumulator(t, dev)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := dev.Do(ctx, func(s *scope) error {
			a.add(s, good(s))
			cancel()
			a.opt.Step(s)
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, s.Grad(a.p), 5, 5, 5) })
	})
}

func TestGradientAsAnOperandIsAConstant(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for name, product := range map[string]func(s *scope, p, g *tensor) *tensor{
			"Mul":    func(s *scope, p, g *tensor) *tensor { return s.Sum(s.Mul(p, g)) },
			"MatMul": func(s *scope, p, g *tensor) *tensor { return s.Sum(s.MatMul(p, s.Transpose(g, 0, 1))) },
		} {
			p := s.Parameter(f32(s, 1, 2))
			run := func(s *scope, _ ...*tensor) []*tensor {
				s.ClearGrad(p)
				s.Backward(s.Scale(s.Sum(p), 2))
				// The second term is differentiated first, and adds 5 to what the first one reads.
				s.Backward(s.Add(product(s, p, s.Grad(p)), s.Sum(s.Scale(p, 5))))
				return []*tensor{s.Grad(p)}
			}
			dt.Near(t, s, name, run(s)[0], []float64{9, 9}, 0)
			dt.Near(t, s, name+", replayed", replayOnce(s, run)[0], []float64{9, 9}, 0)
		}
		p := s.Parameter(f32(s, 2, 2))
		s.BackwardFrom(p, tenon.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2))
		s.BackwardFrom(p, s.Transpose(s.Grad(p), 0, 1))
		dt.Equal(t, s, s.Grad(p), 2, 5, 5, 8)
	})
}
