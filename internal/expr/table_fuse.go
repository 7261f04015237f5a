package expr

import (
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/vector"
)

// The primitives that only a user's expression has.
const (
	OpPow = OpCount + iota
	OpFmod
	OpFloor
	OpRound
	OpTrunc
	OpLog1p
	OpExpm1
	OpSin
	OpCos
	OpTan
	OpAsin
	OpAcos
	OpAtan
	OpSinh
	OpCosh
	OpAsinh
	OpAcosh
	OpAtanh
	OpDetach
	// OpRoundedMul is a product that a GPU may not join with a sum into one multiply-add. Its
	// result is rounded first, as it is on the CPU and between separate operators.
	OpRoundedMul

	// These convert to a type and back. Those to 32 or 64 bits of integer need a compute type that holds them.
	OpFloat16
	OpBFloat16
	OpFloat32
	OpFloat64
	OpInt8
	OpUint8
	OpInt16
	OpUint16
	OpInt32
	OpUint32
	OpInt64

	opEnd
)

func fuseRows() [opEnd]Row {
	type builder = vector.Builder
	overRoot := func(dy, square *Expr) *Expr { return dy.Div(square.Then(OpSqrt)) }
	lessSquare := func(x *Expr) *Expr { return one.Sub(x).Mul(one.Add(x)) }
	rows := [opEnd]Row{
		OpPow: {
			Name: "pow", Arity: 2, Float: func(a, b, _ float64) float64 { return power(a, b) }, CUDA: "pow(a, b)",
			CPU: function2((*builder).Pow),
			Grad: func(x []*Expr, y, dy *Expr) []*Expr {
				a, b := x[0], x[1]
				flat := Select(a, zero, Apply(OpLessEqual, zero, b))
				return grads(Select(b, dy.Mul(b.Mul(Apply(OpPow, a, b.Sub(one)))), zero), Select(flat, zero, dy.Mul(y.Mul(a.Then(OpLog)))))
			},
		},
		OpFmod: {
			Name: "fmod", Arity: 2, Float: func(a, b, _ float64) float64 { return math.Mod(a, b) }, CUDA: "fmod(a, b)",
			CPU:  function2((*builder).Fmod),
			Grad: func(x []*Expr, y, dy *Expr) []*Expr { return grads(dy, dy.Mul(y.Sub(x[0]).Div(x[1]).Then(OpRound))) },
		},
		OpFloor: {Name: "floor", Arity: 1, Float: unary(math.Floor), CUDA: "floor(a)", CPU: function((*builder).Floor)},
		OpRound: {Name: "round", Arity: 1, Float: unary(math.RoundToEven), CUDA: "rint(a)", CPU: function((*builder).Round)},
		OpTrunc: {Name: "trunc", Arity: 1, Float: unary(math.Trunc), CUDA: "trunc(a)", CPU: instruction(vector.Trunc)},

		OpLog1p: smooth("log1p", math.Log1p, (*builder).Log1p, func(x, _, dy *Expr) *Expr { return dy.Div(x.Add(one)) }),
		OpExpm1: smooth("expm1", math.Expm1, (*builder).Expm1, func(x, _, dy *Expr) *Expr { return dy.Mul(x.Then(OpExp)) }),
		OpSin:   smooth("sin", math.Sin, (*builder).Sin, func(x, _, dy *Expr) *Expr { return dy.Mul(x.Then(OpCos)) }),
		OpCos:   smooth("cos", math.Cos, (*builder).Cos, func(x, _, dy *Expr) *Expr { return dy.Mul(x.Then(OpSin)).Then(OpNeg) }),
		OpTan:   smooth("tan", tangent, (*builder).Tan, func(_, y, dy *Expr) *Expr { return dy.Mul(y.Mul(y).Add(one)) }),
		OpAsin:  smooth("asin", arcsine, (*builder).Asin, func(x, _, dy *Expr) *Expr { return overRoot(dy, lessSquare(x)) }),
		OpAcos:  smooth("acos", arccosine, (*builder).Acos, func(x, _, dy *Expr) *Expr { return overRoot(dy, lessSquare(x)).Then(OpNeg) }),
		OpAtan:  smooth("atan", math.Atan, (*builder).Atan, func(x, _, dy *Expr) *Expr { return dy.Div(x.Mul(x).Add(one)) }),
		OpSinh:  smooth("sinh", hyperbolic(math.Sinh), (*builder).Sinh, func(x, _, dy *Expr) *Expr { return dy.Mul(x.Then(OpCosh)) }),
		OpCosh:  smooth("cosh", hyperbolic(math.Cosh), (*builder).Cosh, func(x, _, dy *Expr) *Expr { return dy.Mul(x.Then(OpSinh)) }),
		OpAsinh: smooth("asinh", math.Asinh, (*builder).Asinh, func(x, _, dy *Expr) *Expr { return overRoot(dy, x.Mul(x).Add(one)) }),
		OpAcosh: smooth("acosh", math.Acosh, (*builder).Acosh, func(x, _, dy *Expr) *Expr { return overRoot(dy, lessSquare(x).Then(OpNeg)) }),
		OpAtanh: smooth("atanh", math.Atanh, (*builder).Atanh, func(x, _, dy *Expr) *Expr { return dy.Div(lessSquare(x)) }),
		OpDetach: {
			Name: "detach", Arity: 1, Float: first[float64], Int: first[int64], Uint: first[uint64], CUDA: "a",
			CPU: func(_ *builder, a, _, _ vector.Value) vector.Value { return a },
		},
		OpRoundedMul: {
			Name: "mul_rounded", Arity: 2, Float: mul[float64], CUDA: "rounded_product(a, b)", FastCUDA: "a * b",
			CPU:  instruction(vector.Mul),
			Grad: func(x []*Expr, _, dy *Expr) []*Expr { return grads(dy.Mul(x[1]), dy.Mul(x[0])) },
		},

		OpFloat16:  toFloat("float16", "f16", single, vector.Narrow{Mantissa: 10, Bias: 15}),
		OpBFloat16: toFloat("bfloat16", "bf16", single, vector.Narrow{Mantissa: 7, Bias: 127}),
		OpFloat32:  toFloat("float32", "float", single),
		OpFloat64:  toFloat("float64", "T"),
		OpInt8:     toInteger[int8](8),
		OpUint8:    toInteger[uint8](8),
		OpInt16:    toInteger[int16](16),
		OpUint16:   toInteger[uint16](16),
		OpInt32:    toInteger[int32](32),
		OpUint32:   toInteger[uint32](32),
		OpInt64:    toInteger[int64](64),
	}
	rows[OpSin].FastCUDA, rows[OpCos].FastCUDA, rows[OpTan].FastCUDA = "__sinf(a)", "__cosf(a)", "__tanf(a)"
	return rows
}

