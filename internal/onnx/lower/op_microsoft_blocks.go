package lower

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A pass gives nearly all nodes of these two operators a block matrix; see op_blocks.go. This file is for the rest: those
// whose weights are inputs, or whose blocks do not run along the rows of a matrix. It widens their weights at each run.

func init() {
	defineValue(microsoft+"MatMulNBits", matMulNBits)
	defineValue(microsoft+"GatherBlockQuantized", gatherBlockQuantized)
}

// codesPerByte returns how many codes each uint8 holds, by the attribute bits.
func (c *call) codesPerByte() int {
	if bits := c.integer("bits"); 8%bits != 0 {
		c.refuse("codes of %d bits", bits)
	}
	return 8 / c.integer("bits")
}

// unpacked returns the first count codes that are packed along the last axis of x.
func (c *call) unpacked(x *tensor, count int) *tensor {
	perByte, bits, shape := c.codesPerByte(), c.integer("bits"), x.Shape()
	if x.Type() != tenon.Uint8 || x.Rank() == 0 || x.Dim(-1) != ceilDiv(count, perByte) {
		c.fail("%v does not hold rows of %d codes of %d bits", x, count, bits)
	}
	places := tabled(c, perByte, func(i int) float32 { return float32(int(1) << (i * bits)) })
	shape[len(shape)-1] *= perByte
	return c.Slice(c.Reshape(c.eval("uint8(mod(floor(x / place), levels))", c.Reshape(x, x.Len(), 1), places, 1<<bits), shape...), -1, 0, count)
}

// widenedBlocks returns scale · (code − zero point) for blocks of block_size along an axis. If zeros is nil, all have the zero point usual.
func (c *call) widenedBlocks(codes, scales, zeros *tensor, usual, axis int) *tensor {
	length, blocks := c.integer("block_size"), codes.Shape()
	if length < 1 {
		c.fail("block_size must be positive")
	}
	blocks[axis] = ceilDiv(blocks[axis], length)
	spread := func(x *tensor) *tensor {
		if !slices.Equal(x.Shape(), blocks) {
			c.fail("scales or zero points of the shape %v do not fit blocks of %d along axis %d of %v", x.Shape(), length, axis, codes.Shape())
		}
		return c.pick(x, axis, table(c, codes.Dim(axis), func(i int) int { return i / length }))
	}
	var zero any = usual
	if zeros != nil {
		zero = spread(zeros)
	}
	return c.eval(scales.Type().String()+"((code - zero) * scale)", codes, zero, spread(scales))
}

func matMulNBits(c *call) *value {
	const codes, scales, zeros, groups, bias = 1, 2, 3, 4, 5
	c.refuseFlags("weight_prepacked")
	x, rows, columns, length, perByte := c.input(0), c.integer("N"), c.integer("K"), c.integer("block_size"), c.codesPerByte()
	shape, blocks := c.productShape(x.shape, []int{columns, rows}), ceilDiv(columns, length)
	if c.input(codes).len() == 0 { // It stands for a projection that is left out.
		return c.plusBias(computed(c.Zeros(x.dtype, shape...)), c.optional(bias))
	} else if c.has(groups) && !ir.AreBlocksInOrder(c.ints(groups), columns, length) {
		c.refuse("a g_idx that reorders the columns")
	}
	inRows := func(i, width int) *tensor {
		if c.input(i).len() != sizeTimes(rows, width) {
			c.fail("its input %s has the shape %v, but needs %d rows of %d", c.schema().Inputs[i].Name, c.input(i).shape, rows, width)
		}
		return c.Reshape(c.x(i), rows, width)
	}
	var zeroPoints *tensor
	if c.has(zeros) && c.input(zeros).dtype.IsFloat() {
		zeroPoints = inRows(zeros, blocks)
	} else if c.has(zeros) {
		zeroPoints = c.unpacked(inRows(zeros, ceilDiv(blocks, perByte)), blocks)
	}
	padded := sizeTimes(blocks, length)
	all := c.Slice(c.unpacked(inRows(codes, ceilDiv(padded, perByte)), padded), 1, 0, columns)
	w := c.widenedBlocks(all, inRows(scales, blocks), zeroPoints, 1<<(c.integer("bits")-1), 1)
	return c.plusBias(c.matMul(x, computed(c.Transpose(w, 0, 1))), c.optional(bias))
}

func gatherBlockQuantized(c *call) *value {
	codes, scales, zeros, usual := c.x(0), c.x(2), c.tensor(c.optional(3)), 0
	rank := codes.Rank()
	if codes.Type() == tenon.Uint8 && !c.Has(ir.CodeBits) {
		codes, usual = c.unpacked(codes, codes.Dim(-1)*c.codesPerByte()), 1<<(c.integer("bits")-1)
		if zeros != nil {
			zeros = c.unpacked(zeros, scales.Dim(-1))
		}
	}
	axis := c.axis(c.integer("gather_axis"), rank)
	weights := c.widenedBlocks(codes, scales, zeros, usual, c.axis(c.integer("quantize_axis"), rank))
	indices, inside := c.indicesInside(c.x(1), weights.Dim(axis))
	rows := c.Gather(weights, indices, axis)
	inside = c.Reshape(inside, append(inside.Shape(), slices.Repeat([]int{1}, rank-1-axis)...)...)
	return c.formula(rows.Type(), "where($1, $2, 0)", computed(inside), computed(rows))
}
