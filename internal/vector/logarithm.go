package vector

import "math"

// splitLog writes a positive x as m·2ⁿ, with m from √½ to √2.
func (b *Builder) splitLog(x Value) (m, n Value) {
	f := b.format()
	least, unit := b.Const(math.Ldexp(1, 1-int(f.bias))), math.Ldexp(1, int(f.mantissa))
	normal := b.If(x, Less, least, b.Do(Mul, x, b.Const(unit)), x)
	offset := b.If(x, Less, least, b.Const(unit+f.bias+float64(f.mantissa)), b.Const(unit+f.bias))

	// The exponent's bits are read as the mantissa of unit.
	low := b.BitsOf(math.Sqrt2 / 2)
	shifted := b.Do(AddBits, normal, b.Bits(b.BitsOf(1)-low))
	n = b.Do(Sub, b.Do(Or, b.Emit(ShiftRight, f.mantissa, shifted), b.Const(unit)), offset)
	return b.Do(AddBits, b.Do(And, shifted, b.Bits(1<<f.mantissa-1)), b.Bits(low)), n
}

// logAtEdges mends a logarithm of x that holds for positive, finite numbers.
func (b *Builder) logAtEdges(x, result Value) Value {
	zero := b.Const(0)
	result = b.If(x, Less, b.Const(math.Inf(1)), result, x)
	return b.If(zero, Less, x, result, b.If(x, Equal, zero, b.Const(math.Inf(-1)), b.Const(math.NaN())))
}

// Log is the natural logarithm.
func (b *Builder) Log(x Value) Value {
	// With d = m − 1 and s = d / (m + 1), ln m = 2 atanh s = d + s·(s²·P(s²) − d).
	m, n := b.splitLog(x)
	d := b.Do(Sub, m, b.Const(1))
	s := b.Do(Div, d, b.Do(Add, m, b.Const(1)))
	square := b.Do(Mul, s, s)
	logM := b.Do(MulAdd, b.Do(MulAdd, b.polynomial(square, b.format().log), square, b.Neg(d)), s, d)
	high, rest := b.ln2()
	return b.logAtEdges(x, b.Do(MulAdd, n, b.Const(high), b.Do(MulAdd, n, b.Const(rest), logM)))
}

// Log1p is ln(1 + x). What the sum loses in rounding is added back through the derivative.
func (b *Builder) Log1p(x Value) Value {
	sum := b.Do(Add, x, b.Const(1))
	lost := b.Do(Div, b.Do(Sub, x, b.Do(Sub, sum, b.Const(1))), sum)
	return b.withSignOf(x, b.Do(Add, b.Log(sum), b.If(lost, Equal, lost, lost, b.Const(0))))
}

// logOfTwice is Log1p(near), but ln 2x where x is so large that near could overflow.
func (b *Builder) logOfTwice(x, near Value) Value {
	far := b.Const(0x1p60)
	return b.Do(Add, b.Log1p(b.If(x, Less, far, near, x)), b.If(x, Less, far, b.Const(0), b.Const(math.Ln2)))
}

// Asinh is the inverse of Sinh.
func (b *Builder) Asinh(x Value) Value {
	size, one := b.Abs(x), b.Const(1)
	share := b.Do(Div, size, b.Do(Add, b.Do(Sqrt, b.Do(MulAdd, size, size, one)), one))
	return b.withSignOf(x, b.logOfTwice(size, b.Do(MulAdd, share, size, size)))
}

// Acosh is the inverse of Cosh.
func (b *Builder) Acosh(x Value) Value {
	d := b.Do(Sub, x, b.Const(1))
	near := b.Do(Add, d, b.Do(Sqrt, b.Do(MulAdd, d, d, b.Do(Add, d, d))))
	return b.If(x, Less, b.Const(1), b.Const(math.NaN()), b.logOfTwice(x, near))
}

// Atanh is the inverse of Tanh.
func (b *Builder) Atanh(x Value) Value {
	size := b.Abs(x)
	ratio := b.Do(Div, b.Do(Add, size, size), b.Do(Sub, b.Const(1), size))
	return b.withSignOf(x, b.Do(Mul, b.Log1p(ratio), b.Const(0.5)))
}

// exactProduct returns x·y, and what that lost in rounding.
func (b *Builder) exactProduct(x, y Value) (product, lost Value) {
	product = b.Do(Mul, x, y)
	return product, b.Do(MulAdd, x, y, b.Neg(product))
}

// exactSum is exactProduct for x + y, where x is 0 or the larger.
func (b *Builder) exactSum(x, y Value) (sum, lost Value) {
	sum = b.Do(Add, x, y)
	return sum, b.Do(Add, b.Do(Sub, x, sum), y)
}

// longLog is Log as the sum of two parts, with some bits more than one holds.
func (b *Builder) longLog(x Value) (high, low Value) {
	m, n := b.splitLog(x)
	d, divisor := b.Do(Sub, m, b.Const(1)), b.Do(Add, m, b.Const(1))
	s := b.Do(Div, d, divisor)
	twice, square := b.Do(Add, s, s), b.Do(Mul, s, s)
	lostOfS := b.Do(Div, b.Do(MulAdd, b.Neg(s), d, b.Do(Sub, d, twice)), divisor)
	low = b.Do(Mul, lostOfS, b.Do(MulAdd, square, b.Const(2), b.Const(2)))

	ln2, rest := b.ln2()
	high, lost := b.exactProduct(n, b.Const(ln2))
	low = b.Do(Add, low, b.Do(MulAdd, n, b.Const(rest), lost))
	high, lost = b.exactSum(high, twice)
	low = b.Do(MulAdd, b.Do(Mul, square, s), b.polynomial(square, b.format().log), b.Do(Add, low, lost))
	high, low = b.exactSum(high, low)
	return b.logAtEdges(x, high), low
}

// Pow is xʸ, with C's answers at the edges.
func (b *Builder) Pow(x, y Value) Value {
	f, zero, one, size := b.format(), b.Const(0), b.Const(1), b.Abs(x)
	high, low := b.longLog(size)
	power, lost := b.exactProduct(high, y)
	held := b.clamp(power, f.expLowest, f.expHighest)
	r, n, _ := b.reduce(held)
	result := b.expOfParts(b.Do(Add, r, b.If(held, Equal, power, b.Do(MulAdd, low, y, lost), zero)), n)
	result = b.If(size, Equal, one, b.If(y, Equal, y, one, x), result)

	// A negative x needs a whole y, unless it is infinite, and an odd y keeps its sign.
	half := b.Do(Mul, y, b.Const(0.5))
	signed := b.If(b.Do(Trunc, half), Equal, half, result, b.Do(Or, result, b.Do(And, x, b.Bits(b.signBit()))))
	unreal := b.If(x, Less, zero, b.If(x, Equal, b.Const(math.Inf(-1)), result, b.Const(math.NaN())), result)
	return b.If(y, Equal, zero, one, b.If(b.Do(Trunc, y), Equal, y, signed, unreal))
}
