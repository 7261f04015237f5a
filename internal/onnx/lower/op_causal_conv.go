package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

func init() { defineAll("CausalConvWithState", causalConv) }

func causalConv(c *call) []*value {
	x, w := c.x(0), c.x(1)
	channels, length, taps := x.Dim(1), x.Dim(2), w.Dim(2)
	if w.Dim(0) != channels || w.Dim(1) != 1 || taps == 0 {
		c.fail("an input of the shape %v does not fit a filter of %v", x.Shape(), w.Shape())
	}
	c.checkFilter(c.input(1), c.optional(2), channels)
	history := sizeTimes(taps-1, c.integer("dilation"))
	shape := []int{x.Dim(0), channels, history}
	if c.has(3) && !slices.Equal(c.input(3).shape, shape) {
		c.fail("past_state has the shape %v, but must have %v", c.input(3).shape, shape)
	}
	options := []tenon.Option{tenon.Groups(channels), tenon.Dilation(min(c.integer("dilation"), history+1))}
	if c.choice("activation", "none", "silu", "swish") != "none" {
		options = append(options, tenon.SiLU)
	}
	past := c.orZeros(3, x.Type(), shape)
	if x.Len() == 0 {
		return allComputed(x, past)
	}
	whole := c.Concat([]*tensor{past, x}, 2)
	return allComputed(c.Conv1D(whole, w, c.biasVector(), options...), c.Clone(c.Slice(whole, 2, length, length+history)))
}
