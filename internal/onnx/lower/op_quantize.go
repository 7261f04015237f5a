package lower

import (
	"fmt"
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A dequantized value is a pending DequantizeLinear. A convolution or a product that reads it can work on the integer codes instead.
type dequantized struct {
	codes, scale, zero *value // zero may be nil
	axis, block        int
}

func init() {
	defineValue("DequantizeLinear", func(c *call) *value { return c.dequantize(c.input(0), c.input(1), c.optional(2), c.integer("axis")) })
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
		if len(c.in)%3 != 2 {
			c.fail("each tensor must come with a scale and a zero point")
		}
		return c.quantizeBy(0, c.delegate("Concat", table(c, len(c.in)/3, func(i int) *value { return c.operand(2 + 3*i) })...))
	})
}

// microsoft is the domain of the operators that ONNX Runtime's quantiser adds.
const microsoft = "com.microsoft."

// operand dequantizes input i, whose scale and zero point are the next two inputs.
func (c *call) operand(i int) *value { return c.operandAlong(i, 1) }

func (c *call) operandAlong(i, axis int) *value {
	return c.dequantize(c.input(i), c.input(i+1), c.optional(i+2), axis)
}

// quantizeBy quantises x with input i as the scale, and the next input as the zero point.
func (c *call) quantizeBy(i int, x *value) *value { return c.quantize(x, c.input(i), c.optional(i+1)) }

// parameters checks a scale and a zero point, which may be nil, against the shape that they apply to.
// It returns them with their axis, which is 0 if both are single numbers.
func (c *call) parameters(shape []int, scale, zero *value, axis int) (_, _ *value, _ int) {
	if scale.len() == 1 && (zero == nil || zero.len() == 1) {
		return c.materialized(scale), c.materialized(zero), 0
	}
	axis = c.axis(axis, len(shape))
	checked := func(v *value) *value {
		switch block := c.integer("block_size"); {
		case v == nil || v.len() == 1:
		case block > 0:
			if !slices.Equal(v.shape, slices.Replace(slices.Clone(shape), axis, axis+1, ceilDiv(shape[axis], block))) {
				c.fail("a scale or zero point of the shape %v does not fit blocks of %d along axis %d of %v", v.shape, block, axis, shape)
			}
		case c.op == "QLinearMatMul" && len(v.shape) > 1 && spreads(v.shape, shape): // Each matrix of a batch has its own.
		case v.len() == shape[axis]:
			v = c.reshaped(v, v.len())
		default:
			c.fail("a scale or zero point of the shape %v does not fit axis %d of %v", v.shape, axis, shape)
		}
		return c.materialized(v)
	}
	return checked(scale), checked(zero), axis
}

func (c *call) dequantize(codes, scale, zero *value, axis int) *value {
	if _, blocked := pendingAs[*blocks](codes); !blocked && !hasLayer(codes) && !isPlainFormula(codes) {
		codes = c.materialized(codes)
	}
	d, t := &dequantized{codes: codes, block: c.integer("block_size")}, scale.dtype
	d.scale, d.zero, d.axis = c.parameters(codes.shape, scale, zero, axis)
	if code := c.integer("output_dtype"); code != 0 {
		t = c.elementType(code)
	}
	return &value{dtype: t, shape: codes.shape, pending: d}
}

// isPlainFormula reports whether v is pending elementwise work on tensors that have been computed.
func isPlainFormula(v *value) bool {
	f, ok := pendingAs[*formula](v)
	return ok && !slices.ContainsFunc(f.args, func(arg *value) bool { return arg.pending != nil && !isPlainFormula(arg) })
}

// keepsOnDevice reports whether all the node's inputs are constants that the device has.
func (c *call) keepsOnDevice() bool {
	return !slices.ContainsFunc(c.in, func(v *value) bool { return v != nil && (!v.constant || v.tensor == nil) })
}

func (d *dequantized) operands() []*value { return []*value{d.codes, d.scale, d.zero} }

func (d *dequantized) label() string { return "DequantizeLinear" }

