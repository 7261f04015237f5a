package tenon

import (
	"math"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// This file has the products that take in the RMS norm before them, or the gate after them.

const (
	layerOptions       = optRMSNormed | optGated
	gatedMatMulOptions = layerOptions | optActivation | optAlgorithm
)

// endLayer is endProduct for a product with one of the layerOptions.
func (s *Scope) endLayer(m mark, a, b *Tensor, o *settings) *Tensor {
	s.optional(o.inputNorm)
	gated := o.has(optGated)
	switch {
	case gated && o.bias != nil:
		s.fail(ErrArgument, "a gated product takes no bias")
	case gated && o.has(^gatedMatMulOptions):
		s.fail(ErrArgument, "a gated product does not take %v", o.given&^gatedMatMulOptions)
	case gated && (b.Rank() < 2 || b.Dim(-1)%2 != 0):
		s.fail(ErrShape, "a gated product needs weights of two equal parts")
	case gated && !a.layout.Type.IsFloat():
		s.fail(ErrType, "a gated product needs floats, not %v", a.layout.Type)
	case !(o.inputEpsilon >= 0) || o.inputEpsilon > math.MaxFloat32:
		s.fail(ErrArgument, "epsilon must be finite and not negative, not %v", o.inputEpsilon)
	}
	normed := o.has(optRMSNormed)
	if normed && o.inputNorm == nil {
		if y := s.layerAtOnce(a, b, o, true); y != nil {
			return s.end(m, y)
		}
	}
	if normed {
		a = s.normalize(true, a, o.inputNorm, nil, o.inputEpsilon)
	}
	if o.given &^= optRMSNormed; !gated {
		return s.endProduct(m, a, b, o)
	}
	if y := s.layerAtOnce(a, b, o, false); y != nil {
		return s.end(m, y)
	}
	program := gatePrograms[o.activation] // The next operator overwrites the settings.
	y := s.MatMul(a, b, Algorithm(o.algorithm))
	half := y.Dim(-1) / 2
	gate, up := s.Slice(y, -1, 0, half), s.Slice(y, -1, half, 2*half)
	return s.end(m, s.elementwise(program, nil, y.layout.Type, gate, up))
}

var gatePrograms = func() (programs [op.SiLU + 1]*expr.Program) {
	for a := range programs {
		programs[a] = expr.Compile(2, op.Activation(a).Apply(in0).Mul(in1))
	}
	return programs
}()

// layerAtOnce runs the product with its norm or its gate as one descriptor. It returns nil if the device has no quick algorithm for that.
func (s *Scope) layerAtOnce(a, b *Tensor, o *settings, normed bool) *Tensor {
	if s.run.device.info.Host || o.has(^(gatedMatMulOptions | optBias | optAlpha)) || s.tracks(a, b, o.bias) ||
		a.Rank() < 2 || b.Rank() != 2 || a.Len() == 0 || b.Len() == 0 {
		return nil
	}
	p, v := s.newProduct(a, b, o)
	p.gated, p.normed, p.epsilon, p.constB = o.has(optGated), normed, o.inputEpsilon, s.isConstant(b, false)
	full := s.productLayout(&p, o)
	if p.gated {
		full.Shape[full.Rank-1] /= 2
		full = op.Dense(full.Type, full.Dims()...)
	}
	s.addEpilogue(&p, o, &full, v, false)
	if p.c = s.empty(full); !s.runProduct(&p) {
		return nil
	}
	return p.c
}
