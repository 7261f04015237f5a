package onnx

import (
	"math"
	"math/rand/v2"

	"github.com/tenon/tenon"
)

func init() {
	defineValue("Constant", constant)
	define("ConstantOfShape", func(c *call) *tensor {
		fill := scalar[float32](0)
		if a := c.Array("value"); a.Type != 0 {
			fill = c.reshaped(onHost(a))
		}
		return c.Broadcast(c.tensor(fill), c.ints(0)...)
	}, 0)
	markSizedBy("ConstantOfShape", 0)
	defineValue("Range", numberRange, 0, 1, 2)
	markOnHost("always", "Range")
	define("EyeLike", func(c *call) *tensor {
		return c.Cast(c.eval("column - row == k", c.diagonals(c.input(0).shape, c.Int("k", 0))...), c.resultType(c.input(0).dtype))
	})
	define("Trilu", func(c *call) *tensor {
		x, text := c.x(0), "column - row >= k"
		if c.Int("upper", 1) == 0 {
			text = "column - row <= k"
		}
		return c.Where(c.eval(text, c.diagonals(x.Shape(), firstOr(c.ints(1), 0))...), x, c.Zeros(x.Type()))
	}, 1)
	define("OneHot", oneHot, 1)
	for _, name := range []string{"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike"} {
		define(name, random)
		markOpaque(name)
	}
}

func constant(c *call) *value {
	switch {
	case c.Has("value"):
		return onHost(c.Array("value"))
	case c.Has("sparse_value"):
		return onHost(c.Array("sparse_value"))
	case c.Has("value_int"):
		return scalar(c.Int("value_int", 0))
	case c.Has("value_ints"):
		return onHost(tenon.NewArray(c.Ints("value_ints")))
	case c.Has("value_float"):
		return scalar(float32(c.Float("value_float", 0)))
	case !c.Has("value_floats"):
		c.refuse("the type string")
	}
	return onHost(converted(c.Floats("value_floats"), tenon.Float32))
}

// converted returns a vector of the type t, which is no half type.
func converted[T float64 | int](numbers []T, t tenon.DType) tenon.Array {
	switch a := tenon.NewArray(numbers); t {
	case tenon.Float32:
		return tenon.NewArray(tenon.Values[float32](a))
	case tenon.Int32:
		return tenon.NewArray(tenon.Values[int32](a))
	case tenon.Int16:
		return tenon.NewArray(tenon.Values[int16](a))
	default:
		return a
	}
}

func numberRange(c *call) *value {
	t := c.input(0).dtype
	if c.input(0).len() != 1 || c.input(1).len() != 1 || c.input(2).len() != 1 || c.floats(2)[0] == 0 {
		c.fail("it takes three numbers, of which the last is not 0")
	}
	count := func(distance, step float64) int { return int(min(max(math.Ceil(distance/step), 0), maxHostElements+1)) }
	if !t.IsFloat() {
		start, end, step := c.ints(0)[0], c.ints(1)[0], c.ints(2)[0]
		return onHost(converted(table(c, count(float64(end-start), float64(step)), func(i int) int { return start + i*step }), t))
	}
	start, end, step := c.floats(0)[0], c.floats(1)[0], c.floats(2)[0]
	numbers := table(c, count(end-start, step), func(i int) float64 { return start + float64(i)*step })
	if t.Size() == 2 {
		return computed(c.Cast(tenon.FromSlice(c.Scope, numbers), t))
	}
	return onHost(converted(numbers, t))
}

// resultType follows the attribute dtype.
func (c *call) resultType(otherwise tenon.DType) tenon.DType {
	if c.Has("dtype") {
		otherwise = c.elementType(c.Int("dtype", 0))
	}
	return c.own(otherwise)
}

// diagonals returns the columns and the rows of a matrix, and k.
func (c *call) diagonals(shape []int, k int) []any {
	if len(shape) < 2 {
		c.fail("an input of the shape %v is no matrix", shape)
	}
	return []any{c.positions(shape[len(shape)-1]), c.Unsqueeze(c.positions(shape[len(shape)-2]), 1), k}
}

func oneHot(c *call) *tensor {
	indices, depth, choices := c.as(c.x(0), tenon.Int64), firstOr(c.ints(1), 0), c.Reshape(c.x(2), 2)
	axis := c.axis(c.Int("axis", -1), indices.Rank()+1)
	hot := c.eval("where(i < 0, i + depth, i) == position", c.Unsqueeze(indices, axis), depth, c.along(c.positions(depth), axis, indices.Rank()+1))
	return c.Where(hot, c.Slice(choices, 0, 1, 2), c.Slice(choices, 0, 0, 1))
}

func random(c *call) *tensor {
	c.hasRead = true // A replay would draw the same numbers.
	shape, t, seed := c.Ints("shape"), tenon.Float32, rand.Uint64()
	if c.has(0) {
		shape, t = c.input(0).shape, c.input(0).dtype
	}
	if c.Has("seed") {
		seed = math.Float64bits(c.Float("seed", 0))
	}
	state := c.RandomState(seed)
	u := c.Uniform(state, shape...)
	if c.op == "RandomUniform" || c.op == "RandomUniformLike" {
		return c.as(c.eval("low + u * width", c.Float("low", 0), u, c.Float("high", 1)-c.Float("low", 0)), c.resultType(t))
	}
	normal := c.eval("mean + scale * sqrt(-2 * log(1 - u)) * cos(2 * pi * v)", c.Float("mean", 0), c.Float("scale", 1), u, c.Uniform(state, shape...))
	return c.as(normal, c.resultType(t))
}
