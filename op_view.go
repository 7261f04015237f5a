package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// Reshape returns x's elements, in row-major order, under another shape. One
// size may be −1, to be worked out. It is a view where strides allow, and a copy otherwise.
func (s *Scope) Reshape(x *Tensor, shape ...int) *Tensor {
	defer s.takeTurn().end()
	m := s.beginReshape(x)
	l := s.fitShape(x.layout.Type, x.Len(), shape)
	return s.endView(m, x, s.reshape(s.forReshape(x, l.Dims()), l.Dims()...))
}

// Unsqueeze returns a view of x with a new axis of size 1 at the given place.
func (s *Scope) Unsqueeze(x *Tensor, axis int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Unsqueeze", x)
	s.checkRank(x.Rank() + 1)
	return s.endView(m, x, s.unsqueeze(x, s.axis(axis, x.Rank()+1)))
}

// Squeeze returns a view of x without the given axes, or with none given, without
// every axis of size 1. As in PyTorch, a given axis of another size stays.
func (s *Scope) Squeeze(x *Tensor, axes ...int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Squeeze", x)
	axes = s.distinctAxes(axes, x.Rank())
	var shape []int
	for axis, size := range x.layout.Dims() {
		if size != 1 || len(axes) > 0 && !slices.Contains(axes, axis) {
			shape = append(shape, size)
		}
	}
	return s.endView(m, x, s.reshape(x, shape...))
}

// Transpose returns a view of x with two axes exchanged.
func (s *Scope) Transpose(x *Tensor, a, b int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Transpose", x)
	return s.endView(m, x, s.transpose(x, s.axis(a, x.Rank()), s.axis(b, x.Rank())))
}

// Permute returns a view of x whose axis i is x's axis order[i].
func (s *Scope) Permute(x *Tensor, order ...int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Permute", x)
	resolved := s.distinctAxes(order, x.Rank())
	if len(resolved) != x.Rank() {
		s.fail(ErrShape, "the order %v must name each of the %d axes", order, x.Rank())
	}
	return s.endView(m, x, s.permute(x, resolved))
}

// Slice returns a view of the positions from start up to, but without, end
// along an axis. As in Go, bounds outside the axis are an error.
func (s *Scope) Slice(x *Tensor, axis, start, end int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Slice", x)
	return s.endView(m, x, s.slice(x, s.axis(axis, x.Rank()), start, end, 1))
}

// SliceStep is [Scope.Slice] taking every step-th position, for a positive step.
func (s *Scope) SliceStep(x *Tensor, axis, start, end, step int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("SliceStep", x)
	return s.endView(m, x, s.slice(x, s.axis(axis, x.Rank()), start, end, step))
}

// Split returns views of consecutive parts of x along an axis, one for each size.
// The sizes must add up to the axis's length. A single size is repeated as often
// as it takes, and the last part may then be shorter.
func (s *Scope) Split(x *Tensor, axis int, sizes ...int) []*Tensor {
	defer s.takeTurn().end()
	s.begin("Split", x)
	axis = s.axis(axis, x.Rank())
	length := x.Dim(axis)
	if len(sizes) == 1 && sizes[0] > 0 {
		whole := max(length-1, 0) / sizes[0]
		sizes = append(slices.Repeat(sizes, whole), length-whole*sizes[0])
	}
	parts, start := make([]*Tensor, 0, len(sizes)), 0
	for _, size := range sizes {
		if size < 0 || size > length-start {
			break
		}
		parts, start = append(parts, s.slice(x, axis, start, start+size, 1)), start+size
	}
	if len(parts) != len(sizes) || start != length {
		s.fail(ErrShape, "the sizes %v do not add up to %d, the length of axis %d, or one is negative", slices.Clone(sizes), length, axis)
	}
	x.noteViewed()
	return parts
}

// Broadcast returns a view of x repeated to the given shape.
func (s *Scope) Broadcast(x *Tensor, shape ...int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Broadcast", x)
	full := s.dense(x.layout.Type, shape)
	y := s.alias(x, s.broadcastTo(x, full.Dims()))
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.give(n.inputs[0], dy) }
	}
	return s.endView(m, x, y)
}

// Detach returns a view of x through which no gradient flows.
func (s *Scope) Detach(x *Tensor) *Tensor {
	defer s.takeTurn().end()
	return s.endView(s.begin("Detach", x), x, s.alias(x, x.layout).explain())
}

// Clone returns a copy of x in memory of its own, with its axes in the same order
// there and no gaps. The gradient flows through it; see [Scope.Detach] to stop that.
func (s *Scope) Clone(x *Tensor) *Tensor {
	defer s.takeTurn().end()
	s.begin("Clone", x)
	return s.elementwise(copyProgram, nil, x.layout.Type, x)
}

// Contiguous returns x in row-major order with no gaps: a view if it already is, and a copy otherwise.
func (s *Scope) Contiguous(x *Tensor) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Contiguous", x)
	return s.endView(m, x, s.contiguous(x))
}

// ChannelsLast is [Scope.Contiguous] for an [N, C, H, W] tensor stored as NHWC.
// Convolution and pooling work in this order, and convert any other.
func (s *Scope) ChannelsLast(x *Tensor) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("ChannelsLast", x)
	s.needRank(x, "the tensor", "[N, C, H, W]", 4)
	return s.endView(m, x, s.channelsLast(x))
}

