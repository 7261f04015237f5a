package lower

import (
	"math"
	"math/rand/v2"

	"github.com/tenon/tenon"
)

func init() {
	for _, name := range []string{"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike"} {
		define(name, random)
		markOpaque(name)
	}
}

func random(c *call) *tensor {
	c.hasRead = true // A replay would draw the same numbers.
	shape, t, seed := c.Ints("shape"), tenon.Float32, rand.Uint64()
	if c.has(0) {
		shape, t = c.input(0).shape, c.input(0).dtype
	}
	if c.Has("seed") {
		seed = math.Float64bits(c.float("seed"))
	}
	state := c.RandomState(seed)
	if c.op == "RandomUniform" || c.op == "RandomUniformLike" {
		return c.as(c.eval("low + u * width", c.float("low"), c.Uniform(state, shape...), c.float("high")-c.float("low")), c.resultType(t))
	}
	return c.as(c.eval("mean + scale * z", c.float("mean"), c.float("scale"), c.Normal(state, shape...)), c.resultType(t))
}
