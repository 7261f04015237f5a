package lower

import "github.com/tenon/tenon"

func init() { define("RotaryEmbedding", rotaryEmbedding) }

func rotaryEmbedding(c *call) *tensor {
	x, cos, sin := c.heads(c.x(0), "num_heads"), c.x(1), c.x(2)
	if c.has(3) {
		cos, sin = c.Gather(cos, c.x(3), 0), c.Gather(sin, c.x(3), 0)
	}
	width := c.integer("rotary_embedding_dim")
	if width == 0 {
		width = x.Dim(3)
	}
	if width < 0 || width > x.Dim(3) || width%2 != 0 {
		c.fail("it cannot rotate %d of %d features in pairs", width, x.Dim(3))
	}
	for _, angles := range []*tensor{cos, sin} {
		if angles.Rank() != 3 || angles.Dim(2) != width/2 || !spreads(angles.Shape()[:2], []int{x.Dim(0), x.Dim(2)}) {
			c.fail("cosines of the shape %v and sines of %v do not fit an input of %v", c.input(1).shape, c.input(2).shape, c.input(0).shape)
		}
	}
	return c.likeInput(c.Rotary(x, c.Unsqueeze(cos, 1), c.Unsqueeze(sin, 1), c.optionIf("interleaved", tenon.Interleaved())))
}
