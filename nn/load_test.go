package nn_test

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/safetensors"
)

type regularised struct {
	FC   *nn.Linear
	Norm *nn.BatchNorm
	Drop *nn.Dropout
}

func newRegularised(s *tenon.Scope, seed uint64) *regularised {
	random := rand.New(rand.NewPCG(seed, 0))
	return &regularised{nn.NewLinear(s, random, 3, 4), nn.NewBatchNorm(s, 4), nn.NewDropout(s, random, 0.3)}
}

func (m *regularised) accumulate(s *tenon.Scope, x *tenon.Tensor) {
	y := m.Drop.Forward(s, m.Norm.Forward(s, m.FC.Forward(s, x), true), true)
	s.Backward(s.Sum(s.Tanh(y)))
}

func formatOf(t *testing.T, path string) string {
	t.Helper()
	f, err := safetensors.Open(path)
	succeed(t, err)
	defer func() { _ = f.Close() }()
	return f.Metadata()["tenon.checkpoint"]
}

func TestResumesBetweenAccumulationSteps(t *testing.T) {
	const batches, perStep = 6, 3
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		train := func(m *regularised, opt nn.Optimizer, from, to int) {
			for batch := from; batch < to; batch++ {
				devicetest.Do(t, dev, func(s *tenon.Scope) {
					if m.accumulate(s, devicetest.Random(s, uint64(batch), 5, 3)); batch%perStep == perStep-1 {
						opt.Step(s)
					}
				})
			}
		}
		for name, newOptimizer := range optimizers {
			for stop, format := range map[int]string{2: "2", 3: "1", 4: "2"} {
				path := filepath.Join(t.TempDir(), name)
				var first, resumed *regularised
				var opt, resumedOpt nn.Optimizer
				devicetest.Do(t, dev, func(s *tenon.Scope) {
					first, resumed = newRegularised(s, 1), newRegularised(s, 2)
					opt, resumedOpt = newOptimizer(s, first), newOptimizer(s, resumed)
				})
				train(first, opt, 0, stop)
				devicetest.Do(t, dev, func(s *tenon.Scope) { succeed(t, nn.Save(s, path, first, opt)) })
				train(first, opt, stop, batches)
				train(resumed, resumedOpt, 0, 1) // This gradient is of other weights.
				devicetest.Do(t, dev, func(s *tenon.Scope) { succeed(t, nn.Load(s, path, resumed, resumedOpt)) })
				train(resumed, resumedOpt, stop, batches)
				devicetest.Do(t, dev, func(s *tenon.Scope) {
					if !maps.EqualFunc(contentOf(s, first), contentOf(s, resumed), bytes.Equal) || formatOf(t, path) != format {
						t.Errorf("with %s after %d batches, the resumed model differs, or the format %s is not %s", name, stop, formatOf(t, path), format)
					}
				})
			}
		}
	})
}

func TestReplayAddsToALoadedGradient(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		path, p := filepath.Join(t.TempDir(), "file"), s.Parameter(s.Zeros(tenon.Float32, 2))
		model, x := map[string]*tenon.Tensor{"p": p}, tenon.FromSlice(s, []float32{1, 2})
		g := s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			s.Backward(s.Sum(s.Mul(p, in[0])))
			return nil
		}, x)
		s.Replay(g, x)
		succeed(t, nn.Save(s, path, model, nil))
		s.ClearGrad(p)
		succeed(t, nn.Load(s, path, model, nil))
		s.Replay(g, x)
		devicetest.Equal(t, s, s.Grad(p), 2, 4)
	})
}

// The file holds a Linear of weight [[1 2]] and bias [3], and SGD at the rate 0.5, before the step on the sum of its result for [2 −4].
func TestOpensCheckpointsOfFormat2(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		const path = "testdata/checkpoint-2-sgd.safetensors"
		layer := nn.NewLinear(s, rand.New(rand.NewPCG(1, 1)), 2, 1)
		sgd := nn.NewSGD(s, layer, 1, 0.9)
		succeed(t, nn.Load(s, path, layer, sgd))
		devicetest.Equal(t, s, s.Grad(layer.Weight), 2, -4)
		if nn.Load(s, path, nn.NewLinear(s, rand.New(rand.NewPCG(1, 1)), 3, 1), nil) == nil || nn.Load(s, "testdata/optimizers.safetensors", layer, sgd) == nil {
			t.Error("a file of another model was loaded")
		}
		sgd.Step(s) // The failed load has left the gradients.
		devicetest.Equal(t, s, layer.Weight, 0, 4)
		devicetest.Equal(t, s, layer.Bias, 2.5)

		s.Backward(s.Sum(layer.Weight))
		succeed(t, nn.Load(s, path, layer, nil))
		if devicetest.Equal(t, s, layer.Weight, 1, 2); s.Grad(layer.Weight) != nil {
			t.Error("loading the weights alone left a gradient")
		}
	})
}

