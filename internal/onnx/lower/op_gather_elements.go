package lower

import (
	"github.com/tenon/tenon"
)

func init() {
	define("GatherElements", func(c *call) *tensor { return c.gatherElements(c.x(0), c.x(1), c.integer("axis")) })
}

func (c *call) gatherElements(x, indices *tensor, axis int) *tensor {
	if axis = c.axis(axis, x.Rank()); indices.Rank() != x.Rank() {
		c.fail("indices of the shape %v do not fit data of %v", indices.Shape(), x.Shape())
	}
	for other, size := range indices.Shape() {
		if other != axis && size > x.Dim(other) {
			c.fail("indices of the shape %v do not fit data of %v", indices.Shape(), c.input(0).shape)
		} else if other != axis {
			x = c.Slice(x, other, 0, size)
		}
	}
	return c.Transpose(c.Gather(c.Transpose(x, axis, -1), c.Transpose(indices, axis, -1), -1, tenon.WrapNegative(), tenon.MatchOuter()), axis, -1)
}
