package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineValue("Constant", constant)
	define("ConstantOfShape", func(c *call) *tensor {
		fill := scalar[float32](0)
		if a := c.arrays["value"]; a.Type != 0 {
			fill = c.reshaped(onHost(a))
		}
		return c.Broadcast(c.tensor(fill), c.ints(0)...)
	})
	markSizedBy("ConstantOfShape", 0)
	defineValue("Range", numberRange)
	markOnHost("always", "Range")
	define("EyeLike", func(c *call) *tensor {
		t := c.resultType(c.input(0).dtype)
		return c.Cast(c.diagonals("column - row == k", t, c.input(0).shape, c.integer("k")), t)
	})
	define("Trilu", func(c *call) *tensor {
		x, text := c.x(0), "column - row >= k"
		if c.integer("upper") == 0 {
			text = "column - row <= k"
		}
		return c.Where(c.diagonals(text, x.Type(), x.Shape(), firstOr(c.ints(1), 0)), x, c.Zeros(x.Type()))
	})
	define("OneHot", oneHot)
}

// constant handles the numbers that a Constant lists. One that holds a tensor is a constant of the graph, and no node.
func constant(c *call) *value {
	switch {
	case c.Has("value_int"):
		return scalar(c.integer("value_int"))
	case c.Has("value_ints"):
		return onHost(tenon.NewArray(c.Ints("value_ints")))
	case c.Has("value_float"):
		return scalar(float32(c.float("value_float")))
	case !c.Has("value_floats"):
		c.refuse("the type string")
	}
	return vector(c, c.Floats("value_floats"), tenon.Float32)
}

// vector returns numbers as a value of the type t.
func vector[T float64 | int](c *call, numbers []T, t tenon.DType) *value {
	switch a := tenon.NewArray(numbers); t {
	case a.Type:
		return onHost(a)
	case tenon.Float32:
		return onHost(tenon.NewArray(tenon.Values[float32](a)))
	case tenon.Int32:
		return onHost(tenon.NewArray(tenon.Values[int32](a)))
	default:
		return computed(c.Cast(listed(c, numbers), t))
	}
}

// numberRange computes floats in float64, which is at least what stash_type can ask for.
func numberRange(c *call) *value {
	t := c.input(0).dtype
	if c.floats(2)[0] == 0 {
		c.fail("the step must not be 0")
	} else if !t.IsFloat() {
		start, end, step := c.ints(0)[0], c.ints(1)[0], c.ints(2)[0]
		return vector(c, table(c, integerRangeLength(start, end, step), func(i int) int { return start + i*step }), t)
	}
	start, end, step := c.floats(0)[0], c.floats(1)[0], c.floats(2)[0]
	count := math.Ceil((end - start) / step)
	if math.IsNaN(count) {
		c.fail("the range from %v to %v in steps of %v has no length", start, end, step)
	}
	return vector(c, table(c, sizeFrom(count), func(i int) float64 { return start + float64(i)*step }), t)
}

// integerRangeLength counts the elements of a Range. It is exact even if end − start overflows an int.
func integerRangeLength(start, end, step int) int {
	if step < 0 {
		start, end, step = end, start, -step
	}
	if end <= start {
		return 0
	}
	return int(min((uint(end-start)-1)/uint(step)+1, math.MaxInt))
}

// resultType returns the type that the attribute dtype names, if the node has it.
func (c *call) resultType(otherwise tenon.DType) tenon.DType {
	if c.Has("dtype") {
		otherwise = c.elementType(c.integer("dtype"))
	}
	return otherwise
}

// diagonals returns a mask for the last two axes of a result of that type and shape. The condition is an expression of column, row and k.
func (c *call) diagonals(condition string, t tenon.DType, shape []int, k int) *tensor {
	if slices.Contains(shape, 0) {
		return c.Zeros(tenon.Bool, shape...)
	}
	c.checkRoom(t, shape...)
	return c.eval(condition, c.positions(shape[len(shape)-1]), c.Unsqueeze(c.positions(shape[len(shape)-2]), 1), k)
}

func oneHot(c *call) *tensor {
	indices, depth, choices := c.as(c.x(0), tenon.Int64), firstOr(c.ints(1), 0), c.Reshape(c.x(2), 2)
	axis := c.axis(c.integer("axis"), indices.Rank()+1)
	shape := slices.Insert(indices.Shape(), axis, depth)
	if depth < 0 {
		c.fail("the depth must not be negative, but is %d", depth)
	} else if slices.Contains(shape, 0) {
		return c.Zeros(choices.Type(), shape...)
	}
	c.checkRoom(choices.Type(), shape...)
	hot := c.eval("where(i < 0, i + depth, i) == position", c.Unsqueeze(indices, axis), depth, c.along(c.positions(depth), axis, indices.Rank()+1))
	return c.Where(hot, c.Slice(choices, 0, 1, 2), c.Slice(choices, 0, 0, 1))
}
