package lower

func init() {
	defineAll("Split", split)
}

func split(c *call) []*value {
	x := c.x(0)
	axis, sizes := c.axis(c.integer("axis"), x.Rank()), c.list("split", 1)
	if length := x.Dim(axis); len(sizes) == 0 {
		each := ceilDiv(length, len(c.out))
		sizes = table(c, len(c.out), func(i int) int { return min(each, max(length-i*each, 0)) })
	}
	if count := c.Int("num_outputs", len(sizes)); count != len(c.out) || len(sizes) != len(c.out) {
		c.fail("it has %d outputs, but is asked for %d parts of the sizes %v", len(c.out), count, sizes)
	}
	return c.parts(x, axis, sizes)
}

func (c *call) parts(x *tensor, axis int, sizes []int) []*value {
	if len(sizes) == 1 && sizes[0] != x.Dim(axis) { // Split would repeat a single size.
		c.fail("the sizes %v do not add up to %d", sizes, x.Dim(axis))
	}
	return allComputed(c.Split(x, axis, sizes...)...)
}
