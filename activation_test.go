package tenon_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// Far out, an activation is 0 with the slope 0, or its input with the slope 1, whichever kernel computes it.
func TestActivationsReachTheirLimits(t *testing.T) {
	type function = func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor
	paths := map[string]function{
		"SiLU": (*tenon.Scope).SiLU, "GELU": (*tenon.Scope).GELU, "GELUTanh": (*tenon.Scope).GELUTanh,
		"Gate": func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor { return s.AddScalar(s.Gate(x, tenon.Shift(2)), 2) },
	}
	for name, activation := range map[string]tenon.Activation{"silu": tenon.SiLU, "gelu": tenon.GELU, "gelu_tanh": tenon.GELUTanh} {
		kernel := fuse.MustParse(name + "(x)")
		paths["fuse "+name] = func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor { return kernel.Apply(s, x) }
		for kind, epilogue := range map[string]tenon.Option{"activation ": activation, "expression ": kernel.Epilogue()} {
			paths["MatMul with "+kind+name] = func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
				return s.MatMul(x, s.Full(x.Type(), 1, 1, 1), epilogue)
			}
			paths["Conv2D with "+kind+name] = func(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
				return s.Conv2D(s.Reshape(x, x.Len(), 1, 1, 1), s.Full(x.Type(), 1, 1, 1, 1, 1), nil, epilogue)
			}
		}
	}
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for dtype, huge := range map[tenon.DType]float64{tenon.Float16: 0x1p15, tenon.BFloat16: 0x1p127, tenon.Float32: 0x1p127, tenon.Float64: 0x1p1023} {
			inputs := []float64{math.Inf(-1), -huge, huge, math.Inf(1)}
			for name, f := range paths {
				t.Run(fmt.Sprint(dtype, " ", name), func(t *testing.T) {
					dt.Do(t, dev, func(s *tenon.Scope) {
						x, want := s.Cast(tenon.FromSlice(s, inputs, 4, 1), dtype), slices.Concat([]float64{0, 0}, inputs[2:])
						dt.Equal(t, s, f(s, x), want...)
						p := s.Parameter(x)
						y := f(s, p)
						dt.Equal(t, s, y, want...)
						s.BackwardFrom(y, s.Full(dtype, 1, y.Shape()...))
						dt.Equal(t, s, s.Grad(p), 0, 0, 1, 1)
					})
				})
			}
		}
	})
}
