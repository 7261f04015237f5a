package vector

import "math"

// polynomials are the fitted parts of the functions, lowest power first.
type polynomials struct {
	exp      []float64 // (eʳ − 1 − r) / r², for |r| ≤ ln 2 / 2
	decay    []float64 // (e⁻ʳ − 1) / r, there too, with a term less
	log      []float64 // (2 atanh(s)/s − 2) / s², as a function of s²
	erf      []float64 // ln erfc(x) / x, up to erfLimit
	erfLimit float64   // where erf rounds to 1
	sin      []float64 // (sin(r)/r − 1) / r², as a function of r², for |r| ≤ π/4
	cos      []float64 // (cos(r) − 1) / r², likewise
	atan     []float64 // (atan(x)/x − 1) / x², as a function of x², for |x| ≤ 1

	halfPi    []float64 // three parts, whose sum is π/2
	twoOverPi []float64 // its digits, a mantissa's worth in each, as fractions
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

// expMinusOne is eˣ − 1, for |x| up to 80.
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
	r, n, _ := b.reduce(b.clamp(x, b.format().expLowest, b.format().expHighest))
	return b.expOfParts(r, n)
}

// expOfParts is 2ⁿ·eʳ, for what reduce gave.
func (b *Builder) expOfParts(r, n Value) Value {
	return b.scale(b.polynomial(r, append([]float64{1, 1}, b.format().exp...)), n)
}

// ExpTerms returns the polynomial with which Exp finds eʳ in float32, lowest power first.
func ExpTerms() []float64 { return append([]float64{1, 1}, singleTerms.exp...) }

// clamp hands NaN on.
func (b *Builder) clamp(x Value, low, high float64) Value {
	return b.Do(Min, b.Const(high), b.Do(Max, b.Const(low), x))
}

// Expm1 is eˣ − 1.
func (b *Builder) Expm1(x Value) Value {
	const far = 40 // Past it, the smaller term is lost in rounding.
	return b.withSignOf(x, b.If(x, Less, b.Const(far), b.expMinusOne(b.clamp(x, -far, far)), b.Exp(x)))
}

// halfExp is eˣ/2, also where eˣ itself overflows.
func (b *Builder) halfExp(x Value) Value {
	r, n, _ := b.reduce(b.Do(Min, b.Const(b.format().expHighest+1), x))
	return b.expOfParts(r, b.Do(Sub, n, b.Const(1)))
}

// Sinh is the hyperbolic sine: with e = exp |x| − 1, its size is (e + e/(e + 1)) / 2.
func (b *Builder) Sinh(x Value) Value {
	const far = 20
	e := b.expMinusOne(b.Do(Min, b.Const(far), b.Abs(x)))
	near := b.Do(Mul, b.Do(Add, e, b.Do(Div, e, b.Do(Add, e, b.Const(1)))), b.Const(0.5))
	return b.withSignOf(x, b.If(b.Abs(x), Less, b.Const(far), near, b.halfExp(b.Abs(x))))
}

// Cosh is the hyperbolic cosine.
func (b *Builder) Cosh(x Value) Value {
	half := b.halfExp(b.Abs(x))
	return b.Do(Add, half, b.Do(Div, b.Const(0.25), half))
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
