package nn_test

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/safetensors"
)

// A fullOptimizer has what AdamW and SGD share.
type fullOptimizer interface {
	nn.Optimizer
	Group(s *tenon.Scope, part any, rate, weightDecay float64) *nn.Group
	SetSchedule(*tenon.Scope, nn.Schedule)
	ScheduledRate(*tenon.Scope) *tenon.Tensor
	ClipNorm(*tenon.Scope, float64)
	GradientNorm() *tenon.Tensor
	ScaleLoss(*tenon.Scope) *nn.LossScaler
}

// newRecipe returns the optimiser of testdata/recipe.py.
func newRecipe(s *tenon.Scope, name string, model, grouped any) (fullOptimizer, *nn.LossScaler) {
	opt := optimizers[name](s, model).(fullOptimizer)
	switch o := opt.(type) {
	case *nn.AdamW:
		o.WeightDecay = 0.05
	case *nn.SGD:
		o.WeightDecay = 0.05
	}
	opt.Group(s, grouped, 0.03, 0.5)
	opt.SetSchedule(s, nn.Schedule{Warmup: 2, Total: 10, Floor: 0.1})
	opt.ClipNorm(s, 2)
	scaler := opt.ScaleLoss(s)
	scaler.GrowthInterval = 3
	return opt, scaler
}

type stepFunc = func(*tenon.Scope, ...*tenon.Tensor) []*tenon.Tensor

func replayedIf(replay bool, s *tenon.Scope, fn stepFunc, examples ...*tenon.Tensor) stepFunc {
	if !replay {
		return fn
	}
	g := s.Capture(fn, examples...)
	return func(s *tenon.Scope, inputs ...*tenon.Tensor) []*tenon.Tensor { return s.Replay(g, inputs...) }
}

func row(s *tenon.Scope, x *tenon.Tensor, i int) *tenon.Tensor {
	return s.Reshape(s.Slice(x, 0, i, i+1), -1)
}

func TestRecipeMatchesPyTorch(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		golden, err := safetensors.Load(s, "testdata/recipe.safetensors")
		succeed(t, err)
		for name := range optimizers {
			for _, replay := range []bool{false, true} {
				var p []*tenon.Tensor
				for i := range 3 {
					p = append(p, s.Parameter(row(s, golden["start"], i)))
				}
				s.Freeze(p[2])
				opt, scaler := newRecipe(s, name, p, p[0])
				step := replayedIf(replay, s, func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
					s.Backward(scaler.Scale(s, s.Sum(s.Mul(s.Concat(p, 0), in[0]))))
					opt.Step(s)
					return nil
				}, row(s, golden["gradients"], 0))
				var history []float64
				for i := range golden["gradients"].Dim(0) {
					if i == 3 {
						s.Unfreeze(p[2])
					}
					step(s, row(s, golden["gradients"], i))
					norm := s.Item(opt.GradientNorm())
					if !(norm < math.Inf(1)) {
						norm = -1
					}
					history = append(history, norm, s.Item(scaler.Value()), s.Item(opt.ScheduledRate(s)))
				}
				for i, want := range devicetest.Values(s, golden[name+"/history"]) {
					if !(math.Abs(history[i]-want) <= 1e-5*math.Abs(want)) {
						t.Errorf("%s, step %d: the %s is %v, want %v", name, i/3, []string{"norm", "scale", "rate"}[i%3], history[i], want)
					}
				}
				devicetest.Near(t, s, fmt.Sprint(name, " replayed ", replay), s.Concat(p, 0), devicetest.Values(s, golden[name+"/end"]), 1e-5)
			}
		}
	})
}

// A halfRun trains in float16 with every feature, and takes a step after every second batch.
type halfRun struct {
	model struct {
		Body, Head *nn.Linear
		Norm       *nn.BatchNorm
		Drop       *nn.Dropout
	}
	opt            fullOptimizer
	scaler         *nn.LossScaler
	backward, step stepFunc
}

func newHalfRun(s *tenon.Scope, name string, seed uint64, frozen, replay bool) *halfRun {
	r, random := new(halfRun), rand.New(rand.NewPCG(seed, 0))
	m := &r.model
	m.Body, m.Head, m.Norm, m.Drop = nn.NewLinear(s, random, 8, 8), nn.NewLinear(s, random, 8, 2), nn.NewBatchNorm(s, 8), nn.NewDropout(s, random, 0.2)
	if frozen {
		s.Freeze(nn.Parameters(m.Body)...)
	}
	r.opt, r.scaler = newRecipe(s, name, m, m.Head)
	linear := func(s *tenon.Scope, l *nn.Linear, x *tenon.Tensor) *tenon.Tensor {
		return s.Linear(x, s.Cast(l.Weight, tenon.Float16), s.Cast(l.Bias, tenon.Float16))
	}
	r.backward = replayedIf(replay, s, func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
		h := s.Recompute(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			return []*tenon.Tensor{m.Drop.Forward(s, m.Norm.Forward(s, linear(s, m.Body, in[0]), true), true)}
		}, s.Cast(in[0], tenon.Float16))[0]
		y := s.Cast(linear(s, m.Head, h), tenon.Float32)
		s.Backward(r.scaler.Scale(s, s.Scale(s.Mean(s.Mul(y, y)), 4)))
		return nil
	}, s.Zeros(tenon.Float32, 4, 8))
	r.step = replayedIf(replay, s, func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor { r.opt.Step(s); return nil })
	return r
}

