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
	define("Bernoulli", func(c *call) *tensor {
		p := c.x(0)
		return c.as(c.eval("u < p", c.Uniform(c.generator(c.floatSeed()), p.Shape()...), p), c.resultType(p.Type()))
	})
	defineAll("Dropout", dropout)
	markOpaque("Bernoulli", "Dropout")
}

// floatSeed returns the bits of a seed that is stated as a float.
func (c *call) floatSeed() uint64 { return math.Float64bits(c.float("seed")) }

// generator returns the state of a random generator. It starts from seed if the node states one, and otherwise at random.
func (c *call) generator(seed uint64) *tensor {
	c.hasRead = true // A replay would draw the same numbers.
	if !c.Has("seed") {
		seed = rand.Uint64()
	}
	return c.RandomState(seed)
}

func random(c *call) *tensor {
	shape, t, state := c.Ints("shape"), tenon.Float32, c.generator(c.floatSeed())
	if c.has(0) {
		shape, t = c.input(0).shape, c.input(0).dtype
	}
	if c.op == "RandomUniform" || c.op == "RandomUniformLike" {
		return c.as(c.eval("low + u * width", c.float("low"), c.Uniform(state, shape...), c.float("high")-c.float("low")), c.resultType(t))
	}
	return c.as(c.eval("mean + scale * z", c.float("mean"), c.float("scale"), c.Normal(state, shape...)), c.resultType(t))
}

func dropout(c *call) []*value {
	x, maskType := c.input(0), tenon.Bool
	if firstOr(c.ints(2), 0) != 0 {
		if ratio := firstOr(c.floats(1), 0.5); ratio != 0 {
			return c.dropped(c.x(0), ratio)
		}
	}
	if !c.wants(1) {
		return []*value{x}
	} else if c.opset < 10 {
		maskType = x.dtype
	}
	return []*value{x, computed(c.Full(maskType, 1, x.shape...))}
}

// dropped is Dropout in training mode. A stated seed fixes the series of masks, and each run takes the next of them.
func (c *call) dropped(x *tensor, ratio float64) []*value {
	if !(ratio > 0 && ratio < 1) {
		c.fail("the ratio must be at least 0 and below 1, not %v", ratio)
	}
	state := c.generator(rand.NewPCG(uint64(c.integer("seed")), c.draws.Add(1)).Uint64())
	kept := c.eval("u >= ratio", c.Uniform(state, x.Shape()...), ratio)
	return allComputed(c.eval("x * where(kept, scale, 0)", x, kept, 1/(1-ratio)), kept)
}
