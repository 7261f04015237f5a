package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// Pad returns a copy of x, of any type, with positions added at the ends of its last
// axes. As in PyTorch, the amounts are pairs that start from the last axis: left,
// right, top, bottom, and so on. A negative amount crops. The result's axes lie in
// memory in the order of x's.
//
// It pads with zeros, unless it is given a [PadMode], [PadValue] or [PadWith].
// Reflected and circular padding may be longer than the axis, and then repeat.
// Circular padding wraps around what cropping leaves; the other modes read all of x.
func (s *Scope) Pad(x *Tensor, amounts []int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Pad", x)
	o := s.readOptions(options, optPadMode|optPadValue)
	mode, value := o.spatial.padMode, s.padValue(o, x)
	if len(amounts)%2 != 0 || len(amounts) > 2*x.Rank() {
		s.fail(ErrShape, "the amounts must be pairs, for at most %d axes, not %v", x.Rank(), slices.Clone(amounts))
	}
	axes := unchangedAxes(x)
	for i := range len(amounts) / 2 {
		const most = math.MaxInt / 4 // No tensor is larger, and the sum of three such sizes does not overflow.
		axis, before, after := x.Rank()-1-i, amounts[2*i], amounts[2*i+1]
		length := x.Dim(axis)
		if max(before, after) > most {
			s.fail(ErrOutOfMemory, "out of memory: the amounts %d and %d give a result that is larger than any device", before, after)
		} else if min(before, after) < -most || length+before+after < 0 {
			s.fail(ErrShape, "the amounts %d and %d crop more than the %d positions of axis %d", before, after, length, axis)
		}
		if mode == op.PadCircular && min(before, after) < 0 {
			start := min(max(-before, 0), length)
			x = s.slice(x, axis, start, max(length+min(after, 0), start), 1)
		}
		if axes[axis] = (op.PadAxis{In: x.Dim(axis), Out: length + before + after, Before: before}); mode == op.PadCircular {
			axes[axis].Before = max(before, 0)
		}
	}
	return s.end(m, s.pad(x, axes, mode, value))
}

// padValue checks the options of Pad, and returns the constant as a scalar, or nil if there is none.
func (s *Scope) padValue(o *settings, x *Tensor) *Tensor {
	switch p := &o.spatial; {
	case p.padMode > op.PadCircular:
		s.fail(ErrArgument, "%v is not a padding mode", p.padMode)
	case o.has(optPadValue) && p.padMode != op.PadConstant:
		s.fail(ErrArgument, "only constant padding takes a value")
	case p.padsWith && p.padTensor == nil:
		s.fail(ErrArgument, "an option's tensor is nil")
	case p.padsWith:
		s.optional(p.padTensor)
		if s.sameType(x, p.padTensor); p.padTensor.Len() != 1 {
			s.fail(ErrShape, "PadWith takes a tensor of one element, not %v", p.padTensor.Shape())
		}
		return s.reshape(p.padTensor)
	case math.Float64bits(p.padValue) != 0:
		s.needHeld(x.layout.Type, p.padValue)
		return s.full(op.Dense(x.layout.Type), p.padValue)
	}
	return nil
}

// Flip returns a copy of x, of any type, with the order of the positions reversed along each given axis.
func (s *Scope) Flip(x *Tensor, axes ...int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Flip", x)
	all := unchangedAxes(x)
	for _, axis := range s.distinctAxes(axes, x.Rank()) {
		all[axis].Reversed = x.Dim(axis) > 1
	}
	return s.end(m, s.pad(x, all, op.PadConstant, nil))
}

func unchangedAxes(x *Tensor) []op.PadAxis {
	axes := make([]op.PadAxis, x.Rank())
	for i, size := range x.layout.Dims() {
		axes[i] = op.PadAxis{In: size, Out: size}
	}
	return axes
}

// packedLike returns a layout of a shape with no gaps, whose axes lie in memory in the given order.
func (s *Scope) packedLike(t op.DType, shape, order []int) op.Layout {
	s.checkSize(t, shape)
	var sizes op.Dims
	for i, axis := range order {
		sizes[i] = shape[axis]
	}
	l := op.Dense(t, sizes[:len(order)]...)
	return l.Permute(inverse(order)...)
}

// pad applies one PadAxis to each axis of x, and puts the result on the tape. The value may be nil.
func (s *Scope) pad(x *Tensor, axes []op.PadAxis, mode op.PadMode, value *Tensor) *Tensor {
	t, order, shape := x.layout.Type, x.layout.Order(), make([]int, len(axes))
	d := op.Pad{Type: t, Mode: mode, HasValue: value != nil}
	for _, axis := range order[:len(axes)] {
		a := axes[axis]
		if shape[axis] = a.Out; d.Rank > 0 && a.IsCopy() && d.Axes[d.Rank-1].IsCopy() {
			d.Axes[d.Rank-1].In *= a.In
			d.Axes[d.Rank-1].Out *= a.Out
		} else if !a.IsCopy() || a.In != 1 {
			d.Axes[d.Rank], d.Rank = a, d.Rank+1
		}
	}
	if d.Rank == 0 {
		d.Axes[0], d.Rank = op.PadAxis{In: 1, Out: 1}, 1
	}
	y := s.empty(s.packedLike(t, shape, order[:len(axes)]))
	switch {
	case y.Len() == 0:
	case x.Len() > 0:
		var a arguments
		a.set(op.PadX, s.conform(x, x.layout.Packed(t)), false)
		a.set(op.PadY, y, true)
		a.set(op.PadValue, value, false)
		d.Misaligned = s.misaligned(&a)
		launch(s, &d, op.FamilyPad, &a)
	case mode != op.PadConstant:
		s.fail(ErrShape, "an empty axis has nothing to pad with")
	case value != nil:
		s.copyInto(y, value)
	default:
		s.fill(y, 0)
	}
	if n := s.track(y, x, value); n != nil {
		n.backward = func(s *Scope, dy *Tensor) { s.padBackward(n, axes, mode, dy) }
	}
	return y
}

func (s *Scope) padBackward(n *node, axes []op.PadAxis, mode op.PadMode, dy *Tensor) {
	if dy.Len() == 0 {
		s.giveZeros(n.inputs...)
		return
	}
	if mode != op.PadConstant { // Each element gets the sum over its copies.
		var tables []*tapTable
		for axis, a := range axes {
			if !a.IsCopy() {
				tables = append(tables, s.copyingTable(axis, a.In, a.Out, func(i int) int { return a.Source(mode, i) }).transposed())
			}
		}
		s.give(n.inputs[0], s.resample(dy, tables))
		return
	}
	back := make([]op.PadAxis, len(axes))
	for i, a := range axes {
		back[i] = op.PadAxis{In: a.Out, Out: a.In, Before: -a.Before, Reversed: a.Reversed}
	}
	if n.inputs[0].wanted() {
		s.give(n.inputs[0], s.pad(dy, back, mode, nil))
	}
	if n.inputs[1].wanted() {
		inside := s.pad(s.pad(s.full(dy.layout.Packed(op.Bool), 1), back, mode, nil), axes, mode, nil)
		s.give(n.inputs[1], s.elementwise(selectProgram, nil, dy.layout.Type, inside, s.full(op.Dense(dy.layout.Type), 0), dy))
	}
}