const unfrozenFrom = 14

func (r *halfRun) train(s *tenon.Scope, from, to int) {
	for i := from; i < to; i++ {
		if i >= unfrozenFrom {
			s.Unfreeze(nn.Parameters(r.model.Body)...)
		} else {
			s.Freeze(nn.Parameters(r.model.Body)...)
		}
		if r.backward(s, devicetest.Random(s, uint64(i), 4, 8)); i%2 == 1 {
			r.step(s)
		}
	}
}

func TestEveryFeatureResumesExactly(t *testing.T) {
	const batches = 24
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		for name := range optimizers {
			whole := newHalfRun(s, name, 1, true, false)
			whole.train(s, 0, batches)
			state := whole.opt.State()
			if taken := s.Item(state["schedule_step"]); taken < 4 || taken == batches/2 {
				t.Fatalf("%s took %v steps, where some should overflow and others not", name, taken)
			}
			// The resumed run starts with the other parameters frozen, so its moments are not the file's.
			for _, pause := range []int{11, 19} {
				first, resumed, path := newHalfRun(s, name, 1, true, true), newHalfRun(s, name, 2, pause > unfrozenFrom, true), filepath.Join(t.TempDir(), name)
				first.train(s, 0, pause)
				succeed(t, nn.Save(s, path, &first.model, first.opt))
				if pause < unfrozenFrom {
					resumed.train(s, unfrozenFrom, batches)
				} else {
					s.Unfreeze(nn.Parameters(resumed.model.Body)...)
				}
				succeed(t, nn.Load(s, path, &resumed.model, resumed.opt))
				resumed.train(s, pause, batches)
				if !maps.EqualFunc(contentOf(s, []any{whole.model, state}), contentOf(s, []any{resumed.model, resumed.opt.State()}), bytes.Equal) {
					t.Errorf("with %s, the run that resumed after %d batches differs", name, pause)
				}
			}
		}
	})
}

func TestFrozenParameterHasNoMoments(t *testing.T) {
	devicetest.Do(t, devicetest.Open(t, "cpu"), func(s *tenon.Scope) {
		l := nn.NewLinear(s, rand.New(rand.NewPCG(1, 1)), 2, 2)
		s.Freeze(l.Weight)
		opt, before := nn.NewAdamW(s, l, 0.1), devicetest.Values(s, l.Weight)
		s.Backward(s.Sum(l.Forward(s, s.Full(tenon.Float32, 1, 2))))
		opt.Step(s)
		devicetest.Equal(t, s, l.Weight, before...)
		if state := opt.State(); state["exp_avg.weight"] != nil || state["exp_avg.bias"] == nil {
			t.Errorf("the state is %v", state)
		}
	})
}

func TestNormCoversGradientsOfEverySizeAndType(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		values := []*tenon.Tensor{
			devicetest.Random(s, 1, 1<<21+3), s.Zeros(tenon.Float32, 0), s.Full(tenon.Float16, 300),
			s.Transpose(devicetest.Random(s, 2, 5, 7), 0, 1), s.Cast(devicetest.Random(s, 3, 35), tenon.BFloat16),
		}
		for seed := range uint64(15) {
			values = append(values, s.Scale(devicetest.Random(s, seed, 6), 100))
		}
		var parameters []*tenon.Tensor
		squares := 0.0
		for _, g := range values {
			parameters = append(parameters, s.Parameter(s.Scale(g, 0)))
			s.BackwardFrom(parameters[len(parameters)-1], g)
			for _, v := range devicetest.Values(s, g) {
				squares += v * v
			}
		}
		opt := nn.NewSGD(s, parameters, 1, 0)
		opt.ClipNorm(s, 10)
		opt.Step(s)
		devicetest.Near(t, s, "norm", opt.GradientNorm(), []float64{math.Sqrt(squares)}, 1e-6)
		devicetest.Near(t, s, "clipped", parameters[3], devicetest.Values(s, s.Scale(values[3], -10/math.Sqrt(squares))), 1e-6)
	})
}

func TestScheduleStaysAtItsEnd(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		for schedule, want := range map[nn.Schedule][]float64{{Warmup: 2}: {0, 1, 2, 2, 2}, {Total: 2, Floor: 0.5}: {2, 1.5, 1, 1, 1}} {
			p := s.Parameter(s.Zeros(tenon.Float64))
			opt := nn.NewSGD(s, p, 2, 0)
			opt.SetSchedule(s, schedule)
			for _, rate := range want {
				before := s.Item(p)
				s.Backward(p)
				opt.Step(s)
				devicetest.Near(t, s, "parameter", p, []float64{before - rate}, 1e-12)
			}
		}
	})
}

