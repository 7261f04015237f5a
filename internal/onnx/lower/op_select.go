package lower

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineValue("NonMaxSuppression", nonMaxSuppression)
	defineValue("NonZero", func(c *call) *value {
		shape, found := c.input(0).shape, c.trueAt(0)
		checkList[int](c, len(shape)*len(found))
		all, at := make([]int, len(shape)*len(found)), make([]int, len(shape))
		for i, position := range found {
			coordinates(at, position, shape)
			for axis, coordinate := range at {
				all[axis*len(found)+i] = coordinate
			}
		}
		return onHost(tenon.NewArray(all, len(shape), len(found)))
	})
	define("Compress", func(c *call) *tensor {
		x := c.x(0)
		if !c.Has("axis") {
			x = c.Reshape(x, x.Len())
		}
		return c.pick(x, c.axis(c.integer("axis"), x.Rank()), c.trueAt(1))
	})
	markOnHost("always", "NonMaxSuppression", "NonZero")
	markOnHost("for its condition", "Compress")
}

// trueAt returns the positions at which an input is not zero.
func (c *call) trueAt(input int) []int {
	flags, count := valuesOf[bool](c, input), 0
	for _, flag := range flags {
		if flag {
			count++
		}
	}
	checkList[int](c, count)
	positions := make([]int, 0, count)
	for i, flag := range flags {
		if flag {
			positions = append(positions, i)
		}
	}
	return positions
}

// A box has top ≤ bottom and left ≤ right.
type box struct{ top, left, bottom, right float32 }

func (b box) area() float32 { return max(b.bottom-b.top, 0) * max(b.right-b.left, 0) }

func (b box) overlap(o box) float32 {
	shared := box{max(b.top, o.top), max(b.left, o.left), min(b.bottom, o.bottom), min(b.right, o.right)}.area()
	if shared <= 0 {
		return 0
	}
	return shared / (b.area() + o.area() - shared)
}

func nonMaxSuppression(c *call) *value {
	shape := c.input(1).shape
	if len(shape) != 3 || !slices.Equal(c.input(0).shape, []int{shape[0], shape[2], 4}) {
		c.fail("boxes of the shape %v do not fit scores of %v", c.input(0).shape, shape)
	}
	corners, scores, centred := valuesOf[float32](c, 0), valuesOf[float32](c, 1), c.flag("center_point_box")
	most, threshold, floor := firstOr(c.ints(2), 0), firstOr(valuesOf[float32](c, 3), 0), valuesOf[float32](c, 4)
	boxes := table(c, len(corners)/4, func(i int) box {
		v := corners[4*i:]
		if centred {
			return box{v[1] - v[3]/2, v[0] - v[2]/2, v[1] + v[3]/2, v[0] + v[2]/2}
		}
		return box{min(v[0], v[2]), min(v[1], v[3]), max(v[0], v[2]), max(v[1], v[3])}
	})
	var selected []int
	for list := range min(shape[0]*shape[1], len(scores)) { // There is a list for each image and class, unless there are no boxes.
		image, scores := list/shape[1], scores[list*shape[2]:][:shape[2]]
		var candidates []int
		var kept []box
		for i, score := range scores {
			if len(floor) == 0 || score > floor[0] {
				candidates = append(candidates, i)
			}
		}
		slices.SortFunc(candidates, func(a, b int) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), a-b) })
		for _, i := range candidates {
			if len(kept) >= most {
				break
			} else if b := boxes[image*shape[2]+i]; !slices.ContainsFunc(kept, func(o box) bool { return b.overlap(o) > threshold }) {
				c.checkCancelled()
				kept, selected = append(kept, b), append(selected, image, list%shape[1], i)
			}
		}
		if len(selected) > maxListBytes/8 {
			checkList[int](c, len(selected))
		}
	}
	return onHost(tenon.NewArray(selected, len(selected)/3, 3))
}
