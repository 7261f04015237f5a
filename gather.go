package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// Gather picks positions along an axis of data, by [Int32] or [Int64] indices of
// any shape. The result's shape is data's, with the axis replaced by the
// indices' shape. It takes [WrapNegative], [MatchOuter] and [Algorithm].
//
// An index out of range is an [ErrIndex]. A GPU reports it at the next read or
// at the end of the Do, and until then an optimiser's step does nothing.
func (s *Scope) Gather(data, indices *Tensor, axis int, options ...Option) *Tensor {
	return s.gather("Gather", data, indices, axis, options)
}

// BatchGather is [Scope.Gather] along axis 1: the same picks from each row of a batch.
func (s *Scope) BatchGather(data, indices *Tensor, options ...Option) *Tensor {
	return s.gather("BatchGather", data, indices, 1, options)
}

func (s *Scope) gather(name string, data, indices *Tensor, axis int, options []Option) *Tensor {
	m := s.begin(name, data, indices)
	o := s.settle(options, optWrapNegative|optMatchOuter|optAlgorithm)
	axis = s.axis(axis, data.Rank())
	outer, inner, picks := data.layout.Dims()[:axis], data.layout.Dims()[axis+1:], indices.layout.Dims()
	if o.has(optMatchOuter) {
		if len(picks) < axis || !slices.Equal(picks[:axis], outer) {
			s.fail(ErrShape, "with MatchOuter, the indices' shape must start with %v", outer)
		}
		picks = picks[axis:]
	}
	d := op.Gather{
		Type: data.layout.Type, IndexType: indices.layout.Type, MatchOuter: o.has(optMatchOuter), Wrap: o.has(optWrapNegative),
		Outer: op.Product(outer), Length: data.layout.Shape[axis], Block: op.Product(inner), Count: op.Product(picks),
	}
	s.validate(d)
	y := s.empty(s.dense(d.Type, slices.Concat(outer, picks, inner)))
	data, indices = s.contiguous(data), s.contiguous(indices)
	if y.Len() > 0 {
		if d.Length == 0 {
			s.fail(ErrIndex, "every index is out of range for an axis of length 0")
		}
		s.runGather(d, o.algorithm, data, indices, y)
	}
	if n := s.track(y, data); n != nil {
		indices := n.save(indices)
		n.backward = func(s *Scope, dy *Tensor) {
			if dy.Len() == 0 {
				s.zeroedGradBuffer(n.inputs[0])
				return
			}
			var grad *Tensor
			d.Backward, d.Unordered = true, s.policy.Nondeterministic
			grad, d.Accumulate = s.gradBuffer(n.inputs[0])
			s.runGather(d, "", grad, indices, s.contiguous(dy))
		}
	}
	return s.end(m, y)
}

func (s *Scope) runGather(d op.Gather, algorithm string, data, indices, out *Tensor) {
	a := arguments{algorithm: algorithm}
	a.set(op.GatherData, data, d.Backward)
	a.set(op.GatherIndex, indices, false)
	a.set(op.GatherOut, out, !d.Backward)
	d.Misaligned = s.misaligned(&a)
	launch(s, &d, op.FamilyGather, &a)
}
