package lower

import "github.com/tenon/tenon"

// squeezeExcite computes [ir.SqueezeExcite].
func squeezeExcite(c *call) []*value {
	matrix := func(i int) *tensor { return c.Reshape(c.x(i), c.input(i).shape[:2]...) }
	return allComputed(c.SqueezeExcite(c.x(0), tenon.Excitation{
		Squeeze: matrix(1), SqueezeBias: c.tensor(c.optional(2)), Excite: matrix(3), ExciteBias: c.tensor(c.optional(4)),
		Activation: tenon.Activation(c.integer("activation")), HardSlope: c.float("alpha"), HardOffset: c.float("beta"),
	}))
}
