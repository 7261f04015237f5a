package lower

import (
	"errors"
	"slices"

	"github.com/tenon/tenon"
)

type integer interface{ int64 | uint64 }

// An integerFunction combines two elements. It reports false for a division by zero.
type integerFunction[T integer] func(a, b T) (T, bool)

func init() {
	for name, f := range map[string]func(a, b uint64) uint64{
		"BitwiseAnd": func(a, b uint64) uint64 { return a & b },
		"BitwiseOr":  func(a, b uint64) uint64 { return a | b },
		"BitwiseXor": func(a, b uint64) uint64 { return a ^ b },
	} {
		defineValue(name, func(c *call) *value { return c.onBits(f) })
	}
	defineValue("BitShift", bitShift)
	define("BitwiseNot", func(c *call) *tensor { return c.Sub(c.Neg(c.x(0)), c.Full(c.x(0).Type(), 1)) })
	defineValue("BitCast", func(c *call) *value {
		a, t := c.read(c.input(0)), c.elementType(c.integer("to"))
		if t.Size() != a.Type.Size() || t == tenon.Bool {
			c.refuse("BitCast from %v to %v", a.Type, t)
		}
		return onHost(tenon.Array{Type: t, Shape: a.Shape, Data: a.Data})
	})
	markOnHost("always", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift", "BitCast")
}

// bitShift keeps the sign in a shift to the right. A negative count shifts every bit out, as one that is too large does.
func bitShift(c *call) *value {
	if c.choice("direction", "LEFT", "RIGHT") == "LEFT" {
		return c.onBits(func(a, b uint64) uint64 { return a << b })
	}
	return c.onIntegers(c.input(0), c.input(1), shiftedRight[int64], shiftedRight[uint64])
}

func shiftedRight[T integer](a, count T) (T, bool) { return a >> uint64(count), true }

func quotient[T integer](a, b T) (T, bool) {
	if b == 0 {
		return 0, false
	}
	return a / b, true
}

func truncatedRemainder[T integer](a, b T) (T, bool) {
	q, ok := quotient(a, b)
	return a - q*b, ok
}

func flooredRemainder(a, b int64) (int64, bool) {
	r, ok := truncatedRemainder(a, b)
	if r != 0 && r < 0 != (b < 0) {
		r += b
	}
	return r, ok
}

func integerPower[T integer](a, b T) (T, bool) {
	if b < 0 { // Only 1 and −1 have a whole inverse.
		inverse, ok := quotient(1, a)
		result, _ := integerPower(inverse, 2+b&1)
		return result, ok
	}
	result := T(1)
	for ; b > 0; a, b = a*a, b>>1 {
		if b&1 != 0 {
			result *= a
		}
	}
	return result, true
}

// onIntegers applies a function to each pair of elements, on the host. The result has a's type.
func (c *call) onIntegers(a, b *value, signed integerFunction[int64], unsigned integerFunction[uint64]) *value {
	if a.dtype == tenon.Uint64 {
		return mapIntegers(c, tenon.Uint64, a, b, unsigned)
	}
	return mapIntegers(c, tenon.Int64, a, b, signed)
}

func (c *call) onBits(f func(a, b uint64) uint64) *value {
	return mapIntegers(c, tenon.Uint64, c.input(0), c.input(1), func(a, b uint64) (uint64, bool) { return f(a, b), true })
}

func mapIntegers[T integer](c *call, wide tenon.DType, a, b *value, f integerFunction[T]) *value {
	shape := c.broadcast(a.shape, b.shape)
	spread := func(v *value) *tensor { return c.Broadcast(c.as(c.tensor(v), wide), shape...) }
	return computed(c.as(c.fillOnHost(wide, shape, func(in []tenon.Buffer, out tenon.Buffer) error {
		a, b, y := tenon.Elements[T](in[0]), tenon.Elements[T](in[1]), tenon.Elements[T](out)
		for i := range y {
			var ok bool
			if y[i], ok = f(a[i], b[i]); !ok {
				return errors.New("an integer was divided by zero")
			}
		}
		return nil
	}, spread(a), spread(b)), a.dtype))
}

// wideIntegerProduct is a matrix product of integers that have the result's type. It leaves an axis of 1 where an operand is a vector.
func (c *call) wideIntegerProduct(a, b *tensor) *tensor {
	if a.Rank() == 1 {
		a = c.Unsqueeze(a, 0)
	}
	if b.Rank() == 1 {
		b = c.Unsqueeze(b, 1)
	}
	return c.Einsum("...ij,...jk->...ik", a, b)
}

// dividesOnDevice reports whether a is on the device, and the host knows that b has no zero.
// Any other division is a loop on the host, which can report a zero.
func (c *call) dividesOnDevice(a, b *value) bool {
	return a.array == nil && b.array != nil && !slices.Contains(tenon.Values[bool](*b.array), false)
}

// truncatedDivision returns a / b, rounded towards 0, and the remainder, as 64-bit integers. b must have no zero.
func (c *call) truncatedDivision(a, b *value) (quotient, remainder *tensor) {
	wide := tenon.Int64
	if a.dtype == tenon.Uint64 {
		wide = a.dtype
	}
	remainder, divisor := c.as(c.tensor(a), wide), c.as(c.tensor(b), wide)
	take := func(part *tensor) *tensor {
		remainder = c.Sub(remainder, c.Mul(part, divisor))
		return part
	}
	if a.dtype.Size() < 8 { // For these, a quotient in float64 truncates to the exact one.
		quotient = take(c.eval("int64(a / b)", remainder, divisor))
		return quotient, remainder
	}
	// Each estimate is made a little too small, so nothing overflows. After two of them, the remainder is less than twice the divisor.
	estimate := func() *tensor { return c.Cast(c.eval("float64(a / b * shrink)", remainder, divisor, 1-0x1p-50), wide) }
	quotient = take(estimate())
	quotient = c.Add(quotient, take(estimate()))
	fits := c.LessEqual(divisor, remainder)
	if wide == tenon.Int64 { // Magnitudes are compared as negative numbers, as −2⁶³ has no positive counterpart.
		fits = c.LessEqual(c.Neg(c.Abs(remainder)), c.Neg(c.Abs(divisor)))
	}
	quotient = c.Add(quotient, take(c.as(c.eval("int64(where(fits, sign(a) * sign(b), 0))", fits, remainder, divisor), wide)))
	return quotient, remainder
}

func (c *call) integerQuotient(a, b *value) *value {
	if !c.dividesOnDevice(a, b) {
		return c.onIntegers(a, b, quotient[int64], quotient[uint64])
	}
	y, _ := c.truncatedDivision(a, b)
	return computed(c.as(y, a.dtype))
}

// integerRemainder has the sign of a if truncated is set, and otherwise that of b.
func (c *call) integerRemainder(a, b *value, truncated bool) *value {
	switch onDevice := c.dividesOnDevice(a, b); {
	case !onDevice && truncated:
		return c.onIntegers(a, b, truncatedRemainder[int64], truncatedRemainder[uint64])
	case !onDevice:
		return c.onIntegers(a, b, flooredRemainder, truncatedRemainder[uint64])
	}
	_, y := c.truncatedDivision(a, b)
	if !truncated && isSigned(a.dtype) {
		divisor := c.as(c.tensor(b), y.Type())
		y = c.Where(c.eval("r * b < 0", y, divisor), c.Add(y, divisor), y)
	}
	return computed(c.as(y, a.dtype))
}
