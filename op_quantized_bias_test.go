package tenon_test

import (
	"math"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestQuantizedVectorBiasIsForChannels(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		unit := tenon.Quantization{Code: tenon.CodeUint8, Scales: []float32{1}}
		w := s.Quantize(s.Full(tenon.Float32, 1, 3, 1, 1, 1), unit)
		for _, width := range []int{3, 2} { // The first is the number of channels too.
			x := s.Quantize(s.Full(tenon.Float32, 1, 1, 1, 1, width), unit)
			var want []float64
			for i := range 3 * width {
				want = append(want, float64(11+i/width*10))
			}
			column := s.Slice(tenon.FromSlice(s, []int32{0, 10, 0, 20, 0, 30}, 3, 2), 1, 1, 2)
			for _, bias := range []*tenon.Tensor{tenon.FromSlice(s, []int32{10, 20, 30}), s.Reshape(column, 3)} {
				for _, result := range []tenon.Quantization{{Code: tenon.CodeInt32}, unit} {
					dt.Equal(t, s, s.Dequantize(s.QuantizedConv2D(x, w, bias, result), tenon.Float32), want...)
				}
			}
		}
	})
}

func TestQuantizedSumsNeverWrap(t *testing.T) {
	convolve := func(s *tenon.Scope, bias int32, options ...tenon.Option) *tenon.Tensor {
		unit := tenon.Quantization{Code: tenon.CodeUint8, Scales: []float32{1}}
		x := s.Quantize(s.Full(tenon.Float32, 100, 1, 1, 1, 1), unit)
		return s.Dequantize(s.QuantizedConv2D(x, x, tenon.FromSlice(s, []int32{bias}), unit, options...), tenon.Float32)
	}
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Do(t, dev, func(s *tenon.Scope) { dt.Equal(t, s, convolve(s, math.MaxInt32-10000), 255) })
		dt.Fails(t, dev, tenon.ErrOverflow, func(s *tenon.Scope) { convolve(s, math.MaxInt32-9999) }, "QuantizedConv2D", "int32's range")
		dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) { convolve(s, 0, tenon.Into(s.Zeros(tenon.Uint8))) }, "does not take Into")
	})
}
