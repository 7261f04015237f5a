package onnx_test

import (
	"slices"

	"github.com/tenon/tenon"
)

// This file draws the layers of transformers as exporters write them out, and their near misses.

func (r *trial) list(numbers ...int) known { return r.constant(tenon.NewArray(numbers)) }

func (r *trial) reshape(x known, shape ...int) known {
	return r.op("Reshape", attributes{"allowzero": 1}, x, r.list(shape...))
}

// repeatedHeads repeats each head of x. As a near miss, it repeats all of them in turn.
func (r *trial) repeatedHeads(x known, repeats int) known {
	if repeats == 1 {
		return x
	}
	axis := anyOf(r, 2, 2, 2, 1)
	wide := r.op("Expand", nil, r.op("Unsqueeze", nil, x, r.list(axis)), r.list(slices.Insert(slices.Clone(x.Shape), axis, repeats)...))
	return r.reshape(wide, x.Shape[0], x.Shape[1]*repeats, x.Shape[2], x.Shape[3])
}

func (r *trial) rmsNorm(t tenon.DType) known {
	unit := 1.0
	if t == f32 {
		unit = anyOf(r, 1, 1, 0x1p-80, 0x1p40, 0x1p70)
	}
	draw := r.spoiled(func() float64 { return unit * r.small() })
	x := r.input(r.fill(t, append(r.shape(r.IntN(3)), anyOf(r, 1, 2, 4, 8, r.size())), draw))
	squared := x
	if r.chance(0.1) {
		squared = r.input(r.fill(t, x.Shape, draw))
	}
	square := r.op("Mul", nil, x, squared)
	if r.chance(0.7) {
		square = r.op("Pow", nil, squared, r.number(anyOf(r, t, f32), anyOf(r, 2.0, 2, 2, 4)))
	}
	mean := r.op("ReduceMean", nil, square, r.list(anyOf(r, -1, -1, -1, 0)))
	root := r.op("Sqrt", nil, r.either("Add", mean, r.number(t, anyOf(r, 1e-5, 1e-5, 0.5, 0, -1))))
	var y known
	switch r.IntN(3) {
	case 0:
		y = r.op("Div", nil, x, root)
	case 1:
		y = r.either("Mul", x, r.op("Reciprocal", nil, root))
	default:
		y = r.either("Mul", x, r.op("Div", nil, r.number(t, anyOf(r, 1.0, 1, 1, 2)), root))
	}
	r.tolerance = 3 * roundings[t]
	if r.chance(0.3) {
		y = r.op("Cast", castTo(anyOf(r, t, t, tenon.Float64)), y)
	}
	if r.chance(0.2) {
		return y
	}
	return r.either("Mul", y, r.operand(r.fill(y.Type, anyOf(r, x.Shape[len(x.Shape)-1:], r.broadcasting(y.Shape)), r.small)))
}

// rotation draws a rotary embedding. Its tables are arbitrary, and it may cut x unevenly or along another axis.
func (r *trial) rotation(t tenon.DType) known {
	draw := r.awkward
	if r.chance(0.1) {
		t, draw = tenon.Int32, r.small
	}
	shape := r.shape(1 + r.IntN(4))
	axis := anyOf(r, -1, -1, len(shape)-1, 0)
	at := (axis + len(shape)) % len(shape)
	half := r.size()
	shape[at] = 2 * half
	x := r.input(r.fill(t, shape, draw))
	table := func(like known) known {
		sizes := slices.Clone(like.Shape[anyOf(r, 0, at):])
		for i := range sizes {
			if r.chance(0.15) {
				sizes[i] = 1
			}
		}
		return r.operand(r.fill(t, sizes, draw))
	}
	cutAt := func(cut int) (first, second known) {
		return r.op("Slice", nil, x, r.list(0), r.list(cut), r.list(axis)), r.op("Slice", nil, x, r.list(cut), r.list(2*half), r.list(axis))
	}
	if r.chance(0.6) {
		first, second := cutAt(anyOf(r, half, half, half, r.IntN(2*half+1)))
		turned := r.op("Concat", attributes{"axis": axis}, r.op("Neg", nil, second), first)
		return r.either("Add", r.either("Mul", x, table(x)), r.either("Mul", turned, table(x)))
	}
	first, second := cutAt(half)
	cos, sin := table(first), table(first)
	return r.op("Concat", attributes{"axis": axis},
		r.op(r.word("Sub Sub Sub Add"), nil, r.op("Mul", nil, first, cos), r.op("Mul", nil, second, sin)),
		r.either("Add", r.either("Mul", second, cos), r.either("Mul", first, anyOf(r, sin, sin, sin, cos))))
}

// spreadMask draws a mask that is computed from operands which repeat themselves, or nearly do.
func (r *trial) spreadMask(t tenon.DType) known {
	shape, trueShare := r.shape(1+r.IntN(3)), anyOf(r, 1, 1, 0.9, 0)
	flags := func(share float64) tenon.Array {
		return r.fill(tenon.Bool, r.broadcasting(shape), func() float64 { return map[bool]float64{true: 1}[r.chance(share)] })
	}
	seen := r.either("And", r.op("Expand", nil, r.input(flags(0.5)), r.list(shape...)), r.constant(flags(trueShare)))
	hidden := r.op("Expand", nil, r.operand(r.fill(t, r.broadcasting(shape), r.awkward)), r.list(shape...))
	return r.steps(r.op("Where", nil, seen, r.number(t, 0), hidden), r.IntN(3))
}

// gatedProduct draws a product or a convolution that meets another tensor of its shape, which may be a product too.
func (r *trial) gatedProduct(t tenon.DType) known {
	var y, other known
	if r.chance(0.3) {
		y = r.conv(t, r.small)
		other = r.input(r.fill(t, y.Shape, r.awkward))
	} else {
		depth, width := r.size(), r.size()
		x := r.input(r.fill(t, append(r.shape(r.IntN(3)), depth), r.spoiled(r.small)))
		project := func() known { return r.op("MatMul", nil, x, r.constant(r.fill(t, []int{depth, width}, r.small))) }
		y, other = project(), project()
	}
	if r.chance(0.3) {
		y = r.op("Add", nil, y, r.operand(r.fill(t, r.broadcasting(y.Shape), r.small)))
	}
	if r.chance(0.7) {
		y = r.op(r.word("Relu Tanh HardSwish"), nil, y)
	}
	return r.steps(r.either(r.word("Mul Mul Sub Div Max"), y, other), r.IntN(3))
}
