package tenon

import (
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
)

// DynamicQuantize rounds x, of [Float32], to [Uint8] codes of its shape, as ONNX's DynamicQuantizeLinear does. The scale
// is the width of the range that holds x and 0, divided by 255, or 1 if that is 0. The zero point is the code of 0, and is in
// the result's Zero. Both have no axes. A code is x / scale, rounded half to even, plus the zero point, clamped.
//
// An infinity or a NaN in x makes the scale one too. Only the scale has a gradient.
func (s *Scope) DynamicQuantize(x *Tensor) (codes Integers, scale *Tensor) {
	defer s.takeTurn().end()
	m := s.begin("DynamicQuantize", x)
	if x.Type() != Float32 {
		s.fail(ErrType, "the input must be float32, not %v", x.Type())
	}
	if x.Len() == 0 || s.tracks(x) {
		codes, scale = s.dynamicQuantizeInSteps(x)
	} else {
		x = s.conformAligned(x, x.layout.Packed(op.Float32))
		codes, scale = Integers{Data: s.empty(x.layout.Packed(op.Uint8)), Zero: s.empty(op.Dense(op.Uint8))}, s.empty(op.Dense(op.Float32))
		var a arguments
		a.set(op.DynamicX, x, false)
		a.set(op.DynamicCodes, codes.Data, true)
		a.set(op.DynamicScale, scale, true)
		a.set(op.DynamicZero, codes.Zero, true)
		launch(s, &op.DynamicQuantize{Len: x.Len()}, op.FamilyDynamicQuantize, &a)
	}
	s.end(m, codes.Data, codes.Zero, scale)
	return codes, scale
}

func (s *Scope) dynamicQuantizeInSteps(x *Tensor) (Integers, *Tensor) {
	measured := x
	if x.Len() == 0 {
		measured = s.Zeros(Float32, 1)
	}
	parameters := s.express(&hook.Expression{Program: op.DynamicParameters, Types: []op.DType{op.Float32, op.Uint8}}, []*Tensor{s.Min(measured), s.Max(measured)})
	scale, zero := parameters[0], parameters[1]
	codes := s.express(&hook.Expression{Program: op.DynamicRounding, Types: []op.DType{op.Uint8}}, []*Tensor{x, scale, zero})
	return Integers{Data: codes[0], Zero: zero}, scale
}
