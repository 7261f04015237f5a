package onnx

import (
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	define("Scatter", scatterElements, 1)
	define("ScatterElements", scatterElements, 1)
	define("ScatterND", scatterND, 1)
	markOnHost("for its indices, and to reduce by any but a sum of floats", "ScatterElements", "ScatterND")
	markOnHost("for its indices", "Scatter")
	define("TensorScatter", tensorScatter, 2)
}

func (c *call) reduction() string { return c.choice("reduction", "none", "add", "mul", "max", "min") }

// scatterRows puts row i of updates in row rows[i] of a copy of data. Of several updates without a reduction, the last wins.
func (c *call) scatterRows(data *tensor, rows []int, updates *tensor, reduction string) *tensor {
	switch t := data.Type(); {
	case updates.Dim(0) != len(rows):
		c.fail("there are %d updates for %d indices", updates.Dim(0), len(rows))
	case reduction == "add" && t.IsFloat():
		return c.ScatterAdd(data, tabled(c, len(rows), func(i int) int { return rows[i] }), updates, 0)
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
	return c.as(c.loop(wide, data.Shape(), func(in []tenon.Buffer, out tenon.Buffer) error {
		y := tenon.Elements[T](out)
		copy(y, tenon.Elements[T](in[0]))
		for i, update := range tenon.Elements[T](in[1]) {
			at := rows[i/width]*width + i%width
			y[at] = combine(y[at], update)
		}
		return nil
	}, c.as(data, wide), c.as(updates, wide)), data.Type())
}

func scatterElements(c *call) *tensor {
	x, updates, lists := c.x(0), c.x(2), c.input(1).shape
	axis, shape := c.axis(c.Int("axis", 0), x.Rank()), x.Shape()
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
	if depth > len(shape) {
		c.fail("indices of the shape %v do not fit data of %v", lists, shape)
	}
	for i := range indices {
		c.inRange(indices[i:i+1], shape[i%depth])
	}
	rows := table(c, product(lists[:len(lists)-1]), func(i int) int { return position(indices[i*depth:][:depth], shape) })
	width := product(shape[depth:])
	return c.Reshape(c.scatterRows(c.Reshape(x, product(shape[:depth]), width), rows, c.Reshape(c.x(2), len(rows), width), c.reduction()), shape...)
}

func tensorScatter(c *call) *tensor {
	cache, update, starts := c.x(0), c.x(1), c.ints(2)
	axis, shape, circular := c.axis(c.Int("axis", -2), cache.Rank()), cache.Shape(), c.choice("mode", "linear", "circular") == "circular"
	if starts == nil {
		starts = make([]int, shape[0])
	}
	outer, length, count, width := product(shape[:axis]), shape[axis], update.Dim(axis), product(shape[axis+1:])
	rows := table(c, outer*count, func(i int) int {
		at := starts[i/count/(outer/shape[0])] + i%count
		if circular {
			at %= length
		}
		return i/count*length + c.inRange([]int{at}, length)[0]
	})
	return c.Reshape(c.scatterRows(c.Reshape(cache, outer*length, width), rows, c.Reshape(update, len(rows), width), "none"), shape...)
}
