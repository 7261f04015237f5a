package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	define("MaxUnpool", maxUnpool)
	define("Scatter", scatterElements)
	define("ScatterElements", scatterElements)
	define("ScatterND", scatterND)
	defineValue("TensorScatter", tensorScatter)
}

func (c *call) reduction() tenon.Combine {
	return map[string]tenon.Combine{
		"none": tenon.CombineReplace, "add": tenon.CombineSum, "mul": tenon.CombineProduct,
		"max": tenon.CombineMax, "min": tenon.CombineMin, "mean": tenon.CombineMean,
	}[c.choice("reduction", "none", "add", "mul", "max", "min", "mean")]
}

func scatterElements(c *call) *tensor {
	if indices, updates := c.input(1).shape, c.input(2).shape; !slices.Equal(indices, updates) {
		c.fail("indices of the shape %v do not fit updates of %v", indices, updates)
	}
	return c.Scatter(c.x(0), c.x(1), c.x(2), c.integer("axis"), c.reduction(), tenon.WrapNegative())
}

func scatterND(c *call) *tensor {
	x, indices, updates := c.x(0), c.x(1), c.x(2)
	shape, count, depth := x.Shape(), product(indices.Shape()[:indices.Rank()-1]), indices.Dim(-1)
	if depth > len(shape) || updates.Len() != sizeTimes(count, product(shape[depth:])) {
		c.fail("indices of the shape %v do not fit data of %v and updates of %v", indices.Shape(), shape, updates.Shape())
	} else if updates.Len() == 0 {
		return x
	}
	width := product(shape[depth:])
	rows := c.Broadcast(c.Reshape(c.flatPositions(indices, shape[:depth]), count, 1), count, width)
	y := c.Scatter(c.Reshape(x, product(shape[:depth]), width), rows, c.Reshape(updates, count, width), 0, c.reduction(), tenon.WrapNegative())
	return c.Reshape(y, shape...)
}

// tensorScatter copies the cache once, as an input must not change, and writes the new rows to the copy.
func tensorScatter(c *call) *value {
	cache, update, starts := c.x(0), c.x(1), c.ints(2)
	axis, shape, circular := c.axis(c.integer("axis"), cache.Rank()), cache.Shape(), c.choice("mode", "linear", "circular") == "circular"
	fits := axis > 0 && update.Rank() == len(shape) && (!c.has(2) || len(starts) == shape[0])
	if !fits || update.Dim(axis) > shape[axis] || !slices.Equal(slices.Replace(update.Shape(), axis, axis+1, shape[axis]), shape) {
		c.fail("an update of the shape %v at %d positions does not fit axis %d of a cache of %v", update.Shape(), len(starts), axis, shape)
	} else if update.Len() == 0 {
		return computed(cache)
	} else if !c.has(2) {
		starts = table(c, shape[0], func(int) int { return 0 })
	}
	length, count := shape[axis], update.Dim(axis)
	positions := tabled(c, shape[0]*count, func(i int) int {
		start := starts[i/count]
		if !circular && (start < 0 || start > length-count) {
			c.failAs(tenon.ErrIndex, "%d positions from %d on are outside a cache of %d", count, start, length)
		}
		return (start%length + length + i%count) % length
	})
	placed := slices.Repeat([]int{1}, len(shape))
	placed[0], placed[axis] = shape[0], count
	y := computed(c.Scatter(cache, c.Broadcast(c.Reshape(positions, placed...), update.Shape()...), update, axis))
	y.fresh = true
	return y
}

// maxUnpool takes its indices as positions in the result, whose shape is output_shape if that is given.
func maxUnpool(c *call) *tensor {
	x, w, shape := c.x(0), c.poolWindow(), c.ints(2)
	if !c.has(2) {
		shape = x.Shape()
		for i := range w.size {
			shape[i+2] = min(sizeTimes(shape[i+2], w.stride[i]), math.MaxInt/2) - w.stride[i] + w.size[i] - w.before[i] - w.after[i]
		}
	}
	if len(shape) != x.Rank() || slices.Min(shape) < 0 || !slices.Equal(c.input(1).shape, x.Shape()) {
		c.fail("an input of the shape %v and indices of %v do not fit a result of %v", x.Shape(), c.input(1).shape, shape)
	}
	c.checkRoom(x.Type(), shape...)
	zeros := c.Broadcast(c.Zeros(x.Type()), product(shape))
	return c.Reshape(c.Scatter(zeros, c.Reshape(c.x(1), x.Len()), c.Reshape(x, x.Len()), 0, tenon.WrapNegative()), shape...)
}
