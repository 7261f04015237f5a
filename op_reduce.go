package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Sum adds x up over the given axes, or over all, and drops them; see
// [Scope.Unsqueeze] to put one back. Integers and bools give [Int64], but [Uint64] stays.
func (s *Scope) Sum(x *Tensor, axes ...int) *Tensor { return s.reduction("Sum", op.Sum, x, axes) }

// Mean is [Scope.Sum] for the average, of a float type.
func (s *Scope) Mean(x *Tensor, axes ...int) *Tensor { return s.reduction("Mean", op.Mean, x, axes) }

// Max is [Scope.Sum] for the largest value, or NaN if there is one. Equal values share the gradient.
func (s *Scope) Max(x *Tensor, axes ...int) *Tensor { return s.reduction("Max", op.Max, x, axes) }

// Min is [Scope.Max] for the smallest value.
func (s *Scope) Min(x *Tensor, axes ...int) *Tensor { return s.reduction("Min", op.Min, x, axes) }

// ArgMax returns the position of the first largest value along an axis, as [Int64].
func (s *Scope) ArgMax(x *Tensor, axis int) *Tensor {
	return s.reduction("ArgMax", op.ArgMax, x, []int{axis})
}

// ArgMin is [Scope.ArgMax] for the smallest value.
func (s *Scope) ArgMin(x *Tensor, axis int) *Tensor {
	return s.reduction("ArgMin", op.ArgMin, x, []int{axis})
}

func (s *Scope) reduction(name string, kind op.Reduction, x *Tensor, axes []int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin(name, x)
	if axes = s.distinctAxes(axes, x.Rank()); len(axes) == 0 {
		axes = []int{0, 1, 2, 3, 4, 5, 6, 7}[:x.Rank()]
	}
	y := s.reduce(kind, x, axes)
	if n := s.track(y, x); n != nil {
		n.trackReduction(kind, x, y, axes)
	}
	return s.end(m, y)
}

// reduce folds x over distinct axes, without the tape. It follows x's order in
// memory, and only copies x where the axes do not lie together there.
func (s *Scope) reduce(kind op.Reduction, x *Tensor, axes []int) *Tensor {
	l, order := &x.layout, x.layout.Order()
	var before, folded, after []int
	together := true
	for _, axis := range order[:l.Rank] {
		switch {
		case slices.Contains(axes, axis):
			together = together && (l.Shape[axis] == 1 || sizeOf(l, after) == 1)
			folded = append(folded, axis)
		case sizeOf(l, folded) == 1:
			before = append(before, axis)
		default:
			after = append(after, axis)
		}
	}
	if !together {
		before, after = append(before, after...), nil
	}
	d := op.Reduce{Kind: kind, Type: l.Type, Outer: sizeOf(l, before), Length: sizeOf(l, folded), Inner: sizeOf(l, after)}
	s.validate(d)
	y := s.empty(reducedLayout(l, d.OutType(), slices.Concat(before, after)))
	switch {
	case d.Length == 0 && kind > op.Mean:
		s.fail(ErrShape, "an axis of length 0 has no largest or smallest value")
	case d.Length == 0:
		s.fill(y, [...]float64{op.Sum: 0, op.Mean: math.NaN()}[kind])
	case y.Len() > 0:
		var a arguments
		a.set(op.ReduceX, s.contiguous(s.alias(x, l.Permute(slices.Concat(before, folded, after)...))), false)
		a.set(op.ReduceY, y, true)
		d.Misaligned = s.misaligned(&a)
		launch(s, &d, op.FamilyReduce, &a)
	}
	return y
}

func sizeOf(l *op.Layout, axes []int) int {
	n := 1
	for _, axis := range axes {
		n *= l.Shape[axis]
	}
	return n
}

// reducedLayout returns the layout of l's kept axes, which lie in memory in the order given.
func reducedLayout(l *op.Layout, t op.DType, kept []int) op.Layout {
	sizes, order := make([]int, len(kept)), make([]int, len(kept))
	for i, axis := range kept {
		sizes[i] = l.Shape[axis]
	}
	for i, axis := range slices.Sorted(slices.Values(kept)) {
		order[i] = slices.Index(kept, axis)
	}
	inMemory := op.Dense(t, sizes...)
	return inMemory.Permute(order...)
}

// sumTo sums g over the axes along which a tensor of the given shape was broadcast to it.
func (s *Scope) sumTo(g *Tensor, shape []int) *Tensor {
	var axes []int
	lead := g.Rank() - len(shape)
	for axis, size := range g.layout.Dims() {
		if size != 1 && (axis < lead || shape[axis-lead] == 1) {
			axes = append(axes, axis)
		}
	}
	if len(axes) > 0 {
		g = s.reduce(op.Sum, g, axes)
	}
	return s.reshape(g, shape...)
}

var (
	divideProgram = expr.Compile(1, in0.Div(expr.Scalar(0)))
	// shareProgram takes a winner's mark, the number of winners, and the gradient.
	shareProgram = expr.Compile(3, in2.Div(in1).Mul(in0))
)

func (n *node) trackReduction(kind op.Reduction, x, y *Tensor, axes []int) {
	extreme := kind == op.Max || kind == op.Min
	full, unfolded, length := n.inputs[0].layout, x.Shape(), sizeOf(&x.layout, axes)
	for _, axis := range axes {
		unfolded[axis] = 1
	}
	x, y = n.saveIf(extreme, x), n.saveIf(extreme, y)
	n.backward = func(s *Scope, dy *Tensor) {
		dy = s.reshape(dy, unfolded...)
		switch {
		case kind == op.Mean:
			dy = s.elementwise(divideProgram, []float64{float64(length)}, full.Type, dy)
		case extreme:
			winners := s.elementwise(primitives[expr.OpEqual], nil, full.Type.Wide(), x, s.reshape(y, unfolded...))
			count := s.reshape(s.reduce(op.Sum, winners, axes), unfolded...)
			dy = s.elementwise(shareProgram, nil, full.Type, winners, count, dy)
		}
		s.give(n.inputs[0], s.alias(dy, s.broadcastTo(dy, full.Dims())))
	}
}
