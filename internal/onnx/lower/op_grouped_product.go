package lower

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon"
)

func init() { define("GroupedMatMul", groupedMatMul) }

// groupedMatMul sorts the selections by group, and runs one product for each group that has any.
// The host reads the indices for that. Gathering on the device would copy a matrix for each selection.
func groupedMatMul(c *call) *tensor {
	x, w, selections := c.x(0), c.x(1), c.input(2).shape
	if c.flag("transB") {
		w = c.Transpose(w, 1, 2)
	}
	if x.Dim(1) != w.Dim(1) || x.Dim(0) != selections[0] {
		c.fail("an input of the shape %v does not fit weights of %v and indices of %v", x.Shape(), c.input(1).shape, selections)
	} else if c.has(3) && !slices.Equal(c.input(3).shape, []int{w.Dim(0), w.Dim(2)}) {
		c.fail("a bias of the shape %v does not fit %d groups of %d outputs", c.input(3).shape, w.Dim(0), w.Dim(2))
	}
	groups, shape := c.ints(2), []int{selections[0], selections[1], w.Dim(2)}
	for _, group := range groups {
		if group < 0 || group >= w.Dim(0) {
			c.failAs(tenon.ErrIndex, "the index %d is outside %d groups", group, w.Dim(0))
		}
	}
	if slices.Contains(shape, 0) {
		return c.Zeros(x.Type(), shape...)
	}
	order, places := span(0, len(groups)), make([]int, len(groups))
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(groups[a]-groups[b], a-b) })
	for place, selection := range order {
		places[selection] = place
	}
	rows := c.Gather(x, tabled(c, len(order), func(i int) int { return order[i] / selections[1] }), 0)
	var products []*tensor
	for start, end := 0, 0; start < len(order); start = end {
		group := groups[order[start]]
		for end < len(order) && groups[order[end]] == group {
			end++
		}
		own := func(stack *tensor) *tensor { return c.Squeeze(c.Slice(stack, 0, group, group+1), 0) }
		var bias tenon.Option
		if c.has(3) {
			bias = tenon.Bias(own(c.x(3)))
		}
		products = append(products, c.MatMul(c.Slice(rows, 0, start, end), own(w), bias))
	}
	return c.Reshape(c.Gather(c.Concat(products, 0), listed(c, places), 0), shape...)
}
