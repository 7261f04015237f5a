package tenon

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// Flip returns a copy of x with the order of the positions reversed along each given axis.
func (s *Scope) Flip(x *Tensor, axes ...int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Flip", x)
	return s.end(m, s.flip(x, s.distinctAxes(axes, x.Rank())))
}

func (s *Scope) flip(x *Tensor, axes []int) *Tensor {
	y := s.copyOf(x, op.Dense(x.layout.Type, x.layout.Dims()...))
	for _, axis := range axes {
		positions := make([]int64, x.Dim(axis))
		for i := range positions {
			positions[i] = int64(len(positions) - 1 - i)
		}
		from, indices := y, s.uploadOnce(op.Dense(op.Int64, len(positions)), backend.Bytes(positions))
		d, _ := s.describeGather(from, indices, axis, &settings{})
		y = s.empty(from.layout)
		s.runGather(d, "", from, indices, y)
	}
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.give(n.inputs[0], s.flip(dy, axes)) }
	}
	return y
}
