package expr

import (
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/vector"
)

// SiLU and both forms of GELU multiply x by a gate that rises from 0 to 1. Beyond ±saturated
// the gate is exactly 0 or 1 in every type. Clamping x there keeps ∞ · 0 out of the functions
// and their gradients, so that they reach their limits at the infinities.
const saturated = 1e4

func clampToSaturated(x *Expr) *Expr {
	return Apply(OpMin, Apply(OpMax, x, Const(-saturated)), Const(saturated))
}

// gated returns the CPU code for x · gate(x).
func gated(gate func(b *vector.Builder, x vector.Value) vector.Value) cpuCode {
	return function(func(b *vector.Builder, x vector.Value) vector.Value {
		x = b.Do(vector.Max, b.Const(-saturated), x)
		return b.Do(vector.Mul, x, gate(b, x))
	})
}

// geluRow is x·Φ(x), with the normal distribution's Φ from erf.
func geluRow() Row {
	return Row{
		Name: "gelu", Arity: 1,
		Float: unary(func(x float64) float64 { return max(x, -saturated) * (math.Erf(x/math.Sqrt2)*0.5 + 0.5) }),
		// fmax drops a NaN, but the gate hands it on.
		CUDA:     fmt.Sprintf("fmax(a, T(%v)) * (erf(a * T(%v)) * T(0.5) + T(0.5))", -saturated, 1/math.Sqrt2),
		FastCUDA: "quick_gelu(a)",
		CPU: gated(func(b *vector.Builder, x vector.Value) vector.Value {
			return b.Do(vector.MulAdd, b.Erf(b.Do(vector.Mul, x, b.Const(1/math.Sqrt2))), b.Const(0.5), b.Const(0.5))
		}),
		Grad: func(x []*Expr, _, dy *Expr) []*Expr {
			c := clampToSaturated(x[0])
			u := c.Times(1 / math.Sqrt2)
			density := u.Mul(u).Then(OpNeg).Then(OpExp)
			return grads(dy.Mul(u.Mul(density).Times(1 / math.SqrtPi).Add(u.Then(OpErf).Times(0.5).Add(Const(0.5)))))
		},
	}
}

// The gate of GELU's tanh form is sigmoid(x·(GELULinear + GELUCubic·x²)). That equals the usual
// (1 + tanh u)/2, and does not cancel for negative x.
const (
	GELULinear = 2 * math.Sqrt2 / math.SqrtPi
	GELUCubic  = 0.044715 * GELULinear
)

func geluTanhRow() Row {
	exponent := fmt.Sprintf("(a * (a * a * T(%v) + T(%v)))", GELUCubic, GELULinear)
	return Row{
		Name: "gelu_tanh", Arity: 1,
		Float:    unary(func(x float64) float64 { return max(x, -saturated) * sigmoid(x*(x*x*GELUCubic+GELULinear)) }),
		CUDA:     fmt.Sprintf("fmax(a, T(%v)) * (T(1) / (T(1) + exp(-%s)))", -saturated, exponent),
		FastCUDA: fmt.Sprintf("fmax(a, T(%v)) * quick_cubic_sigmoid(a, T(%v), T(%v))", -saturated, GELUCubic, GELULinear),
		CPU: gated(func(b *vector.Builder, x vector.Value) vector.Value {
			return b.Sigmoid(b.Do(vector.Mul, x, b.Do(vector.MulAdd, b.Do(vector.Mul, x, x), b.Const(GELUCubic), b.Const(GELULinear))))
		}),
		Grad: func(x []*Expr, _, dy *Expr) []*Expr {
			c := clampToSaturated(x[0])
			square := c.Mul(c)
			gate := c.Mul(square.Times(GELUCubic).Add(Const(GELULinear))).Then(OpSigmoid)
			steepness := c.Mul(square.Times(3 * GELUCubic).Add(Const(GELULinear)))
			return grads(dy.Mul(gate.Mul(steepness.Mul(one.Sub(gate)).Add(one))))
		},
	}
}
