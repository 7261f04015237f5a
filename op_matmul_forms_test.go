package tenon_test

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestFloat32TimesHalfIsTheProductOfTheCast(t *testing.T) {
	forms := map[string]func(s *scope, x, w, bias *tensor) *tensor{
		"two layers": func(s *scope, x, w, bias *tensor) *tensor {
			return s.Linear(s.Linear(x, w, bias, tenon.GELU), w, bias, tenon.Alpha(0.5), tenon.Residual(x))
		},
		"weights on the right": func(s *scope, x, w, bias *tensor) *tensor { return s.MatMul(x, w, tenon.Bias(bias), tenon.ReLU) },
		"weights on the left": func(s *scope, x, w, bias *tensor) *tensor {
			return s.MatMul(w, s.Transpose(s.Linear(x, w, bias), -1, -2))
		},
	}
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for half, tolerance := range map[tenon.DType]float64{tenon.Float16: 2e-3, tenon.BFloat16: 1e-2} {
			for name, form := range forms {
				for _, shape := range [][]int{{1, 40}, {2, 35, 40}} {
					var results, grads [2][]*tensor
					for i, weights := range []tenon.DType{half, tenon.Float32} {
						weight := func(shape ...int) *tensor {
							return s.Parameter(s.Cast(s.Cast(dt.Random(s, 2, shape...), half), weights))
						}
						x, w, bias := s.Parameter(dt.Random(s, 1, shape...)), weight(40, 40), weight(40)
						y := form(s, x, w, bias)
						s.BackwardFrom(y, dt.Random(s, 3, y.Shape()...))
						results[i], grads[i] = []*tensor{y, s.Grad(x)}, []*tensor{s.Grad(w), s.Grad(bias)}
					}
					for i := range 2 {
						what := fmt.Sprint(name, " ", half, shape, i)
						dt.Near(t, s, what, results[0][i], dt.Values(s, results[1][i]), 1e-5)
						dt.Near(t, s, what+" of the weights", grads[0][i], dt.Values(s, grads[1][i]), tolerance)
					}
				}
			}
		}
	})
}

func TestHalfWeightsAreNeverWidenedWhole(t *testing.T) {
	const side, weightBytes = 2048, 2 * 2048 * 2048
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Do(t, dev, func(s *scope) {
			w := s.Keep(s.Full(tenon.Float16, 0.5, side, side))
			for _, rows := range []int{1, 40} {
				y := s.Linear(f32(s, rows, side), w, nil)
				dt.Equal(t, s, s.Min(s.MatMul(y, w)), side*side/4)
			}
		})
		if peak := dev.Memory().Peak; peak > 2*weightBytes {
			t.Errorf("weights of %d bytes took %d", weightBytes, peak)
		}
	}, tenon.WithThreads(2))
}

func TestSumsOfABatch(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		a, b := dt.Random(s, 1, 2, 3, 4, 5), dt.Random(s, 2, 3, 5, 6)
		for _, c := range []struct {
			option func(*tensor) tenon.Option
			want   *tensor
		}{
			{tenon.SumA, s.Sum(a, 0, 1, 3)}, {tenon.SumA, s.Sum(a, 3)}, {tenon.SumA, s.Unsqueeze(s.Sum(a, 1, 3), 1)},
			{tenon.SumB, s.Scale(s.Sum(b, 0, 1), 2)}, {tenon.SumB, s.Broadcast(s.Sum(b, 1), 2, 3, 6)},
		} {
			sum := s.Full(tenon.Float32, math.NaN(), c.want.Shape()...)
			y := s.MatMul(a, b, c.option(sum))
			dt.Near(t, s, "sum", sum, dt.Values(s, c.want), 1e-5)
			s.MatMul(a, b, c.option(sum), tenon.AddTo(y))
			dt.Near(t, s, "sum, added to", sum, dt.Values(s, s.Scale(c.want, 2)), 1e-5)
			dt.Near(t, s, "product", y, dt.Values(s, s.MatMul(a, b, tenon.Alpha(2))), 1e-5)
		}
		sum := f32(s, 2)
		s.MatMul(f32(s, 0, 2, 3), f32(s, 3, 4), tenon.SumA(sum))
		dt.Equal(t, s, sum, 0, 0)
		s.MatMul(s.Full(tenon.BFloat16, 1, 3, 2, 1001), s.Zeros(tenon.BFloat16, 1001, 0), tenon.SumA(sum))
		dt.Equal(t, s, sum, 3003, 3003)
	})
}

func TestAFaultyListWritesNothing(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var c *tensor
		dt.Do(t, dev, func(s *scope) { c = s.Keep(s.Zeros(tenon.Float32, 2, 2)) })
		for kind, second := range map[error]func(s *scope) *tensor{
			tenon.ErrShape:    func(s *scope) *tensor { return f32(s, 3, 2) },
			tenon.ErrType:     func(s *scope) *tensor { return s.Zeros(tenon.Float64, 2, 2) },
			tenon.ErrArgument: func(*scope) *tensor { return c },
		} {
			err := dt.Try(t, dev, func(s *scope) {
				s.MatMulList([]*tensor{f32(s, 2, 2), second(s)}, []*tensor{f32(s, 2, 2), f32(s, 2, 2)}, tenon.AddTo(c))
			})
			if !errors.Is(err, kind) {
				t.Errorf("got %v, want %v", err, kind)
			}
		}
		dt.Do(t, dev, func(s *scope) {
			dt.Equal(t, s, c, 0, 0, 0, 0)
			a, other := []*tensor{f32(s, 2, 2), f32(s, 2)}, f32(s, 2)
			s.MatMulList(a, []*tensor{a[0], a[0]}, tenon.IntoEach([]*tensor{c, other}))
			dt.Equal(t, s, s.Add(c, other), 4, 4, 4, 4)
		})
		dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { s.MatMulList(nil, nil, tenon.AddToEach([]*tensor{c})) }, "as many destinations")
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.MatMulList(nil, nil, tenon.Into(c)) }, "not Into")
	})
}
