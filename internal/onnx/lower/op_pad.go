package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	define("Pad", pad)
	define("CenterCropPad", func(c *call) *tensor {
		x, wanted := c.x(0), c.ints(1)
		before, after := make([]int, x.Rank()), make([]int, x.Rank())
		axes := c.axesOrAll(c.Ints("axes"), x.Rank())
		if len(wanted) != len(axes) || slices.ContainsFunc(wanted, func(size int) bool { return size < 0 }) {
			c.fail("the shape %v does not fit %d axes", wanted, len(axes))
		}
		for i, axis := range axes {
			growth := wanted[i] - x.Dim(axis)
			before[axis], after[axis] = growth/2, growth-growth/2
		}
		return c.padded(x, before, after, nil)
	})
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
	shape, mode := c.paddedShape(x.Shape(), before, after), c.choice("mode", "constant", "edge", "reflect", "wrap")
	if slices.Contains(shape, 0) {
		return c.Zeros(x.Type(), shape...)
	}
	c.checkRoom(x.Type(), shape...)
	if mode == "constant" {
		fill := c.Full(x.Type(), c.float("value"))
		if c.has(2) && c.input(2).len() > 0 {
			fill = c.Reshape(c.x(2))
		}
		return c.padded(x, before, after, fill)
	}
	for axis := range before {
		x = c.cropped(x, axis, before[axis], after[axis])
	}
	for axis := range before {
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

func (c *call) paddedShape(shape, before, after []int) []int {
	const most = math.MaxInt / 4 // No tensor is larger, and sums of three such sizes do not overflow.
	return table(c, len(shape), func(axis int) int {
		if max(before[axis], after[axis]) > most {
			c.failAs(tenon.ErrOutOfMemory, "the pads %v and %v give a result that is larger than any device", before, after)
		} else if min(before[axis], after[axis]) < -most || shape[axis]+before[axis]+after[axis] < 0 {
			c.fail("the pads %v and %v crop more than the shape %v has", before, after, shape)
		}
		return shape[axis] + before[axis] + after[axis]
	})
}

// cropped applies the pads of one axis that are negative.
func (c *call) cropped(x *tensor, axis, before, after int) *tensor {
	start := min(max(-before, 0), x.Dim(axis))
	return c.Slice(x, axis, start, max(x.Dim(axis)-max(-after, 0), start))
}

// padded surrounds x with fill, or zeros if that is nil. A negative amount crops.
func (c *call) padded(x *tensor, before, after []int, fill *tensor) *tensor {
	shape, kept := c.paddedShape(x.Shape(), before, after), x
	for axis := range shape {
		kept = c.cropped(kept, axis, before[axis], after[axis])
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
