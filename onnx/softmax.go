package onnx

import (
	"slices"

	"github.com/tenon/tenon"
)

// Weights are a softmax over the last axis of a product, which waits to become attention.
type weights struct {
	scores  *value
	guarded bool // a row with nothing to see gives zeros
}

// guardedSoftmax is what a rewrite makes of a Softmax whose NaNs are then replaced by zeros.
const guardedSoftmax = "Softmax+IsNaN+Where"

func init() {
	for _, name := range []string{"Softmax", guardedSoftmax} {
		defineValue(name, softmax)
	}
	define("LogSoftmax", func(c *call) *tensor { return c.overClasses(c.LogSoftmax) })
	define("Hardmax", func(c *call) *tensor {
		return c.overClasses(func(x *tensor, axis int) *tensor {
			return c.Cast(c.Equal(c.Unsqueeze(c.ArgMax(x, axis), axis), c.along(c.positions(x.Dim(axis)), axis, x.Rank())), x.Type())
		})
	})
}

func (c *call) classAxis() int {
	if c.opset < 13 {
		return c.axis(c.Int("axis", 1), len(c.input(0).shape))
	}
	return c.tailAxis()
}

// overClasses joins the axes from the stated one on, before opset 13.
func (c *call) overClasses(f func(x *tensor, axis int) *tensor) *tensor {
	x, axis := c.x(0), c.classAxis()
	if shape := x.Shape(); c.opset < 13 {
		return c.Reshape(f(c.Reshape(x, append(x.Shape()[:axis], product(shape[axis:]))...), axis), shape...)
	}
	return f(x, axis)
}

func softmax(c *call) *value {
	x, guarded := c.input(0), c.op == guardedSoftmax
	p, ok := pendingAs[*contraction](x)
	if rank := len(x.shape); ok && p.convolve == nil && (rank == 3 || rank == 4) && c.classAxis() == rank-1 && (p.bias == nil || p.residual == nil) {
		return &value{dtype: x.dtype, shape: x.shape, pending: &weights{x, guarded}}
	}
	return computed(c.guardIf(guarded, c.overClasses(c.Softmax)))
}

func (c *call) guardIf(guarded bool, x *tensor) *tensor {
	if guarded {
		return c.eval("where(isnan(x), 0, x)", x)
	}
	return x
}

func (w *weights) operands() []*value { return []*value{w.scores} }

func (w *weights) label() string { return w.scores.pending.label() + "+Softmax" }

func (w *weights) compute(c *call, _ *value) *tensor {
	return c.guardIf(w.guarded, c.Softmax(c.tensor(w.scores), -1))
}

// attend returns a·values, or nil unless that is attention.
func (c *call) attend(a, values *value) (y *value) {
	w, ok := pendingAs[*weights](a)
	if !ok {
		return nil
	}
	p, _ := pendingAs[*contraction](w.scores)
	batch := a.shape[:len(a.shape)-2]
	for _, operand := range []*value{p.a, p.b, values} {
		if len(operand.shape) != len(a.shape) || !slices.Equal(operand.shape[:len(batch)], batch) || operand.len() == 0 {
			return nil
		}
	}
	headed := func(x *tensor) *tensor {
		if x.Rank() == 3 {
			return c.Unsqueeze(x, 0)
		}
		return x
	}
	v := headed(c.tensor(values))
	c.timed(w.label()+"+MatMul", func() {
		options := []tenon.Option{tenon.Alpha(p.alpha)}
		for _, mask := range []*value{p.bias, p.residual} {
			if mask != nil {
				options = append(options, tenon.Mask(c.tensor(mask)))
			}
		}
		result := c.Attention(headed(c.tensor(p.a)), c.Transpose(headed(c.tensor(p.b)), 2, 3), v, options...)
		y = computed(c.Reshape(result, c.productShape(a.shape, values.shape)...))
	})
	return y
}
