package lower

import (
	"errors"
	"math"

	"github.com/tenon/tenon"
)

type integer interface{ int64 | uint64 }

// An integerFunction reports false for a division by zero.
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

// onIntegers gives a result of a's type.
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
	return computed(c.as(c.loop(wide, shape, func(in []tenon.Buffer, out tenon.Buffer) error {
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

func notNumber[T integer | float64](v T) bool { return math.IsNaN(float64(v)) }
