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

func (c *call) parts(x *tensor, axis int, sizes []int) (parts []*value) {
	start := 0
	for _, size := range sizes {
		if size < 0 || size > x.Dim(axis)-start {
			c.fail("the sizes %v do not add up to %d", sizes, x.Dim(axis))
		}
		parts, start = append(parts, computed(c.Slice(x, axis, start, start+size))), start+size
	}
	if start != x.Dim(axis) {
		c.fail("the sizes %v do not add up to %d", sizes, x.Dim(axis))
	}
	return parts
}
