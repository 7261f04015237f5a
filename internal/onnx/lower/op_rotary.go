package lower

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
	halves := func(x *tensor) (first, second *tensor) {
		if c.flag("interleaved") {
			return c.SliceStep(x, 3, 0, width, 2), c.SliceStep(x, 3, 1, width, 2)
		}
		return c.Slice(x, 3, 0, width/2), c.Slice(x, 3, width/2, width)
	}
	a, b := halves(x)
	turned := c.kernel("a * cos_ - b * sin_, a * sin_ + b * cos_", 0).ApplyAll(c.Scope, a, c.Unsqueeze(cos, 1), b, c.Unsqueeze(sin, 1))
	y := c.Cast(x, x.Type())
	a, b = halves(y)
	c.Copy(a, turned[0])
	c.Copy(b, turned[1])
	return c.likeInput(y)
}
