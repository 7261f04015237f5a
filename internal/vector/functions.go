package vector

import "math"

// polynomials are the fitted parts of the functions, lowest power first.
type polynomials struct {
	exp      []float64 // (eʳ − 1 − r) / r², for |r| ≤ ln 2 / 2
	decay    []float64 // (e⁻ʳ − 1) / r, there too, with a term less
	log      []float64 // (2 atanh(s)/s − 2) / s², as a function of s²
	erf      []float64 // ln erfc(x) / x, up to erfLimit
	erfLimit float64   // where erf rounds to 1
}

// A format describes a float type.
type format struct {
	*polynomials
	mantissa uint64
	bias     float64
	// Past these, exp overflows, and even x·exp(x) rounds to 0.
	expHighest, expLowest float64
}

func (b *Builder) format() format {
	if b.Lane == Float32 {
		return format{&singleTerms, 23, 127, 89, -120}
	}
	return format{&doubleTerms, 52, 1023, 710, -760}
}

// rounder is the number whose sum with a small x has round(x) + bias in its low bits.
func (b *Builder) rounder() Value {
	f := b.format()
	return b.Const(math.Ldexp(1.5, int(f.mantissa)) + f.bias)
}

// powerOfTwo turns n + rounder into 2ⁿ, which must be a normal number.
func (b *Builder) powerOfTwo(rounded Value) Value {
	return b.Emit(ShiftLeft, b.format().mantissa, rounded)
}

// scale is x·2ⁿ, also where 2ⁿ itself is out of range.
func (b *Builder) scale(x, n Value) Value {
	if b.hasScale {
		return b.Do(Scale, x, n)
	}
	half := b.Do(MulAdd, n, b.Const(0.5), b.rounder())
	rest := b.Do(Add, n, b.Do(Add, b.Do(Sub, b.rounder(), half), b.rounder()))
	if x == b.Const(1) {
		return b.Do(Mul, b.powerOfTwo(half), b.powerOfTwo(rest))
	}
	return b.Do(Mul, b.Do(Mul, x, b.powerOfTwo(half)), b.powerOfTwo(rest))
}

func (b *Builder) polynomial(x Value, terms []float64) Value {
	sum := b.Const(terms[len(terms)-1])
	for i := len(terms) - 2; i >= 0; i-- {
		sum = b.Do(MulAdd, sum, x, b.Const(terms[i]))
	}
	return sum
}

// ln2 returns ln 2 as the lane type holds it, and what that leaves out.
func (b *Builder) ln2() (high, low float64) {
	if b.Lane == Float32 {
		high = float64(float32(math.Ln2))
		return high, math.Ln2 - high
	}
	const rounded = 0x1.62e42fefa39efp-1
	return rounded, math.Ln2 - rounded
}

// reduce splits x into n·ln 2 + r. It also returns n + rounder.
func (b *Builder) reduce(x Value) (r, n, rounded Value) {
	high, low := b.ln2()
	rounded = b.Do(MulAdd, x, b.Const(math.Log2E), b.rounder())
	n = b.Do(Sub, rounded, b.rounder())
	return b.Do(MulAdd, n, b.Const(-low), b.Do(MulAdd, n, b.Const(-high), x)), n, rounded
}

// expMinusOne is eˣ − 1, for x from −80 to 0.
func (b *Builder) expMinusOne(x Value) Value {
	r, _, rounded := b.reduce(x)
	small := b.Do(MulAdd, b.Do(Mul, b.polynomial(r, b.format().exp), r), r, r)
	power := b.powerOfTwo(rounded)
	return b.Do(MulAdd, small, power, b.Do(Sub, power, b.Const(1)))
}

func (b *Builder) withSignOf(x, magnitude Value) Value {
	return b.Do(Or, b.Abs(magnitude), b.Do(And, x, b.Bits(b.signBit())))
}