func first[T number](a, _, _ T) T { return a }

// smooth is the row of a function of one float that has the same name in CUDA.
func smooth(name string, f func(float64) float64, cpu func(*vector.Builder, vector.Value) vector.Value, grad func(x, y, dy *Expr) *Expr) Row {
	return Row{
		Name: name, Arity: 1, Float: unary(f), CUDA: name + "(a)", CPU: function(cpu),
		Grad: func(x []*Expr, y, dy *Expr) []*Expr { return grads(grad(x[0], y, dy)) },
	}
}

// logarithm is math.Log, which misreads denormals on amd64.
func logarithm(x float64) float64 {
	if x < 0x1p-1022 {
		return math.Log(x*0x1p64) - 64*math.Ln2
	}
	return math.Log(x)
}

// power is math.Pow, which takes the logarithm of its base.
func power(x, y float64) float64 {
	if x > 0 && x < 0x1p-1022 && math.Abs(y) < 2 {
		return math.Pow(x*0x1p64, y) * math.Pow(0x1p-64, y)
	}
	return math.Pow(x, y)
}

// hyperbolic mends math.Sinh or math.Cosh, which overflow before their results do.
func hyperbolic(f func(float64) float64) func(float64) float64 {
	return func(x float64) float64 {
		if math.Abs(x) > 700 {
			return f(x/2) * math.Exp(math.Abs(x)/2)
		}
		return f(x)
	}
}

// tangent keeps the digits that math.Tan drops for tiny angles.
func tangent(x float64) float64 { return math.Sin(x) / math.Cos(x) }

// These two keep the digits that math's lose near ±1.
func arcsine(x float64) float64   { return math.Atan2(x, math.Sqrt((1-x)*(1+x))) }
func arccosine(x float64) float64 { return math.Atan2(math.Sqrt((1-x)*(1+x)), x) }

var single = vector.Narrow{Mantissa: 23, Bias: 127}

// toFloat is the row that rounds to each of some types in turn.
func toFloat(name, inCUDA string, types ...vector.Narrow) Row {
	return Row{
		Name: name, Arity: 1, CUDA: "convert<T>(convert<" + inCUDA + ">(a))",
		Float: unary(func(x float64) float64 {
			for _, t := range types {
				_, exponent := math.Frexp(x)
				unit := math.Ldexp(1, max(exponent-1, 1-t.Bias)-t.Mantissa)
				if x = math.RoundToEven(x/unit) * unit; math.Abs(x) >= math.Ldexp(2, t.Bias) {
					x *= math.Inf(1)
				}
			}
			return x
		}),
		CPU: function(func(b *vector.Builder, x vector.Value) vector.Value {
			for _, t := range types {
				x = b.RoundTo(x, t)
			}
			return x
		}),
		Grad: func(_ []*Expr, _, dy *Expr) []*Expr { return grads(dy) },
	}
}

func toInteger[I int8 | uint8 | int16 | uint16 | int32 | uint32 | int64](bits int) Row {
	signed, name := ^I(0) < 0, fmt.Sprintf("%T", I(0))
	return Row{
		Name: name, Arity: 1, CUDA: fmt.Sprintf("T(convert<%c%d>(a))", name[0], bits),
		Float: unary(func(x float64) float64 { return float64(I(wholePart(x))) }),
		Int:   func(a, _, _ int64) int64 { return int64(I(a)) },
		Uint:  func(a, _, _ uint64) uint64 { return uint64(I(a)) },
		CPU:   function(func(b *vector.Builder, x vector.Value) vector.Value { return b.Wrap(x, bits, signed) }),
	}
}

// wholePart is that of x, held within an int64, and 0 for NaN.
func wholePart(x float64) int64 {
	if math.Abs(x) < 1<<63 {
		return int64(x)
	}
	return choose[int64](x > 0, math.MaxInt64, choose[int64](x < 0, math.MinInt64, 0))
}