func TestLostGradientStaysAnErrorAfterLoading(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		path := filepath.Join(t.TempDir(), "file")
		var table *nn.Embedding
		var opt nn.Optimizer
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			table = nn.NewEmbedding(s, rand.New(rand.NewPCG(1, 1)), 2, 1)
			opt = nn.NewSGD(s, table, 1, 0)
			s.Backward(s.Sum(table.Weight))
		})
		devicetest.Fails(t, dev, tenon.ErrIndex, func(s *tenon.Scope) {
			beyond := tenon.FromSlice(s, []int{2})
			s.Replay(s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
				opt.Step(s)
				s.Backward(s.Sum(table.Forward(s, in[0])))
				return nil
			}, beyond), beyond)
		})
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			succeed(t, nn.Save(s, path, table, opt))
			s.ClearGrad(table.Weight)
			succeed(t, nn.Load(s, path, table, opt))
		})
		devicetest.Fails(t, dev, tenon.ErrGradient, opt.Step, "ClearGrad")
	})
}

func TestLoadOfAChangingFileIsWholeOrNothing(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		path, model := filepath.Join(t.TempDir(), "file"), make([]*tenon.Tensor, 64)
		var versions [2][]byte
		for version := range versions {
			for i := range model {
				model[i] = s.Full(tenon.Float32, float64(version), 1<<14)
			}
			succeed(t, nn.Save(s, path, model, nil))
			var err error
			versions[version], err = os.ReadFile(path)
			succeed(t, err)
		}
		for round := range 24 { // The copy starts a little later each time.
			copied := make(chan error)
			time.AfterFunc(time.Duration(round)*time.Millisecond, func() { copied <- os.WriteFile(path, versions[round%2], 0o600) })
			before := s.Item(s.Max(model[0]))
			err := nn.Load(s, path, model, nil)
			succeed(t, <-copied)
			all := s.Concat(model, 0)
			if low, high := s.Item(s.Min(all)), s.Item(s.Max(all)); low != high || err != nil && low != before {
				t.Errorf("the model held %v, and now %v to %v, after the error %v", before, low, high, err)
			}
			all.Free()
		}
	})
}

func TestLoadsPyTorchStateDicts(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		path, source, m := filepath.Join(t.TempDir(), "file"), newRegularised(s, 1), newRegularised(s, 2)
		dict, seed := nn.Tensors(source), devicetest.Values(s, m.Drop.State)
		load := func() error {
			succeed(t, safetensors.Save(s, path, dict, nil))
			return nn.Load(s, path, m, nil)
		}
		delete(dict, "drop.state")
		succeed(t, load())
		devicetest.Equal(t, s, m.FC.Weight, devicetest.Values(s, source.FC.Weight)...)
		devicetest.Equal(t, s, m.Drop.State, seed...)
		delete(dict, "norm.num_batches_tracked")
		succeed(t, load())
		delete(dict, "norm.running_var")
		devicetest.Mentions(t, load(), `lacks ["norm.running_var"]`)

		dict, m.Drop, m.Norm.NumBatchesTracked = nn.Tensors(source), nil, nil
		succeed(t, load())
	})
}

func TestSharedTensorNeedsOneName(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		type tensors = map[string]*tenon.Tensor
		path, p := filepath.Join(t.TempDir(), "file"), s.Parameter(s.Zeros(tenon.Float32, 1))
		load := func(file tensors) error {
			succeed(t, safetensors.Save(s, path, file, nil))
			return nn.Load(s, path, tensors{"embedding": p, "head": p}, nil)
		}
		one, two := s.Full(tenon.Float32, 1, 1), s.Full(tenon.Float32, 2, 1)
		succeed(t, load(tensors{"embedding": two, "head": s.Cast(two, tenon.Float16)}))
		succeed(t, load(tensors{"head": one}))
		devicetest.Mentions(t, load(tensors{"embedding": two, "head": one}), `"embedding" and "head" differ`)
		devicetest.Equal(t, s, p, 1)
	})
}

func TestLoadCannotBeCaptured(t *testing.T) {
	devicetest.Fails(t, devicetest.Open(t, "cpu"), tenon.ErrCapture, func(s *tenon.Scope) {
		layer := nn.NewLinear(s, rand.New(rand.NewPCG(1, 1)), 2, 1)
		s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
			succeed(t, nn.Load(s, "testdata/checkpoint-1-sgd.safetensors", layer, nil))
			return nil
		})
	})
}
