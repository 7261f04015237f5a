package lower

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// This file runs the nodes that the pass for half precision adds. A float32 value that is held in a half type is called narrowed.

var halfOperators = map[string]operator{
	ir.ToHalf:    {compute: func(c *call) []*value { return []*value{c.narrow(c.input(0))} }},
	ir.ToFloat32: {compute: func(c *call) []*value { return []*value{c.widen(c.input(0))} }},
	// The check must run on the device, even for a constant.
	ir.CheckMask: {compute: func(c *call) []*value { return []*value{c.checkMask(c.input(0))} }, opaque: true},
}

// isNarrowed reports whether a value of the type t stands for one of float32.
func (c *call) isNarrowed(t tenon.DType) bool { return c.Half != 0 && t == c.Half }

func (c *call) narrow(x *value) *value {
	if x.dtype != tenon.Float32 {
		return x
	} else if w, ok := pendingAs[*weights](x); ok && w.product.a.dtype == c.Half {
		return &value{dtype: c.Half, shape: x.shape, pending: w} // They can still become attention.
	}
	return c.formula(c.Half, "$1", x)
}

func (c *call) widen(x *value) *value {
	if !c.isNarrowed(x.dtype) {
		return x
	}
	y := c.formula(tenon.Float32, "$1", x)
	f := y.pending.(*formula)
	f.name, f.leavesHalf = ir.ToFloat32, true
	return y
}

// beforeWidening returns the narrowed value that v is a pending cast of, or else v.
func beforeWidening(v *value) *value {
	if f, ok := pendingAs[*formula](v); ok && f.name == ir.ToFloat32 {
		return f.args[0]
	}
	return v
}

// wideProduct returns v, or nil unless that widens a linear layer whose result is much larger than its input, as logits are.
// The product then stores float32 itself. It cannot overflow, so the check moves to its input.
func (c *call) wideProduct(v *value) *tensor {
	const leastGrowth = 8
	p, ok := pendingAs[*contraction](beforeWidening(v))
	if !ok || p.convolve != nil || p.a.pending != nil || p.residual != nil || !p.b.constant || p.b.pending != nil || p.bias != nil && !p.bias.constant ||
		v.len() < leastGrowth*p.a.len() || c.isTracked(p.a) || c.isTracked(p.b) {
		return nil
	}
	if c.Half == tenon.Float16 {
		c.tensor(c.widen(p.a))
	}
	return p.finish(c, tenon.OutputType(tenon.Float32))
}

// checkMask hands a mask on. If a row of it is all −∞, attention rightly gives NaN in float16. So that
// this is not taken for an overflow, the check narrows a NaN for such a row; see [fuse.Kernel.WithOverflowCheck].
func (c *call) checkMask(mask *value) *value {
	if mask = c.materialized(mask); mask.dtype == tenon.Float32 && mask.len() > 0 {
		peaks := c.tensor(mask)
		if peaks.Rank() > 0 {
			peaks = c.Max(peaks, -1)
		}
		c.tensor(c.formula(tenon.Float16, "$1 - $1", computed(peaks)))
	}
	return mask
}
