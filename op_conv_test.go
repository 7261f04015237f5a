package tenon_test

import (
	"math"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestConvolutionsWriteAnyDestination(t *testing.T) {
	epilogues := []tenon.Option{nil, tenon.GELU, fuse.MustParse("x * x").Epilogue()}
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for _, c := range []struct {
			convolve func(x, w, bias *tensor, options ...tenon.Option) *tensor
			x, w     []int
		}{
			{s.Conv2D, []int{2, 8, 6, 5}, []int{8, 8, 3, 3}}, {s.ConvTranspose2D, []int{2, 8, 3, 2}, []int{8, 8, 3, 2}},
			{s.Conv1D, []int{2, 8, 7}, []int{8, 8, 3}}, {s.ConvTranspose1D, []int{2, 8, 4}, []int{8, 8, 2}},
			{s.Conv1D, []int{2, 0, 7}, []int{8, 0, 3}},
		} {
			x, w, bias := dt.Random(s, 1, c.x...), dt.Random(s, 2, c.w...), dt.Random(s, 3, 8)
			for _, epilogue := range epilogues {
				y := c.convolve(x, w, bias, epilogue)
				for _, dst := range []*tensor{s.Scale(y, math.NaN()), s.Full(tenon.Float32, math.NaN(), y.Shape()...), awkward(s, s.Scale(y, math.NaN()))} {
					if c.convolve(x, w, bias, epilogue, tenon.Into(dst)) != dst || c.convolve(x, w, bias, epilogue, tenon.AddTo(dst)) != dst {
						t.Error("the result is not the destination")
					}
					dt.Near(t, s, "twice the result", dst, dt.Values(s, s.Scale(y, 2)), 1e-5)
				}
			}
		}
	})
}

func TestConvolutionRefusesABadDestination(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		into := func(dst func(s *scope, x *tensor) *tensor) func(*scope) {
			return func(s *scope) {
				x := f32(s, 1, 2, 3)
				s.Conv1D(x, s.Parameter(f32(s, 2, 2, 1)), nil, tenon.AddTo(dst(s, x)))
			}
		}
		dt.Fails(t, dev, tenon.ErrArgument, into(func(_ *scope, x *tensor) *tensor { return x }), "overlaps")
		dt.Fails(t, dev, tenon.ErrShape, into(func(s *scope, _ *tensor) *tensor { return f32(s, 2, 3) }), "[1 2 3]")
		dt.Fails(t, dev, tenon.ErrType, into(func(s *scope, x *tensor) *tensor { return s.Cast(x, tenon.Float64) }))
		dt.Fails(t, dev, tenon.ErrGradient, into(func(s *scope, _ *tensor) *tensor { return s.Keep(f32(s, 1, 2, 3)) }), "kept")
	})
}
