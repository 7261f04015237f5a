package lower

import "slices"

func init() {
	defineValue("GeGLU", func(c *call) *value { return c.gatedUnit(c.geluText()) })
	defineValue("SwiGLU", func(c *call) *value { return c.gatedUnit(c.swishText()) })
}

// gatedUnit multiplies an activation of the first input by the second.
func (c *call) gatedUnit(activation string) *value {
	gate, x := c.input(0), c.input(1)
	if !slices.Equal(gate.shape, x.shape) {
		c.fail("the shapes %v and %v differ", gate.shape, x.shape)
	}
	return c.formula(x.dtype, activation+" * $2", gate, x)
}
