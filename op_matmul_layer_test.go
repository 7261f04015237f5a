package tenon_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestNormedAndGatedProductsMatchTheirSteps(t *testing.T) {
	const rows, depth, width, epsilon = 37, 72, 40, 0.25
	gate := func(s *scope, y *tensor) *tensor {
		return s.Mul(s.SiLU(s.Slice(y, -1, 0, width)), s.Slice(y, -1, width, 2*width))
	}
	layers := map[string]func(s *scope, x, w, scale, bias *tensor) (fused, apart *tensor){
		"normed": func(s *scope, x, w, _, bias *tensor) (_, _ *tensor) {
			return s.Linear(x, w, bias, tenon.RMSNormed(nil, epsilon), tenon.ReLU), s.Linear(s.RMSNorm(x, nil, epsilon), w, bias, tenon.ReLU)
		},
		"gated": func(s *scope, x, w, _, _ *tensor) (_, _ *tensor) {
			return s.MatMul(x, s.Contiguous(s.Transpose(w, 0, 1)), tenon.Gated(), tenon.SiLU), gate(s, s.Linear(x, w, nil))
		},
		"both": func(s *scope, x, w, _, _ *tensor) (_, _ *tensor) {
			return s.Linear(x, w, nil, tenon.RMSNormed(nil, epsilon), tenon.Gated(), tenon.SiLU), gate(s, s.Linear(s.RMSNorm(x, nil, epsilon), w, nil))
		},
		"both, with a weight": func(s *scope, x, w, scale, _ *tensor) (_, _ *tensor) {
			return s.Linear(x, w, nil, tenon.RMSNormed(scale, epsilon), tenon.Gated(), tenon.SiLU), gate(s, s.Linear(s.RMSNorm(x, scale, epsilon), w, nil))
		},
	}
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for dtype, tolerance := range map[tenon.DType]float64{tenon.Float32: 1e-5, tenon.Float16: 4e-3} {
			random := func(seed uint64, shape ...int) *tensor { return s.Cast(dt.Random(s, seed, shape...), dtype) }
			x, w, scale, bias := random(1, 2, rows, depth), random(2, 2*width, depth), random(3, depth), random(4, 2*width)
			for name, layer := range layers {
				fused, apart := layer(s, x, w, scale, bias)
				dt.Near(t, s, fmt.Sprint(name, " ", dtype), fused, dt.Values(s, apart), tolerance)
				if dtype != tenon.Float32 {
					continue
				}
				parameters := []*tensor{s.Parameter(x), s.Parameter(w)}
				fused, apart = layer(s, parameters[0], parameters[1], scale, bias)
				allNear(t, s, name, resultAndGradients(s, fused, parameters), resultAndGradients(s, apart, parameters), tolerance)
			}
		}
	})
}

func TestNormedAndGatedProductsRefuseBadArguments(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		fails := func(kind error, depth, width int, options ...tenon.Option) {
			t.Helper()
			dt.Fails(t, dev, kind, func(s *scope) {
				s.MatMul(s.Zeros(tenon.Float16, 2, 8), s.Zeros(tenon.Float16, depth, width), options...)
			})
		}
		fails(tenon.ErrShape, 8, 15, tenon.Gated())
		fails(tenon.ErrShape, 16, 16, tenon.Gated())
		fails(tenon.ErrArgument, 8, 16, tenon.Gated(), tenon.Alpha(2))
		fails(tenon.ErrArgument, 8, 16, tenon.RMSNormed(nil, math.NaN()))
	})
}
