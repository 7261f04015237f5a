package lower

import (
	"github.com/tenon/tenon"
)

func init() {
	define("GatherElements", func(c *call) *tensor { return c.gatherElements(c.x(0), c.x(1), c.integer("axis")) })
}

func (c *call) gatherElements(x, indices *tensor, axis int) *tensor {
	return c.GatherElements(x, indices, axis, tenon.WrapNegative())
}
