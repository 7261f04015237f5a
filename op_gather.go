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
	defer s.takeTurn().end()
	m := s.begin(name, data, indices)
	o := s.readOptions(options, gatherOptions)
	d, shape := s.describeGather(data, indices, axis, o)
	s.validate(d)
	return s.end(m, s.pickBlocks(d, o.algorithm, data, indices, shape))
}

// pickBlocks runs a valid gather whose result has the given shape, and puts it on the tape.
func (s *Scope) pickBlocks(d op.Gather, algorithm string, data, indices *Tensor, shape []int) *Tensor {
	y := s.empty(s.dense(d.Type, shape))
	data, indices = s.contiguous(data), s.contiguous(indices)
	s.runGather(d, algorithm, data, indices, y)
	if n := s.track(y, data); n != nil {
		indices := n.save(indices)
		n.backward = func(s *Scope, dy *Tensor) {
			if dy.Len() == 0 {
				s.giveZeros(n.inputs[0])
				return
			}
			var grad *Tensor
			d.Backward, d.Unordered = true, s.policy.Nondeterministic
			grad, d.Accumulate = s.gradBuffer(n.inputs[0])
			s.runGather(d, "", grad, indices, s.contiguous(dy))
		}
	}
	return y
}

// ScatterAdd returns a copy of data with updates added at the places that
// [Scope.Gather] would read, so updates has the shape that Gather would give.
// Both have one float type. Duplicates are summed reproducibly, unless
// [Policy] allows otherwise. The options and the errors are Gather's.
func (s *Scope) ScatterAdd(data, indices, updates *Tensor, axis int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("ScatterAdd", data, indices, updates)
	o := s.readOptions(options, gatherOptions)
	s.sameType(data, updates)
	back, shape := s.describeGather(data, indices, axis, o)
	d := back
	d.Backward, d.Accumulate, d.Unordered = true, true, s.policy.Nondeterministic
	s.validate(d)
	if !slices.Equal(updates.layout.Dims(), shape) {
		s.fail(ErrShape, "the updates must have the shape %v, not %v", shape, updates.Shape())
	}
	y, indices := s.copyOf(data, op.Dense(d.Type, data.layout.Dims()...)), s.contiguous(indices)
	s.runGather(d, o.algorithm, y, indices, s.contiguous(updates))
	if n := s.track(y, data, updates); n != nil {
		indices := n.saveIf(n.inputs[1].wanted(), indices)
		n.backward = func(s *Scope, dy *Tensor) {
			if s.give(n.inputs[0], dy); n.inputs[1].wanted() {
				grad := s.empty(op.Dense(d.Type, shape...))
				s.runGather(back, "", s.contiguous(dy), indices, grad)
				s.give(n.inputs[1], grad)
			}
		}
	}
	return s.end(m, y)
}

const gatherOptions = optWrapNegative | optMatchOuter | optAlgorithm

// describeGather returns the forward problem, and the shape of what it picks.
func (s *Scope) describeGather(data, indices *Tensor, axis int, o *settings) (op.Gather, []int) {
	axis = s.axis(axis, data.Rank())
	outer, inner, picks := data.layout.Dims()[:axis], data.layout.Dims()[axis+1:], indices.layout.Dims()
	if o.has(optMatchOuter) {
		if len(picks) < axis || !slices.Equal(picks[:axis], outer) {
			s.fail(ErrShape, "with MatchOuter, the indices' shape must start with %v", outer)
		}
		picks = picks[axis:]
	}
	return op.Gather{
		Type: data.layout.Type, IndexType: indices.layout.Type, MatchOuter: o.has(optMatchOuter), Wrap: o.has(optWrapNegative),
		Outer: op.Product(outer), Length: data.layout.Shape[axis], Block: op.Product(inner), Count: op.Product(picks),
	}, slices.Concat(outer, picks, inner)
}

func (s *Scope) runGather(d op.Gather, algorithm string, data, indices, out *Tensor) {
	if out.Len() == 0 {
		return
	}
	if d.Length == 0 {
		s.fail(ErrIndex, "every index is out of range for an axis of length 0")
	}
	a := arguments{algorithm: algorithm}
	a.set(op.GatherData, data, d.Backward)
	a.set(op.GatherIndex, indices, false)
	a.set(op.GatherOut, out, !d.Backward)
	d.Misaligned = s.misaligned(&a)
	launch(s, &d, op.FamilyGather, &a)
}
