package tenon

import (
	"cmp"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// GroupNorm divides the channels of x, [N, C, ...], into groups of equal size, and gives each group
// of each sample a mean of 0 and a variance of 1, as [Scope.LayerNorm] does for a row. It then scales
// and shifts each channel. The weight and the bias are vectors of [C], of any float type, or nil.
// With C groups it is instance normalisation. The result's axes lie in memory in the order of x's.
func (s *Scope) GroupNorm(x *Tensor, groups int, weight, bias *Tensor, epsilon float64) *Tensor {
	defer s.takeTurn().end()
	const name = "GroupNorm"
	m := s.begin(name, x)
	s.optional(weight, bias)
	s.needFloat(x)
	if x.Rank() < 2 {
		s.fail(ErrShape, "the input must be [N, C, ...], not %v", x.Shape())
	} else if groups < 1 || x.Dim(1)%groups != 0 {
		s.fail(ErrShape, "the input's %d channels do not divide into %d groups", x.Dim(1), groups)
	}
	for i, t := range []*Tensor{weight, bias} {
		if t != nil {
			s.needFloat(t)
			s.needVector(t, [...]string{"the weight", "the bias"}[i], x.Dim(1))
		}
	}
	s.begin(name, x) // This step depends on x alone.
	rows := s.reshape(x, x.Dim(0), groups, op.Product(x.layout.Dims()[1:])/groups)
	normal := s.reshape(s.norm(name, false, rows, nil, nil, epsilon), x.Shape()...)
	s.begin(name, normal)
	s.optional(weight, bias)
	return s.end(m, s.scaleChannels(normal, weight, bias, x.layout.Packed(x.layout.Type)))
}

var multiplyAddProgram = expr.Compile(3, in0.Mul(in1).Add(in2))

// scaleChannels returns x · weight + bias in the given layout. Both vectors may be nil.
func (s *Scope) scaleChannels(x, weight, bias *Tensor, l op.Layout) *Tensor {
	if cmp.Or(weight, bias) == nil {
		return s.conform(x, l)
	}
	vector := op.Dense(l.Type.Wide(), x.Dim(1))
	if weight == nil {
		weight = s.full(vector, 1)
	} else if bias == nil {
		bias = s.full(vector, 0)
	}
	y := s.empty(l)
	s.runMap(multiplyAddProgram, nil, x, s.alongChannels(weight, x), s.alongChannels(bias, x), y)
	if n := s.track(y, x, weight, bias); n != nil {
		x, weight := n.saveIf(n.inputs[1].wanted(), x), n.saveIf(n.inputs[0].wanted(), weight)
		n.backward = func(s *Scope, dy *Tensor) {
			if n.inputs[0].wanted() {
				dx := s.empty(*n.inputs[0].layout)
				s.runMap(primitives[expr.OpMul], nil, dy, s.alongChannels(weight, dy), dx)
				s.give(n.inputs[0], dx)
			}
			if n.inputs[1].wanted() {
				s.give(n.inputs[1], s.reduceToChannels(op.Sum, s.elementwise(primitives[expr.OpMul], nil, vector.Type, x, dy)))
			}
			if n.inputs[2].wanted() {
				s.give(n.inputs[2], s.reduceToChannels(op.Sum, s.conform(dy, dy.layout.Packed(vector.Type))))
			}
		}
	}
	return y
}
