package nn_test

import (
	"math/rand/v2"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/safetensors"
)

var optimizers = map[string]func(s *tenon.Scope, model any) nn.Optimizer{
	"sgd":   func(s *tenon.Scope, model any) nn.Optimizer { return nn.NewSGD(s, model, 0.1, 0) },
	"adamw": func(s *tenon.Scope, model any) nn.Optimizer { return nn.NewAdamW(s, model, 0.1) },
	"momentum": func(s *tenon.Scope, model any) nn.Optimizer {
		o := nn.NewSGD(s, model, 0.1, 0.9)
		o.WeightDecay = 0.05
		return o
	},
}

// The values come from testdata/golden_core.py in the root. B has no gradient in the third step.
func TestOptimizersMatchPyTorch(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		golden, err := safetensors.Load(s, "testdata/optimizers.safetensors")
		if err != nil {
			t.Fatal(err)
		}
		for name, newOptimizer := range optimizers {
			for _, dtype := range []tenon.DType{tenon.Float32, tenon.Float64} {
				a, b := s.Parameter(s.Cast(golden["a"], dtype)), s.Parameter(s.Cast(golden["b"], dtype))
				opt, gradients := newOptimizer(s, []*tenon.Tensor{a, b}), s.Cast(golden["gradients"], dtype)
				for step := range gradients.Dim(0) {
					g := s.Reshape(s.Slice(gradients, 0, step, step+1), -1)
					s.BackwardFrom(s.Reshape(a, -1), s.Slice(g, 0, 0, a.Len()))
					if step != 2 {
						s.BackwardFrom(b, s.Slice(g, 0, a.Len(), g.Len()))
					}
					if opt.Step(s); s.Grad(a) != nil || s.Grad(b) != nil {
						t.Fatalf("%s left a gradient", name)
					}
				}
				tolerance := optest.Tolerance(op.DType(dtype))
				devicetest.Near(t, s, name+" a", a, devicetest.Values(s, golden[name+"/a"]), tolerance)
				devicetest.Near(t, s, name+" b", b, devicetest.Values(s, golden[name+"/b"]), tolerance)
			}
		}
	})
}

func TestSetRateReachesAnEarlierGraph(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		p := s.Parameter(s.Zeros(tenon.Float32, 2))
		opt := nn.NewSGD(s, p, 1, 0)
		step := s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
			s.Backward(s.Sum(p))
			opt.Step(s)
			return nil
		})
		s.Replay(step)
		opt.SetRate(s, 0.25)
		s.Replay(step)
		devicetest.Equal(t, s, p, -1.25, -1.25)
	})
}

func TestSharedParameterStepsOnce(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		p := s.Parameter(s.Zeros(tenon.Float32))
		opt := nn.NewSGD(s, map[string]*tenon.Tensor{"embedding": p, "head": p}, 1, 0)
		s.Backward(s.Add(p, p))
		opt.Step(s)
		devicetest.Equal(t, s, p, -2)
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	dev, random := devicetest.Open(t, "cpu"), rand.New(rand.NewPCG(1, 1))
	layer := func(s *tenon.Scope) *nn.Linear { return nn.NewLinear(s, random, 2, 2) }
	for phrase, misuse := range map[string]func(*tenon.Scope){
		"no parameters": func(s *tenon.Scope) { nn.NewAdamW(s, s.Zeros(tenon.Float32), 1) },
		"learning rate": func(s *tenon.Scope) { nn.NewAdamW(s, layer(s), -1) },
		"momentum":      func(s *tenon.Scope) { nn.NewSGD(s, layer(s), 1, 1) },
		"Beta2": func(s *tenon.Scope) {
			o := nn.NewAdamW(s, layer(s), 1)
			o.Beta2 = 1
			o.Step(s)
		},
	} {
		devicetest.Fails(t, dev, tenon.ErrArgument, misuse, phrase)
	}
	devicetest.Fails(t, dev, tenon.ErrShape, func(s *tenon.Scope) { nn.NewLinear(s, random, 0, 3) }, "NewLinear", "positive")
}
