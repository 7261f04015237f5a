package kerneltest

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	dt "github.com/tenon/tenon/internal/devicetest"
)

type (
	scope  = tenon.Scope
	tensor = tenon.Tensor
)

func unary(f func(*scope, *tensor) *tensor) Func {
	return func(s *scope, x ...*tensor) *tensor { return f(s, x[0]) }
}

func parsed(text string) Func {
	kernel := fuse.MustParse(text)
	return func(s *scope, x ...*tensor) *tensor { return kernel.Apply(s, x[0]) }
}

func rows(width, inputs int) func(int) [][]int {
	return func(n int) (shapes [][]int) {
		for range inputs {
			shapes = append(shapes, []int{n / width, width})
		}
		return shapes
	}
}

func softmax(s *scope, x ...*tensor) *tensor { return s.Softmax(x[0], -1) }

func normalised(s *scope, e *tensor) *tensor { return s.Div(e, s.Unsqueeze(s.Sum(e, -1), -1)) }

func plainSoftmax(s *scope, x ...*tensor) *tensor { return normalised(s, s.Exp(x[0])) }

func stableSoftmax(s *scope, x ...*tensor) *tensor {
	return normalised(s, s.Exp(s.Sub(x[0], s.Unsqueeze(s.Max(x[0], -1), -1))))
}

// checkAwkward is Check without the many sizes of ordinary inputs.
func checkAwkward(t *testing.T, dev *tenon.Device, test Test) (err error) {
	if err := test.complete(); err != nil {
		t.Fatal(err)
	}
	for _, c := range test.trials() {
		if c.values != ordinary {
			err = errors.Join(err, test.try(t.Context(), dev, c))
		}
	}
	return err
}

func TestAwkwardInputsRaiseNoFalseAlarm(t *testing.T) {
	tests := map[string]Test{
		"softmax":             {Kernel: softmax, Shapes: rows(5, 1)},
		"softmax, composed":   {Kernel: stableSoftmax, Reference: softmax},
		"softmax, plain":      {Kernel: softmax, Reference: plainSoftmax},
		"log softmax":         {Kernel: func(s *scope, x ...*tensor) *tensor { return s.LogSoftmax(x[0], -1) }, Shapes: rows(103, 1)},
		"layer norm":          {Kernel: func(s *scope, x ...*tensor) *tensor { return s.LayerNorm(x[0], nil, nil, 1e-5) }, Shapes: rows(32, 1)},
		"RMS norm":            {Kernel: func(s *scope, x ...*tensor) *tensor { return s.RMSNorm(x[0], nil, 1e-5) }, Shapes: rows(32, 1)},
		"sum":                 {Kernel: func(s *scope, x ...*tensor) *tensor { return s.Sum(x[0], -1) }, Shapes: rows(8, 1)},
		"product":             {Kernel: func(s *scope, x ...*tensor) *tensor { return s.Linear(x[0], x[1], nil) }, Shapes: rows(32, 2)},
		"quotient":            {Kernel: func(s *scope, x ...*tensor) *tensor { return s.Div(x[0], x[1]) }, Shapes: rows(1, 2)},
		"exp":                 {Kernel: unary((*scope).Exp)},
		"log":                 {Kernel: unary((*scope).Log)},
		"sqrt":                {Kernel: unary((*scope).Sqrt)},
		"tanh":                {Kernel: unary((*scope).Tanh)},
		"sigmoid":             {Kernel: unary((*scope).Sigmoid)},
		"GELU":                {Kernel: unary((*scope).GELU)},
		"tanh GELU":           {Kernel: unary((*scope).GELUTanh)},
		"sine":                {Kernel: parsed("sin(0.1 * x)")},
		"SiLU at its limit":   {Kernel: unary((*scope).SiLU), Reference: parsed("x * sigmoid(x)")},
		"another subgradient": {Kernel: parsed("(x + abs(x)) / 2"), Reference: unary((*scope).ReLU), Finite: true},
		"softplus":            {Kernel: parsed("max(x, 0) + log1p(exp(-abs(x)))"), Reference: parsed("log1p(exp(x))")},
	}
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, test := range tests {
			if test.Gradients = true; test.Reference == nil {
				test.Reference = test.Kernel
			}
			for _, test.Type = range []tenon.DType{tenon.Float32, tenon.Float16, tenon.BFloat16, tenon.Float64} {
				if err := checkAwkward(t, dev, test); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
		}
	})
}

func TestAwkwardInputsFindFaults(t *testing.T) {
	clamped := func(s *scope, x ...*tensor) *tensor { return normalised(s, parsed("exp(min(x, 80))")(s, x...)) }
	softplus, guardedRoot := parsed("max(x, 0) + log1p(exp(-abs(x)))"), parsed("where(x > 0, sqrt(x), 0)")
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, c := range []struct {
			test   Test
			phrase string
		}{
			{Test{Kernel: plainSoftmax, Reference: softmax}, "is NaN"},
			{Test{Kernel: plainSoftmax, Reference: plainSoftmax}, "is NaN"},
			{Test{Kernel: plainSoftmax, Reference: softmax, Type: tenon.Float64}, "near 1000"},
			{Test{Kernel: plainSoftmax, Reference: softmax, Type: tenon.BFloat16}, "is NaN"},
			{Test{Kernel: clamped, Reference: softmax}, "near 200"},
			{Test{Kernel: parsed("where(x > 20, x, log1p(exp(x)))"), Reference: softplus, Gradients: true}, "the gradient of input 0: element"},
			{Test{Kernel: parsed("sqrt(x * x)"), Reference: unary((*scope).Abs), Gradients: true, Finite: true}, "is NaN, but should be"},
		} {
			dt.Mentions(t, checkAwkward(t, dev, c.test), c.phrase)
		}
		both := Test{Kernel: guardedRoot, Reference: guardedRoot, Gradients: true}
		dt.Mentions(t, both.Check(t.Context(), dev), "is NaN, as in the reference")
	})
}

func TestFailureHasTheInputs(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		product := func(s *scope, x ...*tensor) *tensor { return s.Mul(x[0], x[1]) }
		test := Test{
			Kernel:    func(s *scope, x ...*tensor) *tensor { return product(s, parsed("min(x, 5)")(s, x[0]), x[1]) },
			Reference: product, Shapes: func(n int) [][]int { return [][]int{{n, 3}, {n, 1}} },
		}
		err := test.Check(t.Context(), dev)
		failure, _ := errors.AsType[*Failure](err)
		wrong, _ := errors.AsType[*mismatch](err)
		if failure == nil || wrong == nil {
			t.Fatalf("got %v", err)
		}
		x, y := tenon.Values[float64](failure.Inputs[0])[wrong.element], tenon.Values[float64](failure.Inputs[1])[wrong.element/3]
		if x <= 5 || math.Abs(x*y-wrong.want) > 1e-12 || strings.Count(err.Error(), "\n") != 2 {
			t.Errorf("the inputs %v and %v do not give %v", x, y, err)
		}
		dt.Mentions(t, err, fmt.Sprintf("input 0 is %v there", x), fmt.Sprintf("input 1 is %v there", y))
	})
}
