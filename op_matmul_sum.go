package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// checkSumShape checks the destination of SumA or SumB, for a product with the given batch axes.
func (s *Scope) checkSumShape(sum *Tensor, batch []int, length int) {
	shape := append(slices.Clone(batch), length)
	if _, ok := sum.layout.Broadcast(shape); !ok || sum.Rank() == 0 || sum.Dim(-1) != length {
		s.fail(ErrShape, "the sum must have a last axis of length %d, and broadcast to %v, not be %v", length, shape, sum.Shape())
	}
}

// runProductWithSum is runProduct for a sum that the kernels may not be able to write: a strided view, or that of a batch.
func (s *Scope) runProductWithSum(p *product) {
	switch sum := p.sum; {
	case sum == nil:
		s.runProduct(p)
	case p.c.Rank() > 2:
		matrix := func(t *Tensor) op.Matrix { return op.Matrix{Type: t.layout.Type} }
		s.validate(op.MatMul{A: matrix(p.a), B: matrix(p.b), C: matrix(p.c), Sum: p.sumOf, SumType: sum.layout.Type})
		alone := *p
		alone.sum, alone.sumOf, alone.sumAccumulate = nil, op.SumNone, false
		s.runProduct(&alone)
		s.sumApart(p)
	case sum.layout.IsDense():
		s.runProduct(p)
	default:
		p.sum = s.copyOf(sum, sum.layout.Packed(sum.layout.Type))
		s.runProduct(p)
		s.copyInto(sum, p.sum)
	}
}

// sumApart computes a product's sum in a pass of its own.
func (s *Scope) sumApart(p *product) {
	operand, k := p.a, p.a.Rank()-1
	if p.sumOf == op.SumB {
		operand, k = p.b, p.b.Rank()-2
	}
	if t := operand.layout.Type; t.IsHalf() {
		operand = s.copyOf(operand, operand.layout.Packed(t.Wide()))
	}
	total, batch := s.reduce(op.Sum, operand, []int{k}), p.c.layout.Dims()[:p.c.Rank()-2]
	total = s.alias(total, s.broadcastTo(total, append(slices.Clone(batch), total.Dim(-1))))
	if total = s.sumTo(total, p.sum.layout.Dims()); p.sumAccumulate {
		s.addInto(p.sum, total)
	} else {
		s.copyInto(p.sum, total)
	}
}