// Exp is eˣ.
func (b *Builder) Exp(x Value) Value {
	f := b.format()
	r, n, _ := b.reduce(b.Do(Min, b.Const(f.expHighest), b.Do(Max, b.Const(f.expLowest), x)))
	return b.scale(b.polynomial(r, append([]float64{1, 1}, f.exp...)), n)
}

// Sigmoid is 1 / (1 + e⁻ˣ).
func (b *Builder) Sigmoid(x Value) Value {
	return b.timesSigmoid(b.Const(1), b.Do(Max, b.Const(b.format().expLowest), x))
}

// SiLU is x·Sigmoid(x).
func (b *Builder) SiLU(x Value) Value {
	held := b.Do(Max, b.Const(b.format().expLowest), x)
	return b.timesSigmoid(held, held)
}

// timesSigmoid is y / (1 + e⁻ˣ), as 2ⁿ·y / (2ⁿ + e⁻ʳ). In that form nothing
// overflows, and only the last step can give a denormal.
func (b *Builder) timesSigmoid(y, x Value) Value {
	const saturated = 40
	r, n, _ := b.reduce(b.Do(Min, b.Const(saturated), x))
	decay := b.polynomial(r, append([]float64{1}, b.format().decay...))
	return b.scale(b.Do(Div, y, b.Do(Add, decay, b.scale(b.Const(1), n))), n)
}

// Tanh is the hyperbolic tangent: with e = exp(−2|x|) − 1, its size is −e / (e + 2).
func (b *Builder) Tanh(x Value) Value {
	held := b.Do(Max, b.Const(-20), b.Do(Or, x, b.Bits(b.signBit())))
	e := b.expMinusOne(b.Do(Add, held, held))
	return b.withSignOf(x, b.Do(Div, e, b.Do(Add, e, b.Const(2))))
}

// Erf is the error function, as 1 − exp(ln erfc |x|), which needs only one polynomial.
func (b *Builder) Erf(x Value) Value {
	f := b.format()
	size := b.Do(Min, b.Const(f.erfLimit), b.Abs(x))
	return b.withSignOf(x, b.expMinusOne(b.Do(Mul, b.polynomial(size, f.erf), size)))
}

// Log is the natural logarithm.
func (b *Builder) Log(x Value) Value {
	f := b.format()
	zero, least, unit := b.Const(0), b.Const(math.Ldexp(1, 1-int(f.bias))), math.Ldexp(1, int(f.mantissa))
	normal := b.If(x, Less, least, b.Do(Mul, x, b.Const(unit)), x)
	offset := b.If(x, Less, least, b.Const(unit+f.bias+float64(f.mantissa)), b.Const(unit+f.bias))

	// x = m·2ⁿ with m from √½ to √2. The exponent's bits are read as the mantissa of unit.
	low := b.BitsOf(math.Sqrt2 / 2)
	shifted := b.Do(AddBits, normal, b.Bits(b.BitsOf(1)-low))
	n := b.Do(Sub, b.Do(Or, b.Emit(ShiftRight, f.mantissa, shifted), b.Const(unit)), offset)
	m := b.Do(AddBits, b.Do(And, shifted, b.Bits(1<<f.mantissa-1)), b.Bits(low))

	// With d = m − 1 and s = d / (m + 1), ln m = 2 atanh s = d + s·(s²·P(s²) − d).
	d := b.Do(Sub, m, b.Const(1))
	s := b.Do(Div, d, b.Do(Add, m, b.Const(1)))
	square := b.Do(Mul, s, s)
	logM := b.Do(MulAdd, b.Do(MulAdd, b.polynomial(square, f.log), square, b.Neg(d)), s, d)
	high, rest := b.ln2()
	result := b.Do(MulAdd, n, b.Const(high), b.Do(MulAdd, n, b.Const(rest), logM))

	result = b.If(x, Less, b.Const(math.Inf(1)), result, x)
	return b.If(zero, Less, x, result, b.If(x, Equal, zero, b.Const(math.Inf(-1)), b.Const(math.NaN())))
}
