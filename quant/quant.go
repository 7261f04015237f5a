// Package quant turns trained convolutions into ones on 4- and 8-bit integers.
//
// [FoldBatchNorm] merges a batch norm into the convolution before it. A
// [Calibrator] finds the ranges of that layer's input and output from samples,
// and [NewConv2D] then makes the integer layer, which [Save] and [Load] store.
//
// A function that is misused ends its scope with a [*tenon.Error], as an operator does.
package quant

import (
	"fmt"

	"github.com/tenon/tenon"
)

// Pack returns integers that are already quantised, [N, C, H, W] of any integer
// type, in blocks. Those outside the code's range are clamped to it.
func Pack(s *tenon.Scope, integers *tenon.Tensor, q tenon.Quantization) (packed tenon.Quantized) {
	if integers == nil || integers.Type().IsFloat() {
		fail("Pack", tenon.ErrType, "it takes a tensor of integers, not %v; Scope.Quantize takes floats", integers)
	}
	if integers.Rank() != 4 {
		fail("Pack", tenon.ErrShape, "the integers must be [N, C, H, W], not %v", integers.Shape())
	}
	s.Infer(func(s *tenon.Scope) {
		// Quantising 0s checks q, and gives its zero points.
		exact, steps := exactType(q.Code), q
		zeros := s.Quantize(s.Zeros(exact, integers.Dim(0), integers.Dim(1), 1, 1), q)
		steps.Scales = []float32{1}
		packed = s.Quantize(s.Sub(s.Cast(integers, exact), integersOf(s, zeros)), steps)
		s.Return(packed.Data)
	})
	packed.Scales = q.Scales
	return packed
}

// Unpack returns x's integers as [N, C, H, W], in the type of its Data.
func Unpack(s *tenon.Scope, x tenon.Quantized) (integers *tenon.Tensor) {
	s.Infer(func(s *tenon.Scope) { integers = s.Return(s.Cast(integersOf(s, x), x.Data.Type())) })
	return integers
}

func integersOf(s *tenon.Scope, x tenon.Quantized) *tenon.Tensor {
	x.Scales, x.Zeros = []float32{1}, nil
	return s.Dequantize(x, exactType(x.Code))
}

// exactType is a float type that holds every value of a code.
func exactType(code tenon.Code) tenon.DType {
	if code == tenon.CodeInt32 {
		return tenon.Float64
	}
	return tenon.Float32
}

func needNarrow(name, role string, code tenon.Code) {
	if code != tenon.CodeUint4 && code != tenon.CodeUint8 && code != tenon.CodeInt8 {
		fail(name, tenon.ErrType, "%s must be CodeUint4, CodeUint8 or CodeInt8, not %v", role, code)
	}
}

// fail ends the scope, as a misused operator does.
func fail(name string, kind error, format string, args ...any) {
	panic(&tenon.Error{Op: "quant." + name, Kind: kind, Err: fmt.Errorf(format, args...)})
}
