package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A reducer reduces x over one axis or more. Its result may have a wider type, and any shape with the right length.
type reducer func(c *call, x *tensor, axes []int) *tensor

func init() {
	for name, reduce := range map[string]reducer{
		"ReduceSum":       (*call).sum,
		"ReduceMean":      mean,
		"ReduceProd":      productOf,
		"ReduceMax":       func(c *call, x *tensor, axes []int) *tensor { return c.extreme(x, axes, -1, c.Max) },
		"ReduceMin":       func(c *call, x *tensor, axes []int) *tensor { return c.extreme(x, axes, 1, c.Min) },
		"ReduceL1":        func(c *call, x *tensor, axes []int) *tensor { return c.sum(c.Abs(x), axes) },
		"ReduceSumSquare": func(c *call, x *tensor, axes []int) *tensor { return c.sum(c.Mul(x, x), axes) },
		"ReduceL2": func(c *call, x *tensor, axes []int) *tensor {
			return c.root(c.sum(c.eval(summedAs(x.Type()).String()+"(x * x)", x), axes), 2)
		},
		"ReduceLogSum":    func(c *call, x *tensor, axes []int) *tensor { return c.Log(c.sum(c.as(x, summedAs(x.Type())), axes)) },
		"ReduceLogSumExp": logSumExp,
	} {
		define(name, func(c *call) *tensor { return c.reduce(reduce) })
	}
	define("ArgMax", func(c *call) *tensor { return c.argExtreme(c.ArgMax) })
	define("ArgMin", func(c *call) *tensor { return c.argExtreme(c.ArgMin) })
}

// summedAs returns the float type in which values of t are summed.
func summedAs(t tenon.DType) tenon.DType {
	if t.IsFloat() && t != tenon.Float64 {
		return tenon.Float32
	}
	return tenon.Float64
}

func reducedShape(shape, axes []int, keep bool) (result []int) {
	for axis, size := range shape {
		if !slices.Contains(axes, axis) {
			result = append(result, size)
		} else if keep {
			result = append(result, 1)
		}
	}
	return result
}

func (c *call) keepsAxes() bool { return c.flag("keepdims") }

func (c *call) reduce(f reducer) *tensor {
	x, axes := c.x(0), c.list("axes", 1)
	if len(axes) > 0 || !c.flag("noop_with_empty_axes") {
		axes = c.axesOrAll(axes, x.Rank())
	}
	shape := reducedShape(x.Shape(), axes, c.keepsAxes())
	if len(axes) == 0 { // Each element is then reduced alone. ReduceSumSquare, for example, still squares it.
		x, axes = c.Reshape(x, x.Len(), 1), []int{1}
	}
	return c.Reshape(c.as(f(c, x, axes), x.Type()), shape...)
}

func (c *call) sum(x *tensor, axes []int) *tensor { return c.Sum(x, axes...) }

func reducedCount(x *tensor, axes []int) int {
	count := 1
	for _, axis := range axes {
		count *= x.Dim(axis)
	}
	return count
}

func mean(c *call, x *tensor, axes []int) *tensor {
	if x.Type().IsFloat() {
		return c.Mean(x, axes...)
	}
	return c.tensor(c.divide(computed(c.sum(x, axes)), scalar(max(reducedCount(x, axes), 1))))
}

// extreme applies f, a maximum or a minimum. Over no elements, it gives the type's least value if sign is −1, and its greatest if 1.
func (c *call) extreme(x *tensor, axes []int, sign int, f func(x *tensor, axes ...int) *tensor) *tensor {
	if reducedCount(x, axes) > 0 {
		return f(x, axes...)
	}
	t, shape := x.Type(), reducedShape(x.Shape(), axes, false)
	if t.IsFloat() {
		return c.Full(t, math.Inf(sign), shape...)
	}
	var end uint64
	if isSigned(t) {
		end = 1 << (8*t.Size() - 1)
	}
	if sign > 0 {
		end--
	}
	return c.Broadcast(c.tensor(scalar(end)), shape...)
}

func logSumExp(c *call, x *tensor, axes []int) *tensor {
	x = c.as(x, summedAs(x.Type()))
	shape := reducedShape(x.Shape(), axes, true)
	peak := c.eval("where(isinf(x), 0, x)", c.Reshape(c.extreme(x, axes, -1, c.Max), shape...))
	return c.eval("log(sum) + peak", c.Reshape(c.sum(c.eval("exp(x - peak)", x, peak), axes), shape...), peak)
}

// widened casts a half type to float32, and leaves any other as it is.
func (c *call) widened(x *tensor) *tensor {
	if x.Type().IsFloat() {
		return c.as(x, summedAs(x.Type()))
	}
	return x
}

// productOf takes the last of the running products along each axis.
func productOf(c *call, x *tensor, axes []int) *tensor {
	if x.Len() == 0 {
		return c.Full(x.Type(), 1, reducedShape(x.Shape(), axes, false)...)
	}
	x = c.widened(x)
	for _, axis := range axes {
		x = c.Slice(c.CumProd(x, axis), axis, x.Dim(axis)-1, x.Dim(axis))
	}
	return c.Clone(x) // A view would keep all the running products in memory.
}

func (c *call) argExtreme(f func(x *tensor, axis int) *tensor) *tensor {
	x := c.x(0)
	axis := c.axis(c.integer("axis"), x.Rank())
	shape := reducedShape(x.Shape(), []int{axis}, c.keepsAxes())
	if slices.Contains(shape, 0) {
		return c.Zeros(tenon.Int64, shape...)
	} else if c.flag("select_last_index") {
		return c.Reshape(c.AddScalar(c.Neg(f(c.Flip(x, axis), axis)), float64(x.Dim(axis)-1)), shape...)
	}
	return c.Reshape(f(x, axis), shape...)
}