// endView ends an operator that may return x's memory. The result is always a
// handle of its own, so that freeing it never frees x.
func (s *Scope) endView(m mark, x, y *Tensor) *Tensor {
	if y == x {
		y = s.reshapeView(x, x.layout)
	}
	if y.mem == x.mem {
		x.noteViewed()
	}
	return s.end(m, y)
}

// noteViewed records that the user holds a view of t's memory.
func (t *Tensor) noteViewed() {
	if t.mem.shared == nil {
		t.mem.viewed = true
	}
}

func (s *Scope) needRank(t *Tensor, role, form string, rank int) {
	if t.Rank() != rank {
		s.fail(ErrShape, "%s must be %s, not %v", role, form, t.Shape())
	}
}

func (s *Scope) distinctAxes(axes []int, rank int) []int {
	resolved := make([]int, 0, len(axes))
	for _, axis := range axes {
		if axis = s.axis(axis, rank); slices.Contains(resolved, axis) {
			s.fail(ErrShape, "axis %d is named twice", axis)
		}
		resolved = append(resolved, axis)
	}
	return resolved
}

func (s *Scope) broadcastTo(x *Tensor, shape []int) op.Layout {
	l, ok := x.layout.Broadcast(shape)
	if !ok {
		s.fail(ErrShape, "the shape %v does not broadcast to %v", x.Shape(), slices.Clone(shape))
	}
	return l
}

// conform returns x if it has the layout l, and otherwise a copy that does.
func (s *Scope) conform(x *Tensor, l op.Layout) *Tensor {
	if x.layout.Type == l.Type && x.layout.SamePlaces(&l) {
		return x
	}
	y := s.copyOf(x, l)
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.give(n.inputs[0], dy) }
	}
	return y
}

func (s *Scope) contiguous(x *Tensor) *Tensor {
	return s.conform(x, op.Dense(x.layout.Type, x.layout.Dims()...))
}

func (s *Scope) channelsLast(x *Tensor) *Tensor {
	shape := &x.layout.Shape
	return s.conform(x, op.ChannelsLast(x.layout.Type, shape[0], shape[1], shape[2], shape[3]))
}

func (s *Scope) reshape(x *Tensor, shape ...int) *Tensor {
	l, ok := x.layout.Reshape(shape)
	if !ok {
		x, l = s.contiguous(x), op.Dense(x.layout.Type, shape...)
	}
	return s.reshapeView(x, l)
}

func (s *Scope) reshapeView(x *Tensor, l op.Layout) *Tensor {
	y := s.alias(x, l)
	if n := s.historyOf(x); n != nil && s.taping && s.gapOf(x) == nil && slices.Equal(l.Dims(), x.layout.Dims()) {
		n.refs++ // The two handles share a node, so that gradients still fuse across the view.
		y.explain().node.Store(n)
		return y
	}
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.give(n.inputs[0], s.reshape(dy, n.inputs[0].layout.Dims()...)) }
	}
	return y
}

func (s *Scope) unsqueeze(x *Tensor, axis int) *Tensor {
	return s.reshape(x, slices.Insert(x.Shape(), axis, 1)...)
}

func (s *Scope) squeeze(x *Tensor, axis int) *Tensor {
	return s.reshape(x, slices.Delete(x.Shape(), axis, axis+1)...)
}

func (s *Scope) transpose(x *Tensor, a, b int) *Tensor {
	order := op.Dims{0, 1, 2, 3, 4, 5, 6, 7}
	order[a], order[b] = b, a
	return s.permute(x, order[:x.Rank()])
}

func (s *Scope) permute(x *Tensor, order []int) *Tensor {
	y := s.alias(x, x.layout.Permute(order...))
	if n := s.track(y, x); n != nil {
		n.permutation = slices.Clone(order)
		n.backward = func(s *Scope, dy *Tensor) { s.give(n.inputs[0], s.permute(dy, inverse(n.permutation))) }
	}
	return y
}

func inverse(order []int) []int {
	back := make([]int, len(order))
	for i, axis := range order {
		back[axis] = i
	}
	return back
}

func (s *Scope) slice(x *Tensor, axis, start, end, step int) *Tensor {
	l := x.layout
	if start < 0 || end < start || end > l.Shape[axis] {
		s.fail(ErrShape, "the range %d to %d is outside axis %d, of length %d", start, end, axis, l.Shape[axis])
	}
	if step < 1 {
		s.fail(ErrArgument, "the step must be positive, not %d", step)
	}
	step = min(step, max(end-start, 1))
	l.Shape[axis], l.Strides[axis] = op.CeilDiv(end-start, step), l.Strides[axis]*step
	y := s.alias(x, l)
	if l.Len() > 0 {
		y.offset += start * x.layout.Strides[axis] * l.Type.Size()
	}
	if n := s.track(y, x); n != nil {
		n.backward = func(s *Scope, dy *Tensor) {
			s.addInto(s.slice(s.zeroedGradBuffer(n.inputs[0]), axis, start, end, step), dy)
		}
	}
	return y
}
