package expr

import "math"

// GELU is x·Φ(x), with the normal distribution's Φ from erf.
func GELU(x *Expr) *Expr {
	return x.Mul(x.Times(1 / math.Sqrt2).Then(OpErf).Times(0.5).Add(Const(0.5)))
}

// GELUTanh is the tanh form of GELU. It uses (1 + tanh u)/2 = sigmoid(2u),
// which does not cancel for negative x.
func GELUTanh(x *Expr) *Expr {
	scale := 2 * math.Sqrt(2/math.Pi)
	return x.Mul(x.Mul(x.Mul(x).Times(0.044715 * scale).Add(Const(scale))).Then(OpSigmoid))
}