func (d *dequantized) fixed() bool {
	return d.codes.constant && d.scale.constant && (d.zero == nil || d.zero.constant)
}

func (d *dequantized) perTensor() bool {
	return d.scale.len() == 1 && (d.zero == nil || d.zero.len() == 1)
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
	case len(v.shape) > 1:
		return v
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
		inner := &call{Scope: s, run: &run{Program: c.Program, ctx: c.ctx}, node: c.node, hosted: c.hosted}
		return inner.tensor(d.formula(inner, v))
	})
}

func isSigned(t tenon.DType) bool {
	return slices.Contains([]tenon.DType{tenon.Int8, tenon.Int16, tenon.Int32, tenon.Int64}, t)
}

// codeRange returns the least and the greatest float64 that an integer type holds.
func codeRange(t tenon.DType) (low, high float64) {
	if high = math.Ldexp(1, 8*t.Size()); isSigned(t) {
		low, high = -high/2, high/2
	}
	return low, math.Floor(math.Nextafter(high, 0))
}

// quotientText spells x / scale in the type that the attribute precision names, or else in the scale's.
func (c *call) quotientText(x, scale *value) string {
	t := scale.dtype
	if code := c.integer("precision"); code != 0 {
		t = c.elementType(code)
	}
	if !t.IsFloat() {
		t = tenon.Float64
	}
	if t == tenon.Float32 && x.dtype == t && scale.dtype == t {
		return plainQuotient
	}
	return fmt.Sprintf("%[1]v(%[1]v($1) / %[1]v($2))", t)
}

const plainQuotient = "$1 / $2"

func (c *call) quantize(x, scale, zero *value) *value {
	t, quotient := tenon.Uint8, c.quotientText(x, scale)
	if code := c.integer("output_dtype"); code != 0 {
		if t = c.elementType(code); t.IsFloat() || t == tenon.Bool || zero != nil && zero.dtype != t {
			c.fail("output_dtype is %v, but must be an integer type, and that of the zero point", t)
		}
	} else if zero != nil {
		t = zero.dtype
	}
	scale, zero, axis := c.parameters(x.shape, scale, zero, c.under("QuantizeLinear").integer("axis"))
	isPlain := quotient == plainQuotient && !c.Has(ir.CodeBits)
	if j, ok := pendingAs[*joined](x); ok && scale.len() == 1 && (zero == nil || zero.len() == 1) {
		return computed((&joined{table(c, len(j.parts), func(i int) *value { return c.quantize(j.parts[i], scale, zero) }), j.axis}).compute(c, nil))
	} else if d, ok := activationCodes(x); ok && isPlain && c.givesBackCodes(d, t, scale, zero) {
		return d.codes
	} else if divided := c.divideLayer(x, scale); divided != nil && isPlain {
		x, quotient = divided, "$1"
	} else if p, ok := pendingAs[*integerConv](x); ok && isPlain {
		if result, ok := quantization(t, scale, zero); ok && len(result.Scales) == 1 && len(result.Zeros) <= 1 {
			return p.requantized(c, x, t, result)
		}
	}
	low, high := c.resultRange(t)
	text, block := fmt.Sprintf("%v(clamp(round(%s) + $3, %s, %s))", t, quotient, literal(low), literal(high)), c.integer("block_size")
	if at, known := c.literal(zero); t.Size() == 1 && (known || zero == nil) { // A number that has been clamped takes less work to round.
		text = fmt.Sprintf("%v(round(clamp(%s, %s, %s)) + $3)", t, quotient, literal(low-at), literal(high-at))
	} else if t.Size() == 1 {
		text = fmt.Sprintf("%v(clamp(round(clamp(%s, -512, 512)) + $3, %s, %s))", t, quotient, literal(low), literal(high))
	}
	return c.formula(t, text, x, c.spread(scale, x.shape, axis, block), c.spread(zero, x.shape, axis, block))
}

func dynamicQuantize(c *call) []*value {
	codes, scale := c.DynamicQuantize(c.x(0))
	return allComputed(codes.Data, scale, codes.Zero)
}
