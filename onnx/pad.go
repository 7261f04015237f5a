package onnx

import (
	"slices"
)

func init() {
	define("Pad", pad, 1, 3)
	define("CenterCropPad", func(c *call) *tensor {
		x, wanted := c.x(0), c.ints(1)
		before, after := make([]int, x.Rank()), make([]int, x.Rank())
		for i, axis := range c.axesOrAll(c.Ints("axes"), x.Rank()) {
			growth := wanted[i] - x.Dim(axis)
			before[axis], after[axis] = growth/2, growth-growth/2
		}
		return c.padded(x, before, after, nil)
	}, 1)
}

func (c *call) axesOrAll(axes []int, rank int) []int {
	if len(axes) == 0 {
		return span(0, rank)
	}
	return c.axes(axes, rank)
}

func pad(c *call) *tensor {
	x, pads := c.x(0), c.list("pads", 1)
	axes, before, after := c.axesOrAll(c.ints(3), x.Rank()), make([]int, x.Rank()), make([]int, x.Rank())
	if len(pads) != 2*len(axes) {
		c.fail("the pads %v do not fit %d axes", pads, len(axes))
	}
	for i, axis := range axes {
		before[axis], after[axis] = pads[i], pads[len(axes)+i]
	}
	mode := c.choice("mode", "constant", "edge", "reflect", "wrap")
	if mode == "constant" {
		fill := c.Full(x.Type(), c.Float("value", 0))
		if c.has(2) && c.input(2).len() > 0 {
			fill = c.Reshape(c.x(2))
		}
		return c.padded(x, before, after, fill)
	}
	for axis := range before {
		x = c.Slice(x, axis, max(-before[axis], 0), x.Dim(axis)-max(-after[axis], 0))
		length, first, last := x.Dim(axis), max(before[axis], 0), max(after[axis], 0)
		if first+last > 0 && length == 0 {
			c.fail("an empty axis has nothing to pad with")
		} else if first+last > 0 {
			x = c.pick(x, axis, table(c, first+length+last, func(i int) int { return inside(mode, i-first, length) }))
		}
	}
	return x
}

// inside returns the position that a padding mode reads for one beyond an axis.
func inside(mode string, at, length int) int {
	switch {
	case mode == "wrap":
		return (at%length + length) % length
	case mode == "reflect" && length > 1:
		at = inside("wrap", at, 2*(length-1))
		return min(at, 2*(length-1)-at)
	}
	return min(max(at, 0), length-1)
}

// padded surrounds x with fill, or zeros if that is nil. A negative amount crops.
func (c *call) padded(x *tensor, before, after []int, fill *tensor) *tensor {
	shape, kept := x.Shape(), x
	for axis, length := range shape {
		start := min(max(-before[axis], 0), length)
		kept = c.Slice(kept, axis, start, max(length-max(-after[axis], 0), start))
		shape[axis] += before[axis] + after[axis]
	}
	if slices.Equal(shape, kept.Shape()) {
		return kept
	} else if fill == nil {
		fill = c.Zeros(x.Type())
	}
	order, back := memoryOrder(x)
	y := c.Permute(c.Empty(x.Type(), table(c, len(shape), func(i int) int { return shape[order[i]] })...), back...)
	c.Copy(y, fill)
	if middle := y; kept.Len() > 0 {
		for axis, length := range kept.Shape() {
			middle = c.Slice(middle, axis, max(before[axis], 0), max(before[axis], 0)+length)
		}
		c.Copy(middle, kept)
	}
	return y
}
