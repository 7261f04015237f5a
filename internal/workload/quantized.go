package workload

import (
	"math"

	"github.com/tenon/tenon"
)

// A quantizedConvolution has 4-bit operands, a bias and ReLU. Its Type is that of the float peer, if it has one.
type quantizedConvolution struct {
	convolution
	// Sums leaves the result in int32. Otherwise it is requantised to 4 bits.
	Sums bool `json:"sums"`
}

func (q quantizedConvolution) String() string {
	if q.Sums {
		return q.shape() + ", bias, ReLU, to int32, constant weights"
	}
	return q.shape() + ", bias, ReLU, requantised, constant weights"
}

func (q quantizedConvolution) prepare(src *source) *Trial {
	s := src.scope
	nibbles := func(zero int, shape ...int) (packed tenon.Quantized) {
		x := src.uniform(f32, 8, shape...)
		defer x.Free()
		return s.Quantize(x, tenon.Quantization{Code: tenon.CodeUint4, Scales: []float32{1}, Zeros: []int{zero}})
	}
	xs, ws := make([]tenon.Quantized, max(q.Copies, 1)), make([]tenon.Quantized, max(q.Copies, 1))
	for i := range xs {
		xs[i], ws[i] = nibbles(7, q.N, q.In, q.Size, q.Size), nibbles(8, q.Out, q.In/q.Groups, q.Filter, q.Filter)
		s.Keep(ws[i].Data)
	}
	// The sums spread over all 16 steps. A step is a power of two, so that float64 rounds as float32 does.
	step := math.Exp2(math.Round(math.Log2(3 * math.Sqrt(float64(q.terms())))))
	bias := src.uniform(elementType{tenon.Int32}, 4*step, q.Out, 1, 1)
	result := tenon.Quantization{Code: tenon.CodeUint4, Scales: []float32{float32(step)}}
	if q.Sums {
		result = tenon.Quantization{Code: tenon.CodeInt32}
	}
	options := append(q.options(), tenon.ReLU)
	convolve := func(s *tenon.Scope, set int) tenon.Quantized {
		return s.QuantizedConv2D(xs[set], ws[set], bias, result, options...)
	}
	run := func(s *tenon.Scope, set int) *tenon.Tensor { return convolve(s, set).Data }
	return rotate(s, q.Copies, run, func(s *tenon.Scope, a *Accuracy) {
		got := s.Dequantize(convolve(s, 0), tenon.Float64)
		asReference(s)
		sums := s.Conv2D(s.Dequantize(xs[0], tenon.Float64), s.Dequantize(ws[0], tenon.Float64), s.Reshape(widen(s, bias), q.Out), options...)
		// An algorithm such as Winograd's leaves the sums a hair away from their integers.
		want := s.Dequantize(s.Quantize(sums, tenon.Quantization{Code: tenon.CodeInt32, Scales: []float32{1}}), tenon.Float64)
		if !q.Sums {
			want = s.Dequantize(s.Quantize(want, result), tenon.Float64)
		}
		a.compareTensors(s, "the result", got, want, 0)
	})
}
