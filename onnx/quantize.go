package onnx

import (
	"fmt"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// Dequantized values stay integers for the readers that have integer kernels.
type dequantized struct {
	codes, scale, zero *value // zero may be nil
	axis, block        int
}

func init() {
	defineValue("DequantizeLinear", func(c *call) *value { return c.dequantize(c.input(0), c.input(1), c.optional(2), c.Int("axis", 1)) })
	defineValue("QuantizeLinear", func(c *call) *value { return c.quantize(c.input(0), c.input(1), c.optional(2)) })
	defineAll("DynamicQuantizeLinear", dynamicQuantize)
	for _, name := range []string{"QuantizeLinear", "DequantizeLinear"} {
		operators[microsoft+name] = operator{compute: func(c *call) []*value { return operators[name].compute(c) }}
	}
	for _, name := range []string{"Add", "Mul"} {
		defineValue(microsoft+"QLinear"+name, func(c *call) *value { return c.quantizeBy(6, c.delegate(name, c.operand(0), c.operand(3))) })
	}
	for _, name := range []string{"Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool"} {
		defineValue(microsoft+"QLinear"+name, func(c *call) *value {
			if c.flag("channels_last") {
				c.refuse("channels_last")
			}
			return c.quantizeBy(3, c.delegate(name, c.operand(0)))
		})
	}
	defineValue(microsoft+"QLinearWhere", func(c *call) *value { return c.quantizeBy(7, c.where(c.input(0), c.operand(1), c.operand(4))) })
	defineValue(microsoft+"QLinearConcat", func(c *call) *value {
		return c.quantizeBy(0, c.delegate("Concat", table(c, len(c.in)/3, func(i int) *value { return c.operand(2 + 3*i) })...))
	})
}

// microsoft is the domain of the operators that ONNX Runtime's quantiser adds.
const microsoft = "com.microsoft."

// operand dequantizes an input by the two after it.
func (c *call) operand(i int) *value { return c.operandAlong(i, 1) }

func (c *call) operandAlong(i, axis int) *value {
	return c.dequantize(c.input(i), c.input(i+1), c.optional(i+2), axis)
}

// quantizeBy takes the scale and the zero point from two inputs.
func (c *call) quantizeBy(i int, x *value) *value { return c.quantize(x, c.input(i), c.optional(i+1)) }

func (c *call) dequantize(codes, scale, zero *value, axis int) *value {
	if _, blocked := pendingAs[*blocks](codes); !blocked {
		codes = c.settled(codes)
	}
	d, t := &dequantized{codes, c.settled(scale), c.settled(zero), 0, c.Int("block_size", 0)}, scale.dtype
	if scale.len() != 1 {
		d.axis = c.axis(axis, len(codes.shape))
	}
	if code := c.Int("output_dtype", 0); code != 0 {
		t = c.elementType(code)
	}
	return &value{dtype: t, shape: codes.shape, pending: d}
}

func (d *dequantized) operands() []*value { return []*value{d.codes, d.scale, d.zero} }

func (d *dequantized) label() string { return "DequantizeLinear" }

func (d *dequantized) fixed() bool {
	return d.codes.constant && d.scale.constant && (d.zero == nil || d.zero.constant)
}

// spread shapes a scale or a zero point to broadcast over a shape.
func (c *call) spread(v *value, shape []int, axis, block int) *value {
	switch {
	case v == nil:
		return &value{dtype: tenon.Uint8, array: scalar[uint8](0).array, constant: true}
	case v.len() == 1:
		return c.reshaped(v)
	case block > 0:
		return computed(c.pick(c.tensor(v), axis, table(c, shape[axis], func(i int) int { return i / block })))
	}
	return c.reshaped(v, alongShape(v.len(), axis, len(shape))...)
}

func (d *dequantized) formula(c *call, v *value) *value {
	y := c.formula(v.dtype, "($1 - $2) * $3", d.codes, c.spread(d.zero, v.shape, d.axis, d.block), c.spread(d.scale, v.shape, d.axis, d.block))
	y.pending.(*formula).name = d.label()
	return y
}

func (d *dequantized) compute(c *call, v *value) *tensor {
	if !d.fixed() {
		f := d.formula(c, v)
		return f.pending.compute(c, f)
	}
	return c.derive(d.codes, fmt.Sprintf("dequantized %p %p %d %d %v", d.scale, d.zero, d.axis, d.block, v.dtype), func(s *tenon.Scope, _ *tensor) *tensor {
		inner := &call{Scope: s, run: &run{Model: c.Model, ctx: c.ctx}, node: c.node, hosted: c.hosted}
		return inner.tensor(d.formula(inner, v))
	})
}

func codeRange(t tenon.DType) (low, high float64) {
	high = math.Ldexp(1, 8*t.Size())
	if slices.Contains([]tenon.DType{tenon.Int8, tenon.Int16, tenon.Int32}, t) {
		return -high / 2, high/2 - 1
	}
	return 0, high - 1
}

func (c *call) quantize(x, scale, zero *value) *value {
	t, axis := tenon.Uint8, 0
	if code := c.Int("output_dtype", 0); zero != nil {
		t = zero.dtype
	} else if code != 0 {
		t = c.elementType(code)
	}
	if p, ok := pendingAs[*integerConv](x); ok {
		if result, ok := quantization(t, scale, zero); ok && len(result.Scales) == 1 {
			return p.requantized(c, x, t, result)
		}
	}
	if scale.len() != 1 {
		axis = c.axis(c.Int("axis", 1), len(x.shape))
	}
	low, high := codeRange(t)
	text, block := fmt.Sprintf("%v(clamp(round($1 / $2) + $3, %s, %s))", t, literal(low), literal(high)), c.Int("block_size", 0)
	if x.dtype == tenon.Float16 {
		text = fmt.Sprintf("%v(clamp(round(float16($1 / $2)) + $3, %s, %s))", t, literal(low), literal(high))
	}
	return c.formula(t, text, x, c.spread(scale, x.shape, axis, block), c.spread(zero, x.shape, axis, block))
}

func dynamicQuantize(c *call) []*value {
	x := c.x(0)
	both := c.kernel("least = min(low, 0); step = (max(high, 0) - least) / 255; scale = where(step == 0, 1, step); "+
		"scale, uint8(clamp(round(-least / scale), 0, 255))", 0).ApplyAll(c.Scope, c.Min(x), c.Max(x))
	scale, zero := computed(both[0]), computed(both[1])
	return []*value{c.quantize(computed(x), scale, zero), scale, zero}
}
