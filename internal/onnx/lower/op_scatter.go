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
	markOnHost("for its indices, and to reduce by any but a sum of floats", "ScatterElements", "ScatterND")
	markOnHost("for its indices", "Scatter")
	define("TensorScatter", tensorScatter)
}

func (c *call) reduction() string {
	return c.choice("reduction", "none", "add", "mul", "max", "min", "mean")
}

// scatterRows puts row i of updates in row rows[i] of a copy of data. Of several updates without a reduction, the last wins.
func (c *call) scatterRows(data *tensor, rows []int, updates *tensor, reduction string) *tensor {
	switch t := data.Type(); {
	case updates.Len() == 0:
		return data
	case reduction == "mean" && t == tenon.Bool:
		c.fail("values of bool have no mean")
	case reduction == "add" && t.IsFloat():
		return c.ScatterAdd(data, listed(c, rows), updates, 0)
	case reduction != "none" && t.IsFloat():
		return reduceRows[float64](c, tenon.Float64, data, rows, updates, reduction)
	case reduction != "none" && t == tenon.Uint64:
		return reduceRows[uint64](c, t, data, rows, updates, reduction)
	case reduction != "none":
		return reduceRows[int64](c, tenon.Int64, data, rows, updates, reduction)
	}
	sources := table(c, data.Dim(0), func(i int) int { return i })
	for i, row := range rows {
		sources[row] = data.Dim(0) + i
	}
	return c.pick(c.Concat([]*tensor{data, updates}, 0), 0, sources)
}

func reduceRows[T integer | float64](c *call, wide tenon.DType, data *tensor, rows []int, updates *tensor, reduction string) *tensor {
	width, combine := data.Dim(1), map[string]func(a, b T) T{
		"add": func(a, b T) T { return a + b }, "mul": func(a, b T) T { return a * b },
		"max": func(a, b T) T { return max(a, b) }, "min": func(a, b T) T { return min(a, b) },
	}[reduction]
	var groups map[int][]int // the updates of each row
	if reduction == "mean" {
		groups = map[int][]int{}
		for i, row := range rows {
			groups[row] = append(groups[row], i)
		}
	}
	return c.as(c.loop(wide, data.Shape(), func(in []tenon.Buffer, out tenon.Buffer) error {
		y, updates := tenon.Elements[T](out), tenon.Elements[T](in[1])
		copy(y, tenon.Elements[T](in[0]))
		if reduction == "mean" {
			averageRows(y, updates, groups, width)
			return nil
		}
		for i, update := range updates {
			at := rows[i/width]*width + i%width
			y[at] = combine(y[at], update)
		}
		return nil
	}, c.as(data, wide), c.as(updates, wide)), data.Type())
}

// averageRows replaces each row of y that has updates by the mean of itself and those.
func averageRows[T integer | float64](y, updates []T, groups map[int][]int, width int) {
	var terms []T
	for row, group := range groups {
		for column := range width {
			terms = append(terms[:0], y[row*width+column])
			for _, i := range group {
				terms = append(terms, updates[i*width+column])
			}
			y[row*width+column] = meanOf(terms)
		}
	}
}

// meanOf rounds the mean of integers down. It is right even if the sum of the terms would overflow.
func meanOf[T integer | float64](terms []T) T {
	var sum, quotients, remainders T
	count := T(len(terms))
	for _, term := range terms {
		sum, quotients, remainders = sum+term, quotients+term/count, remainders+(term-term/count*count)
	}
	if _, float := any(sum).(float64); float && math.IsInf(float64(sum), 0) || notNumber(sum) {
		return quotients
	} else if float {
		return sum / count
	} else if remainders < 0 {
		remainders -= count - 1
	}
	return quotients + remainders/count
}

func scatterElements(c *call) *tensor {
	x, updates, lists := c.x(0), c.x(2), c.input(1).shape
	axis, shape := c.axis(c.integer("axis"), x.Rank()), x.Shape()
	for i, size := range lists {
		if len(lists) != len(shape) || !slices.Equal(lists, updates.Shape()) || i != axis && size > shape[i] {
			c.fail("indices of the shape %v do not fit data of %v and updates of %v", lists, shape, updates.Shape())
		}
	}
	rows, at, stride := c.inRange(c.ints(1), shape[axis]), make([]int, len(shape)), product(shape[axis+1:])
	for i, index := range rows {
		rows[i] = position(at, shape) + (index-at[axis])*stride
		for next := len(at) - 1; next >= 0; next-- {
			if at[next]++; at[next] < lists[next] {
				break
			}
			at[next] = 0
		}
	}
	return c.Reshape(c.scatterRows(c.Reshape(x, x.Len(), 1), rows, c.Reshape(updates, len(rows), 1), c.reduction()), shape...)
}

// position is the inverse of coordinates.
func position(at, shape []int) (sum int) {
	for i, coordinate := range at {
		sum = sum*shape[i] + coordinate
	}
	return sum
}

func scatterND(c *call) *tensor {
	x, indices, lists := c.x(0), c.ints(1), c.input(1).shape
	shape, depth := x.Shape(), lists[len(lists)-1]
	if depth > len(shape) || c.input(2).len() != sizeTimes(product(lists[:len(lists)-1]), product(shape[depth:])) {
		c.fail("indices of the shape %v do not fit data of %v and updates of %v", lists, shape, c.input(2).shape)
	} else if c.input(2).len() == 0 {
		return x
	}
	for i, index := range indices {
		indices[i] = c.index(index, shape[i%depth])
	}
	rows := table(c, product(lists[:len(lists)-1]), func(i int) int { return position(indices[i*depth:][:depth], shape) })
	width := product(shape[depth:])
	return c.Reshape(c.scatterRows(c.Reshape(x, product(shape[:depth]), width), rows, c.Reshape(c.x(2), len(rows), width), c.reduction()), shape...)
}

func tensorScatter(c *call) *tensor {
	cache, update, starts := c.x(0), c.x(1), c.ints(2)
	axis, shape, circular := c.axis(c.integer("axis"), cache.Rank()), cache.Shape(), c.choice("mode", "linear", "circular") == "circular"
	fits := axis > 0 && update.Rank() == len(shape) && (!c.has(2) || len(starts) == shape[0])
	if !fits || update.Dim(axis) > shape[axis] || !slices.Equal(slices.Replace(update.Shape(), axis, axis+1, shape[axis]), shape) {
		c.fail("an update of the shape %v at %d positions does not fit axis %d of a cache of %v", update.Shape(), len(starts), axis, shape)
	} else if update.Len() == 0 {
		return cache
	} else if !c.has(2) {
		starts = table(c, shape[0], func(int) int { return 0 })
	}
	outer, length, count, width := product(shape[:axis]), shape[axis], update.Dim(axis), product(shape[axis+1:])
	rows := table(c, outer*count, func(i int) int {
		start := starts[i/count/(outer/shape[0])]
		if circular {
			start = inside("wrap", start, length)
		} else if start < 0 || start > length-count {
			c.failAs(tenon.ErrIndex, "%d positions from %d on are outside a cache of %d", count, start, length)
		}
		return i/count*length + (start+i%count)%length
	})
	return c.Reshape(c.scatterRows(c.Reshape(cache, outer*length, width), rows, c.Reshape(update, len(rows), width), "none"), shape...)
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
	checkList[int](c, sizeProduct(shape))
	zeros := c.Zeros(x.Type(), product(shape), 1)
	return c.Reshape(c.scatterRows(zeros, c.inRange(c.ints(1), product(shape)), c.Reshape(x, x.Len(), 1), "none"), shape...)
}
