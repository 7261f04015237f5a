package lower

import (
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
	if mode := c.choice("mode", "constant", "edge", "reflect", "wrap"); mode != "constant" {
		for axis := range before { // These modes read only what is left after cropping.
			if length := x.Dim(axis); min(before[axis], after[axis]) < 0 && after[axis] >= -length && min(before[axis], 0) >= -length-min(after[axis], 0) {
				x = c.Slice(x, axis, max(-before[axis], 0), length+min(after[axis], 0))
				before[axis], after[axis] = max(before[axis], 0), max(after[axis], 0)
			}
		}
		return c.paddedBy(x, before, after, map[string]tenon.PadMode{"edge": tenon.PadReplicate, "reflect": tenon.PadReflect, "wrap": tenon.PadCircular}[mode])
	} else if c.has(2) && c.input(2).len() > 0 {
		return c.padded(x, before, after, c.x(2))
	}
	return c.paddedBy(x, before, after, tenon.PadValue(c.float("value")))
}

// padded surrounds x with fill, or zeros if that is nil. A negative amount crops.
func (c *call) padded(x *tensor, before, after []int, fill *tensor) *tensor {
	if fill == nil {
		return c.paddedBy(x, before, after, nil)
	}
	return c.paddedBy(x, before, after, tenon.PadWith(c.as(fill, x.Type())))
}

// paddedBy takes the amounts for each axis, and an option of Pad or nil. It makes no copy if it only crops.
func (c *call) paddedBy(x *tensor, before, after []int, option tenon.Option) *tensor {
	var amounts []int
	onlyCrops := true
	for axis, length := range slices.Backward(x.Shape()) {
		amounts = append(amounts, before[axis], after[axis])
		onlyCrops = onlyCrops && max(before[axis], after[axis]) <= 0 && before[axis] >= -length && after[axis] >= -length-before[axis]
	}
	if !onlyCrops {
		return c.Pad(x, amounts, option)
	}
	for axis, length := range x.Shape() {
		x = c.Slice(x, axis, -before[axis], length+after[axis])
	}
	return x
}
