package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// Softmax returns eˣ divided by its sum along an axis, which may be negative to count from
// the end. x has a float type, and the result has x's type and shape. Large values do not
// overflow. A row that is all −Inf, or that holds a NaN or +Inf, gives NaN.
func (s *Scope) Softmax(x *Tensor, axis int) *Tensor { return s.softmax("Softmax", false, x, axis) }

// LogSoftmax returns the logarithm of [Scope.Softmax]. It stays accurate where the probability itself would round to 0 or to 1.
func (s *Scope) LogSoftmax(x *Tensor, axis int) *Tensor {
	return s.softmax("LogSoftmax", true, x, axis)
}

func (s *Scope) softmax(name string, log bool, x *Tensor, axis int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin(name, x)
	s.needFloat(x)
	x, order := s.asRows(x, s.axis(axis, x.Rank()))
	y := s.empty(x.layout.Packed(x.layout.Type))
	d := op.Softmax{Type: x.layout.Type, Rows: op.Product(x.layout.Dims()[:x.Rank()-1]), Length: x.Dim(-1), Log: log}
	s.runSoftmax(d, x, y, nil)
	if n := s.track(y, x); n != nil {
		y := n.save(y)
		d.Backward = true
		n.backward = func(s *Scope, dy *Tensor) {
			dx := s.empty(n.layout)
			s.runSoftmax(d, dx, y, s.contiguous(dy))
			s.give(n.inputs[0], dx)
		}
	}
	if order != nil {
		y = s.permute(y, inverse(order))
	}
	return s.end(m, y)
}

// asRows returns x contiguous with an axis moved to the end, and the order of
// its axes if that has changed.
func (s *Scope) asRows(x *Tensor, axis int) (*Tensor, []int) {
	if axis == x.Rank()-1 {
		return s.contiguous(x), nil
	}
	order := append(slices.Delete([]int{0, 1, 2, 3, 4, 5, 6, 7}[:x.Rank()], axis, axis+1), axis)
	return s.contiguous(s.permute(x, order)), order
}

func (s *Scope) runSoftmax(d op.Softmax, x, y, dy *Tensor) {
	if x.Len() == 0 {
		return
	}
	var a arguments
	a.set(op.SoftmaxX, x, d.Backward)
	a.set(op.SoftmaxY, y, !d.Backward)
	a.set(op.SoftmaxYGrad, dy, false)
	d.Misaligned = s.misaligned(&a)
	launch(s, &d, op.FamilySoftmax, &a)
}
