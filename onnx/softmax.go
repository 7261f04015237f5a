package onnx

// guardedSoftmax is what a rewrite makes of a Softmax whose NaNs are then replaced by zeros.
const guardedSoftmax = "Softmax+IsNaN+Where"

func init() {
	for _, name := range []string{"Softmax", guardedSoftmax} {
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
	x, guarded := c.input(0), c.op == guardedSoftmax
	if w := pendingWeights(x, guarded); w != nil && c.tailAxis() == len(x.shape)-1 {
		return &value{dtype: x.dtype, shape: x.shape, pending: w}
	}
	return computed(c.guardIf(guarded, c.overClasses(c.Softmax)))
}

func (c *call) guardIf(guarded bool, x *tensor) *tensor {
	if guarded {
		return c.eval("where(isnan(x), 0, x)", x)
	}
	return x
}