func TestMistakesInARecipeAreNamed(t *testing.T) {
	dev := devicetest.Open(t, "cpu")
	fails := func(kind error, phrase string, misuse func(*tenon.Scope, *nn.AdamW, *nn.Linear)) {
		t.Helper()
		devicetest.Fails(t, dev, kind, func(s *tenon.Scope) {
			l := nn.NewLinear(s, rand.New(rand.NewPCG(1, 1)), 2, 2)
			misuse(s, nn.NewAdamW(s, l, 1), l)
		}, phrase, "(at recipe_test.go:")
	}
	fails(tenon.ErrArgument, `"bias" is in another group`, func(s *tenon.Scope, o *nn.AdamW, l *nn.Linear) { o.Group(s, l.Bias, 1, 0); o.Group(s, l, 1, 0) })
	fails(tenon.ErrArgument, "not among", func(s *tenon.Scope, o *nn.AdamW, l *nn.Linear) { o.Group(s, s.Parameter(l.Bias), 1, 0) })
	fails(tenon.ErrArgument, "Total", func(s *tenon.Scope, o *nn.AdamW, _ *nn.Linear) { o.SetSchedule(s, nn.Schedule{Warmup: 5, Total: 5}) })
	fails(tenon.ErrArgument, "limit", func(s *tenon.Scope, o *nn.AdamW, _ *nn.Linear) { o.ClipNorm(s, math.NaN()) })
	fails(tenon.ErrGradient, "no loss was scaled", func(s *tenon.Scope, o *nn.AdamW, l *nn.Linear) {
		o.ScaleLoss(s)
		s.Backward(s.Sum(l.Bias))
		o.Step(s)
	})
}

// BenchmarkAdamW replays a step for parameters of BERT-base's shapes, and for as many values in one tensor.
// The rows called none only write the gradients, so the optimiser's time is what the others take more.
func BenchmarkAdamW(b *testing.B) {
	const width = 768
	bert := []int{30522 * width, 512 * width, 2 * width, width, width, width * width, width}
	for range 12 {
		bert = append(bert, width*width, width*width, width*width, width*width, 4*width*width, 4*width*width, 4*width)
		bert = append(bert, width, width, width, width, width, width, width, width, width)
	}
	total := 0
	for _, size := range bert {
		total += size
	}
	dev := devicetest.Open(b, "auto")
	for _, sizes := range [][]int{bert, {total}} {
		for _, recipe := range []string{"none", "plain", "full"} {
			b.Run(fmt.Sprint(len(sizes), " tensors/", recipe), func(b *testing.B) {
				devicetest.Do(b, dev, func(s *tenon.Scope) { benchmarkStep(b, s, sizes, recipe) })
			})
		}
	}
}

func benchmarkStep(b *testing.B, s *tenon.Scope, sizes []int, recipe string) {
	var parameters []*tenon.Tensor
	for _, size := range sizes {
		parameters = append(parameters, s.Parameter(s.Full(tenon.Float32, 0.5, size)))
	}
	var opt nn.Optimizer = nn.NewAdamW(s, parameters, 1e-3)
	if recipe == "full" {
		var scaler *nn.LossScaler
		opt, scaler = newRecipe(s, "adamw", parameters, parameters[:1])
		scaler.Scale(s, s.Zeros(tenon.Float32))
	}
	step := s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
		dy := s.Full(tenon.Float32, 0.25)
		for _, p := range parameters {
			s.BackwardFrom(p, s.Broadcast(dy, p.Len()))
		}
		if recipe != "none" {
			opt.Step(s)
		}
		s.ClearGrad(parameters...)
		return nil
	})
	defer step.Free()
	s.Replay(step)
	s.Wait()
	for b.Loop() {
		s.Replay(step)
		s.Wait()
	}
}

// On a GPU, a replay updates this many parameters on several branches of its graph.
func TestManyParametersReplayAsTheyRun(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		train := func(replay bool) map[string][]byte {
			var p []*tenon.Tensor
			for i := range 70 {
				p = append(p, s.Parameter(devicetest.Random(s, uint64(i), 4<<(i%15))))
			}
			opt, scaler := newRecipe(s, "adamw", p, p[:9])
			step := replayedIf(replay, s, func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
				for range 2 { // What follows a step must see all of it.
					for _, x := range p {
						s.BackwardFrom(x, scaler.Scale(s, s.Detach(x)))
					}
					opt.Step(s)
				}
				return nil
			})
			for range 5 {
				step(s)
			}
			return contentOf(s, []any{p, opt.State()})
		}
		if !maps.EqualFunc(train(true), train(false), bytes.Equal) {
			t.Error("the replayed steps differ")
		}
	})
}
