package vector

import "math"

// Floor is the greatest whole number that is not above x.
func (b *Builder) Floor(x Value) Value {
	whole := b.Do(Trunc, x)
	return b.Do(Sub, whole, b.Compare(x, Less, whole))
}

// Round is the nearest whole number, and the even one at a tie.
func (b *Builder) Round(x Value) Value {
	if b.span(x).within(-small, small) {
		whole := b.roundSmall(x, 0)
		y, s := b.withSignOf(x, whole), b.span(whole)
		s.plainZero = false
		b.spans[y], b.rounded[y] = s, x
		return y
	}
	unit, size := b.Const(math.Ldexp(1, int(b.format().mantissa))), b.Abs(x)
	return b.withSignOf(x, b.If(size, Less, unit, b.Do(Sub, b.Do(Add, size, unit), unit), size))
}

// Fmod is the exact remainder of x / y, with the sign of x.
func (b *Builder) Fmod(x, y Value) Value {
	f := b.format()
	step, size, divisor := int(f.mantissa)-1, b.Abs(x), b.Abs(y)
	limit, reduced := b.Do(Mul, divisor, b.Const(math.Ldexp(1, step))), size
	// A long quotient is taken off a piece at a time, from the longest that the type allows.
	b.detour(limit, size, func() {
		for shift := (2*int(f.bias) + int(f.mantissa)) / step * step; shift > 0; shift -= step {
			multiple := divisor
			for left := shift; left > 0; left -= int(f.bias) {
				multiple = b.Do(Mul, multiple, b.Const(math.Ldexp(1, min(left, int(f.bias)))))
			}
			reduced = b.shortRemainder(reduced, multiple)
		}
	})
	return b.withSignOf(x, b.shortRemainder(b.If(limit, Less, size, reduced, size), divisor))
}

// shortRemainder is Fmod for arguments without a sign, whose quotient fits the mantissa.
func (b *Builder) shortRemainder(x, y Value) Value {
	rest := b.Do(MulAdd, b.Neg(b.Do(Trunc, b.Do(Div, x, y))), y, x)
	return b.If(x, Less, y, x, b.If(rest, Less, b.Const(0), b.Do(Add, rest, y), rest))
}

// A Narrow is a float type that is no wider than the lanes.
type Narrow struct{ Mantissa, Bias int }

// RoundTo is the nearest number of a narrow type.
func (b *Builder) RoundTo(x Value, t Narrow) Value {
	dropped, size := b.format().mantissa-uint64(t.Mantissa), b.Abs(x)
	if dropped == 0 {
		return x
	}
	odd := b.Do(And, b.Emit(ShiftRight, dropped, size), b.Bits(1))
	carried := b.Do(AddBits, b.Do(AddBits, size, b.Bits(1<<(dropped-1)-1)), odd)
	normal := b.Emit(ShiftLeft, dropped, b.Emit(ShiftRight, dropped, carried))
	largest := b.Const(math.Ldexp(2-math.Ldexp(1, -t.Mantissa), t.Bias))
	normal = b.If(normal, LessEqual, largest, normal, b.Const(math.Inf(1)))

	grid := b.grid(1 - t.Bias - t.Mantissa)
	denormal := b.Do(Sub, b.Do(Add, size, grid), grid)
	return b.withSignOf(x, b.If(b.Const(math.Ldexp(1, 1-t.Bias)), LessEqual, size, normal, denormal))
}

// Wrap converts x to an integer of so many bits, as a store would, and back. The
// lanes must be able to hold the result.
func (b *Builder) Wrap(x Value, bits int, signed bool) Value {
	zero, span := b.Const(0), math.Ldexp(1, bits)
	switch {
	case !b.Lane.IsFloat() && signed:
		sign := b.Bits(1 << (bits - 1))
		return b.Do(Sub, b.Do(Xor, b.Wrap(x, bits, false), sign), sign)
	case !b.Lane.IsFloat():
		return b.Do(And, x, b.Bits(1<<bits-1))
	case bits == 64:
		return b.If(x, Equal, x, b.Do(Add, b.Do(Trunc, b.clamp(x, -0x1p63, 0x1p63)), zero), zero)
	case b.span(x).whole && (signed && b.span(x).within(-span/2, span/2-1) || !signed && b.span(x).within(0, span-1)):
		return b.wrapWithin(x)
	}
	whole := b.If(b.Abs(x), Less, b.Const(0x1p63), b.Do(Trunc, x), b.If(zero, Less, x, b.Const(-1), zero))
	low := b.Do(MulAdd, b.Floor(b.Do(Mul, whole, b.Const(1/span))), b.Const(-span), whole)
	if !signed {
		return low
	}
	return b.If(low, Less, b.Const(span/2), low, b.Do(Sub, low, b.Const(span)))
}
