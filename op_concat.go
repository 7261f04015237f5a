package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// Concat joins tensors along an axis. They share a type, and all their other
// sizes. The result's axes lie in memory in the order of the longest one's.
func (s *Scope) Concat(tensors []*Tensor, axis int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Concat", tensors...)
	if len(tensors) == 0 {
		s.fail(ErrArgument, "the list of tensors is empty")
	}
	s.sameType(tensors[0], tensors...)
	return s.end(m, s.concat(tensors, s.axis(axis, tensors[0].Rank())))
}

// Stack joins tensors of one type and shape along a new axis, which has the given place in the result.
func (s *Scope) Stack(tensors []*Tensor, axis int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Stack", tensors...)
	if len(tensors) == 0 {
		s.fail(ErrArgument, "the list of tensors is empty")
	}
	first := tensors[0]
	s.sameType(first, tensors...)
	s.checkRank(first.Rank() + 1)
	axis = s.axis(axis, first.Rank()+1)
	layers := make([]*Tensor, len(tensors))
	for i, t := range tensors {
		if !slices.Equal(t.layout.Dims(), first.layout.Dims()) {
			s.fail(ErrShape, "tensor %d has the shape %v, which differs from the first's %v", i, t.Shape(), first.Shape())
		}
		layers[i] = s.unsqueeze(t, axis)
	}
	return s.end(m, s.concat(layers, axis))
}

func (s *Scope) concat(tensors []*Tensor, axis int) *Tensor {
	first, longest := tensors[0], tensors[0]
	shape, starts := first.Shape(), make([]int, len(tensors)+1)
	for i, t := range tensors {
		if dims := t.layout.Dims(); len(dims) != len(shape) || !slices.Equal(dims[:axis], shape[:axis]) || !slices.Equal(dims[axis+1:], shape[axis+1:]) {
			s.fail(ErrShape, "tensor %d has the shape %v, which differs from the first's %v in more than axis %d", i, t.Shape(), first.Shape(), axis)
		}
		starts[i+1] = starts[i] + t.Dim(axis)
		shape[axis] = starts[i+1]
		s.checkSize(first.layout.Type, shape)
		if t.Dim(axis) > longest.Dim(axis) {
			longest = t
		}
	}
	l := op.Dense(first.layout.Type, shape...)
	if longest.Dim(axis) > 1 { // An axis of length 1 has no place in the order.
		l.Strides = longest.layout.Strides
	}
	y := s.empty(l.Packed(l.Type))
	for i, t := range tensors {
		s.copyInto(s.slice(y, axis, starts[i], starts[i+1], 1), t)
	}
	if n := s.track(y, tensors...); n != nil {
		n.backward = func(s *Scope, dy *Tensor) {
			for i, in := range n.inputs {
				s.give(in, s.slice(dy, axis, starts[i], starts[i+1], 1))
			}
		}
	}
	return y
}
