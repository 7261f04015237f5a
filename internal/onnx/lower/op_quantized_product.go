package lower

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineValue("MatMulInteger", func(c *call) *value {
		a, b, aZero, bZero := c.input(0), c.input(1), c.optional(2), c.optional(3)
		c.checkZeroPoint(bZero, b.shape, -1)
		if y := c.newIntegerLayer(a, aZero, b, bZero, c.productShape(a.shape, b.shape), nil); y != nil {
			return y
		}
		return computed(c.integerProduct(a, b, aZero, bZero))
	})
	defineValue("QLinearMatMul", func(c *call) *value {
		scale := func(i int) *value { return c.cast(c.input(i), tenon.Float32) } // In a half type, the sums would lose digits.
		a, b := c.dequantize(c.input(0), scale(1), c.optional(2), -2), c.dequantize(c.input(3), scale(4), c.optional(5), -1)
		return c.quantize(c.matMul(a, b), scale(6), c.optional(7))
	})
	defineValue(microsoft+"QGemm", func(c *call) *value {
		y := c.matMul(c.transposedIf("transA", c.operand(0)), c.transposedIf("transB", c.operandAlong(3, 1-c.integer("transB"))))
		if c.has(6) {
			y = c.add(y, computed(c.eval("float32(bias * a * b)", c.x(6), c.x(1), c.x(4))))
		}
		if y = c.formula(y.dtype, "$1 * "+literal(c.float("alpha")), y); c.has(7) {
			return c.quantizeBy(7, y)
		}
		return y
	})
}

// quantizedMatMul returns a·b, or nil unless both are dequantised bytes whose scales can be applied after the sums.
func (c *call) quantizedMatMul(a, b *value) *value {
	left, ok := pendingAs[*dequantized](a)
	right, both := pendingAs[*dequantized](b)
	switch {
	case ok != both:
		c.explain("%s runs in floats, as only one of its operands comes straight from DequantizeLinear", c.op)
		return nil
	case !ok:
		return nil
	case left.codes.dtype.Size() != 1 || right.codes.dtype.Size() != 1 || len(a.shape) < 2 || len(b.shape) < 2:
		c.explain("%s runs in floats, as its operands are not matrices of bytes", c.op)
		return nil
	case left.block+right.block > 0 || !left.perTensor() || !right.perTensor() && (right.axis != len(b.shape)-1 || len(right.scale.shape) > 1):
		c.explain("%s runs in floats, as its scales are not one for the first operand, and one for the second or each of its columns", c.op)
		return nil
	}
	if y := c.dequantizedLayer(left, right, nil, c.productShape(a.shape, b.shape), nil, a.dtype); y != nil {
		return y
	}
	sums := computed(c.Cast(c.integerProduct(left.codes, right.codes, left.zero, right.zero), tenon.Float32))
	return c.formula(a.dtype, "$1 * ($2 * $3)", sums, c.reshaped(left.scale), c.spread(right.scale, b.shape, right.axis, 0))
}

// checkZeroPoint checks that an operand has one zero point, or one for each of its rows (at the axis −2) or columns (−1).
func (c *call) checkZeroPoint(zero *value, shape []int, axis int) {
	if zero == nil || zero.len() == 1 {
		return
	}
	inner := -3 - axis // the axis that the product sums over
	if len(shape) < 2 || len(zero.shape) == 1 && zero.len() != shape[len(shape)+axis] ||
		len(zero.shape) > 1 && (!spreads(zero.shape, shape) || zero.shape[len(zero.shape)+inner] != 1) {
		c.fail("a zero point of the shape %v does not fit an operand of %v", zero.shape, shape)
	}
}

// integerProduct is (a − aZero)·(b − bZero), exactly. Each zero point may be nil.
func (c *call) integerProduct(a, b, aZero, bZero *value) *tensor {
	shape, x, w, shift := c.productShape(a.shape, b.shape), c.tensor(a), c.tensor(b), 0
	c.checkZeroPoint(aZero, a.shape, -2)
	c.checkZeroPoint(bZero, b.shape, -1)
	if slices.Contains(shape, 0) || a.len() == 0 {
		return c.Zeros(tenon.Int32, shape...)
	}
	if b.dtype == tenon.Uint8 { // The kernels take signed weights.
		w, shift = c.derive(b, "signed", func(s *tenon.Scope, w *tensor) *tensor { return c.kernel("int8(x - 128)", 0).Apply(s, w) }), 128
	}
	if x.Rank() == 1 {
		x = c.Unsqueeze(x, 0)
	}
	if w.Rank() == 1 {
		w = c.Unsqueeze(w, 1)
	}
	sums, depth := c.MatMul(x, w), x.Dim(-1)
	isZero := func(v *value, shift int) bool {
		if v == nil {
			return shift == 0
		}
		return v.constant && v.array != nil && !slices.ContainsFunc(tenon.Values[int](*v.array), func(zero int) bool { return zero != shift })
	}
	if !isZero(aZero, 0) {
		zero := c.tensor(aZero)
		if zero.Rank() == 1 {
			zero = c.Unsqueeze(zero, 1)
		}
		columns := c.derive(b, fmt.Sprint("column sums ", shift), func(s *tenon.Scope, w *tensor) *tensor {
			if w.Rank() == 1 {
				w = s.Unsqueeze(w, 1)
			}
			return s.Cast(s.Unsqueeze(s.AddScalar(s.Sum(w, -2), float64(-shift*depth)), -2), tenon.Int32)
		})
		sums = c.Sub(sums, c.Mul(c.Cast(zero, tenon.Int32), columns))
	}
	if !isZero(bZero, shift) {
		rows, zero := c.Unsqueeze(c.Sum(x, -1), -1), c.tensor(c.spread(nil, nil, 0, 0))
		if aZero != nil {
			first := c.tensor(aZero)
			if first.Rank() == 1 {
				first = c.Unsqueeze(first, 1)
			}
			rows = c.eval("int32(sum - depth * zero)", rows, depth, first)
		}
		if bZero != nil {
			zero = c.tensor(bZero)
		}
		sums = c.Sub(sums, c.Mul(c.as(rows, tenon.Int32), c.eval("int32(zero - shift)", zero, shift)))
	}
	return c.Reshape(sums, shape...)
}
