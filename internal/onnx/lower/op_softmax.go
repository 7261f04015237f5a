package lower

import (
	"github.com/tenon/tenon/internal/onnx/ir"
)

func init() {
	define("LogSoftmax", func(c *call) *tensor { return c.overClasses(c.LogSoftmax) })
	for _, name := range []string{"Softmax", ir.GuardedSoftmax} {
		defineValue(name, softmax)
	}
	define("Hardmax", func(c *call) *tensor {
		return c.overClasses(func(x *tensor, axis int) *tensor {
			return c.Cast(c.Equal(c.Unsqueeze(c.ArgMax(x, axis), axis), c.along(c.positions(x.Dim(axis)), axis, x.Rank())), x.Type())
		})
	})
}

// overClasses joins the axes from the stated one on, before opset 13.
func (c *call) overClasses(f func(x *tensor, axis int) *tensor) *tensor {
	x, axis := c.x(0), c.tailAxis()
	if shape := x.Shape(); x.Len() == 0 {
		return x
	} else if c.opset < 13 {
		return c.Reshape(f(c.Reshape(x, append(x.Shape()[:axis], product(shape[axis:]))...), axis), shape...)
	}
	return f(x, axis)
}

func softmax(c *call) *value {
	x, guarded := c.input(0), c.op == ir.GuardedSoftmax
	if w := c.pendingWeights(x, guarded); w != nil {
		return &value{dtype: x.dtype, shape: x.shape, pending: w}
	}
	return computed(c.overClasses(func(x *tensor, axis int) *tensor { return c.softmaxOf(x, axis, guarded) }))
}

// softmaxOf is Softmax. If it is guarded, a row that would be NaN is zeros, and so is its gradient.
func (c *call) softmaxOf(x *tensor, axis int, guarded bool) *tensor {
	if !guarded {
		return c.Softmax(x, axis)
	} else if !c.Tracks(x) {
		return c.eval("where(isnan(x), 0, x)", c.Softmax(x, axis))
	}
	finite := c.eval("abs(peak) < inf", c.Unsqueeze(c.Max(c.Detach(x), axis), axis))
	return c.eval("where(finite, y, 0)", finite, c.Softmax(c.eval("where(finite, x, 0)", finite, x), axis))
}
