package expr

import (
	"maps"
	"math"
	"slices"
	"sync"
)

// A Function is a primitive, or a small expression of them, that users call by name.
type Function struct {
	Arity int
	// Truth says that the result is 1 or 0, and stands for a bool.
	Truth bool
	Build func(x ...*Expr) *Expr
}

// Lookup returns the function or the operator that is spelled so. The minus sign of one argument is "neg".
func Lookup(name string) (Function, bool) {
	f, ok := functions()[name]
	return f, ok
}

// Names lists all that Lookup knows.
func Names() []string { return slices.Sorted(maps.Keys(functions())) }

var functions = sync.OnceValue(func() map[string]Function {
	all := map[string]Function{
		"+": primitive(OpAdd), "-": primitive(OpSub), "*": primitive(OpRoundedMul), "/": primitive(OpDiv), "where": primitive(OpSelect),

		"<": truth(primitive(OpLess)), "<=": truth(primitive(OpLessEqual)), "==": truth(primitive(OpEqual)),
		">":  truth(ofTwo(func(a, b *Expr) *Expr { return Apply(OpLess, b, a) })),
		">=": truth(ofTwo(func(a, b *Expr) *Expr { return Apply(OpLessEqual, b, a) })),
		"!=": truth(ofTwo(func(a, b *Expr) *Expr { return not(Apply(OpEqual, a, b)) })),
		"&&": truth(ofTwo(func(a, b *Expr) *Expr { return Select(a, not(not(b)), zero) })),
		"||": truth(ofTwo(func(a, b *Expr) *Expr { return Select(a, one, not(not(b))) })),
		"!":  truth(ofOne(not)),

		"bool":  truth(ofOne(func(x *Expr) *Expr { return not(not(x)) })),
		"isnan": truth(ofOne(func(x *Expr) *Expr { return not(Apply(OpEqual, x, x)) })),
		"isinf": truth(ofOne(func(x *Expr) *Expr { return Select(x.Sub(x), Apply(OpEqual, x, x), zero) })),

		"pow": ofTwo(pow), "mod": ofTwo(mod), "softplus": ofOne(softplus),
		"ceil":  ofOne(func(x *Expr) *Expr { return x.Then(OpNeg).Then(OpFloor).Then(OpNeg) }),
		"sign":  ofOne(func(x *Expr) *Expr { return Apply(OpLess, zero, x).Sub(Apply(OpLess, x, zero)) }),
		"rsqrt": ofOne(func(x *Expr) *Expr { return one.Div(x.Then(OpSqrt)) }),
		"log2":  ofOne(func(x *Expr) *Expr { return x.Then(OpLog).Div(Const(math.Ln2)) }),
		"log10": ofOne(func(x *Expr) *Expr { return x.Then(OpLog).Div(Const(math.Ln10)) }),
		"clamp": {Arity: 3, Build: func(x ...*Expr) *Expr { return Clamp(x[0], x[1], x[2]) }},
	}
	spelledOtherwise := []Op{OpAdd, OpSub, OpMul, OpRoundedMul, OpDiv, OpLess, OpLessEqual, OpEqual, OpSelect, OpPow}
	for op := OpConst + 1; op < opEnd; op++ {
		if !slices.Contains(spelledOtherwise, op) {
			all[op.Row().Name] = primitive(op)
		}
	}
	return all
})

func primitive(op Op) Function {
	return Function{Arity: op.Row().Arity, Build: func(x ...*Expr) *Expr { return Apply(op, x...) }}
}

func ofOne(f func(x *Expr) *Expr) Function {
	return Function{Arity: 1, Build: func(x ...*Expr) *Expr { return f(x[0]) }}
}

func ofTwo(f func(a, b *Expr) *Expr) Function {
	return Function{Arity: 2, Build: func(x ...*Expr) *Expr { return f(x[0], x[1]) }}
}

func truth(f Function) Function {
	f.Truth = true
	return f
}

func not(x *Expr) *Expr { return Apply(OpEqual, x, zero) }

// pow multiplies out the small whole exponents.
func pow(x, y *Expr) *Expr {
	if y.op == OpConst {
		switch y.value {
		case 1:
			return x
		case 2:
			return Apply(OpRoundedMul, x, x)
		case 3:
			return Apply(OpRoundedMul, x.Mul(x), x)
		case -1:
			return one.Div(x)
		}
	}
	return Apply(OpPow, x, y)
}

// mod is the remainder with the divisor's sign.
func mod(x, y *Expr) *Expr {
	rest := Apply(OpFmod, x, y)
	return Select(Select(Apply(OpLess, y, zero), Apply(OpLess, zero, rest), Apply(OpLess, rest, zero)), rest.Add(y), rest)
}

func softplus(x *Expr) *Expr {
	return Apply(OpMax, x, zero).Add(x.Then(OpAbs).Then(OpNeg).Then(OpExp).Then(OpLog1p))
}

// Clamp limits x to a range. It gives x the whole gradient on a bound, where max and min would split it.
func Clamp(x, low, high *Expr) *Expr {
	x = Select(Apply(OpLessEqual, low, x), x, Apply(OpMax, x, low))
	return Select(Apply(OpLessEqual, x, high), x, Apply(OpMin, x, high))
}
