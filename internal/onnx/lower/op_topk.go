package lower

import "github.com/tenon/tenon"

func init() { defineAll("TopK", topK) }

func topK(c *call) []*value {
	x := c.x(0)
	axis, k := c.axis(c.integer("axis"), x.Rank()), firstOr(c.list("k", 1), -1)
	if k < 0 || k > x.Dim(axis) {
		c.fail("k is %d, for an axis of %d", k, x.Dim(axis))
	}
	var smallest tenon.Option
	if !c.flag("largest") {
		smallest = tenon.Smallest()
	}
	return allComputed(c.TopK(x, k, axis, smallest))
}
