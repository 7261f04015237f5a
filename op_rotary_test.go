package tenon_test

import (
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestRotaryReadsHeadsInPlace(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		projection, cos, sin := s.Cast(dt.Random(s, 1, 2, 5, 3*4*16), tenon.BFloat16), dt.Random(s, 2, 5, 8), dt.Random(s, 3, 5, 8)
		keys := s.Transpose(s.Reshape(s.Slice(projection, 2, 64, 128), 2, 5, 4, 16), 1, 2)
		var y *tensor
		if calls := s.Trace(func() { y = s.Rotary(keys, cos, sin) }); len(calls) != 1 {
			t.Errorf("it made the calls %v", calls)
		}
		dt.Near(t, s, "result", y, dt.Values(s, s.Rotary(s.Cast(s.Contiguous(keys), tenon.Float32), cos, sin)), 1e-2)
	})
}

func TestRotaryChecksItsTables(t *testing.T) {
	dev := dt.Open(t, "cpu")
	rotate := func(dtype tenon.DType, shape ...int) func(*scope) {
		return func(s *scope) {
			s.Rotary(s.Zeros(tenon.Float32, 3, 8), s.Zeros(dtype, shape...), s.Zeros(dtype, shape...))
		}
	}
	dt.Fails(t, dev, tenon.ErrShape, rotate(tenon.Float32, 3, 8), "Width/2")
	dt.Fails(t, dev, tenon.ErrShape, rotate(tenon.Float32, 2, 4), "does not broadcast")
	dt.Fails(t, dev, tenon.ErrType, rotate(tenon.Float64, 3, 4), "the tables")
	dt.Do(t, dev, rotate(tenon.Float32, 3, 0))
}
