package tenon

import (
	"cmp"
	"math"

	"github.com/tenon/tenon/internal/op"
)

// LayerNorm returns (x − mean) / √(variance + epsilon) · weight + bias, with x's shape and float
// type. The mean and the variance are those of each row along the last axis, and the variance
// divides by the row's length. To normalise over several axes, join them with [Scope.Reshape].
//
// The weight and the bias are vectors of that length, or nil. They have x's type or, if that is
// a half type, may both be [Float32]. epsilon is finite and not negative; PyTorch's default is
// 1e-5. x, the weight and the bias get gradients.
func (s *Scope) LayerNorm(x, weight, bias *Tensor, epsilon float64) *Tensor {
	return s.norm("LayerNorm", false, x, weight, bias, epsilon)
}

// RMSNorm returns x / √(mean of x² + epsilon) · weight, with the mean of each row along
// the last axis. Its arguments and its result are as in [Scope.LayerNorm].
func (s *Scope) RMSNorm(x, weight *Tensor, epsilon float64) *Tensor {
	return s.norm("RMSNorm", true, x, weight, nil, epsilon)
}

func (s *Scope) norm(name string, rms bool, x, weight, bias *Tensor, epsilon float64) *Tensor {
	defer s.takeTurn().end()
	m := s.begin(name, x)
	s.optional(weight, bias)
	return s.end(m, s.normalize(rms, x, weight, bias, epsilon))
}

// normalize checks a norm's operands, runs it and puts it on the tape.
func (s *Scope) normalize(rms bool, x, weight, bias *Tensor, epsilon float64) *Tensor {
	last := s.axis(-1, x.Rank())
	if !(epsilon >= 0) || math.IsInf(epsilon, 1) {
		s.fail(ErrArgument, "epsilon must be finite and not negative, not %v", epsilon)
	}
	typed := cmp.Or(weight, bias, x)
	s.sameType(typed, bias)
	d := op.Norm{
		Type: x.layout.Type, WeightType: typed.layout.Type, Rows: op.Product(x.layout.Dims()[:last]), Length: x.Dim(last),
		RMS: rms, Weight: weight != nil, Bias: bias != nil,
	}
	s.validate(d)
	x = s.contiguous(x)
	weight = s.normVector(weight, "the weight", d.Length, x)
	bias = s.normVector(bias, "the bias", d.Length, x, weight)
	y := s.empty(op.Dense(d.Type, x.layout.Dims()...))
	if y.Len() > 0 {
		var a arguments
		a.set(op.NormBias, bias, false)
		s.runNorm(d, &a, x, weight, y, epsilon)
	}
	if n := s.track(y, x, weight, bias); n != nil {
		x, weight := n.save(x), n.saveIf(d.Weight, weight)
		n.backward = func(s *Scope, dy *Tensor) { s.normBackward(d, n, x, weight, dy, epsilon) }
	}
	return y
}

// normVector checks a vector, which may be nil, and returns it contiguous and
// apart from the other operands.
func (s *Scope) normVector(t *Tensor, role string, length int, others ...*Tensor) *Tensor {
	if t == nil {
		return nil
	}
	s.needVector(t, role, length)
	if t = s.contiguous(t); !s.tracks(t) || !sharesMemory(t, others...) {
		return t
	}
	return s.elementwise(copyProgram, nil, t.layout.Type, t)
}

// sharesMemory reports whether t is a view of the same memory as any of the
// others, which may be nil. Only then can their gradients be the same memory too.
func sharesMemory(t *Tensor, others ...*Tensor) bool {
	for _, other := range others {
		if other != nil && other.mem == t.mem {
			return true
		}
	}
	return false
}

func (s *Scope) normBackward(d op.Norm, n *node, x, weight, dy *Tensor, epsilon float64) {
	if x.Len() == 0 {
		s.giveZeros(n.inputs...)
		return
	}
	d.Backward, d.Bias, dy = true, false, s.contiguous(dy)
	var a arguments
	for i, role := range []*op.Role{&d.XGrad, &d.WeightGrad, &d.BiasGrad} {
		if n.inputs[i].wanted() {
			grad, accumulate := s.gradBuffer(n.inputs[i])
			if *role = op.Out; accumulate {
				*role = op.InOut
			}
			a.set(op.NormXGrad+i, grad, true)
		}
	}
	if d.XGrad == op.Absent {
		d.XGrad = op.Out
		a.set(op.NormXGrad, s.empty(n.layout), true)
	}
	s.runNorm(d, &a, x, weight, dy, epsilon)
}

// giveZeros is the backward pass of an operator whose result does not depend on its inputs.
func (s *Scope) giveZeros(targets ...target) {
	for _, t := range targets {
		if t.wanted() {
			s.zeroedGradBuffer(t)
		}
	}
}

func (s *Scope) runNorm(d op.Norm, a *arguments, x, weight, y *Tensor, epsilon float64) {
	a.set(op.NormX, x, false)
	a.set(op.NormWeight, weight, false)
	a.set(op.NormY, y, !d.Backward)
	a.count = op.NormBiasGrad + 1
	d.Misaligned = s.misaligned(a)
	launch(s, &d, op.FamilyNorm, a, epsilon)
}
