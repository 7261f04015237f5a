package vector

import "math"

// An angle is n·π/2 + r, where |r| is about π/4 at most, and n is in the low bits of quadrant.
type angle struct{ r, quadrant Value }

// grid is the number whose sum with a small x rounds x to a multiple of 2^exponent.
func (b *Builder) grid(exponent int) Value {
	return b.Const(math.Ldexp(1.5, int(b.format().mantissa)+exponent))
}

// angleOf reduces x. Three parts of π/2 serve all but huge arguments.
func (b *Builder) angleOf(x Value) angle {
	if known, ok := b.angles[x]; ok {
		return known
	}
	f := b.format()
	near := angle{x, b.Do(MulAdd, x, b.Const(2/math.Pi), b.grid(0))}
	n := b.Do(Sub, near.quadrant, b.grid(0))
	for _, part := range f.halfPi {
		near.r = b.Do(MulAdd, n, b.Const(-part), near.r)
	}
	var far angle
	limit, size := b.Const(math.Ldexp(1, int(f.mantissa)-7)), b.Abs(x)
	b.detour(limit, size, func() { far = b.hugeAngle(x) })
	b.angles[x] = angle{b.If(limit, Less, size, far.r, near.r), b.If(limit, Less, size, far.quadrant, near.quadrant)}
	return b.angles[x]
}

// hugeAngle multiplies x by each digit of 2/π without rounding, and sums the
// products modulo 4, in three parts of which the first two are exact.
func (b *Builder) hugeAngle(x Value) angle {
	f := b.format()
	bits := int(f.mantissa) - 7 // The rest is room for the sum's carries.
	grids := [...]Value{b.grid(-bits), b.grid(-2*bits - 2)}
	sums := [...]Value{b.Const(0), b.Const(0), b.Const(0)}
	for _, digit := range f.twoOverPi {
		product, lost := b.exactProduct(x, b.Const(digit))
		for _, term := range []Value{product, lost} {
			term = b.Do(MulAdd, b.Round(b.Do(Mul, term, b.Const(0.25))), b.Const(-4), term)
			for i, grid := range grids {
				part := b.Do(Sub, b.Do(Add, term, grid), grid)
				sums[i], term = b.Do(Add, sums[i], part), b.Do(Sub, term, part)
			}
			sums[2] = b.Do(Add, sums[2], term)
		}
		x = b.Do(Mul, x, b.Const(math.Ldexp(1, -int(f.mantissa)-1)))
	}
	quadrant := b.Do(Add, sums[0], b.grid(0))
	turn := b.Do(Sub, sums[0], b.Do(Sub, quadrant, b.grid(0)))
	turn = b.Do(Add, b.Do(Add, turn, sums[1]), sums[2])
	return angle{b.Do(MulAdd, turn, b.Const(f.halfPi[0]), b.Do(Mul, turn, b.Const(f.halfPi[1]))), quadrant}
}

// sine is the sine of an angle.
func (b *Builder) sine(a angle) Value {
	f, square := b.format(), b.Do(Mul, a.r, a.r)
	sin := b.Do(MulAdd, b.Do(Mul, b.polynomial(square, f.sin), square), a.r, a.r)
	cos := b.Do(MulAdd, b.polynomial(square, f.cos), square, b.Const(1))
	odd := b.Do(And, b.Emit(ShiftLeft, f.mantissa, a.quadrant), b.Bits(1<<f.mantissa))
	sign := b.Do(And, b.Emit(ShiftLeft, uint64(8*b.Lane.Size()-2), a.quadrant), b.Bits(b.signBit()))
	return b.Do(Xor, b.If(odd, Equal, b.Const(0), sin, cos), sign)
}

// Sin is the sine.
func (b *Builder) Sin(x Value) Value { return b.If(x, Equal, b.Const(0), x, b.sine(b.angleOf(x))) }

// Cos is the cosine.
func (b *Builder) Cos(x Value) Value {
	a := b.angleOf(x)
	return b.sine(angle{a.r, b.Do(AddBits, a.quadrant, b.Bits(1))})
}

// Tan is the tangent.
func (b *Builder) Tan(x Value) Value { return b.Do(Div, b.Sin(x), b.Cos(x)) }

// slopeAngle is atan(rise / run), for arguments that are not negative.
func (b *Builder) slopeAngle(rise, run Value) Value {
	f := b.format()
	t := b.Do(Div, b.If(run, Less, rise, run, rise), b.If(run, Less, rise, rise, run))
	square := b.Do(Mul, t, t)
	flat := b.Do(MulAdd, b.Do(Mul, b.polynomial(square, f.atan), square), t, t)
	return b.If(run, Less, rise, b.Do(Add, b.Do(Sub, b.Const(f.halfPi[1]), flat), b.Const(f.halfPi[0])), flat)
}

// Atan is the inverse of Tan.
func (b *Builder) Atan(x Value) Value { return b.withSignOf(x, b.slopeAngle(b.Abs(x), b.Const(1))) }

// otherSide is √(1 − x²).
func (b *Builder) otherSide(x Value) Value { return b.Do(Sqrt, b.Do(MulAdd, b.Neg(x), x, b.Const(1))) }

// Asin is the inverse of Sin.
func (b *Builder) Asin(x Value) Value { return b.withSignOf(x, b.slopeAngle(b.Abs(x), b.otherSide(x))) }

// Acos is the inverse of Cos.
func (b *Builder) Acos(x Value) Value {
	acute := b.slopeAngle(b.otherSide(x), b.Abs(x))
	return b.If(x, Less, b.Const(0), b.Do(Sub, b.Const(math.Pi), acute), acute)
}
