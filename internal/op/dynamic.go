package op

import (
	"fmt"

	"github.com/tenon/tenon/internal/expr"
)

// A DynamicQuantize rounds dense float32 to uint8, with the scale and the zero point that DynamicParameters gives for its range.
type DynamicQuantize struct{ Len int }

// The operands of a DynamicQuantize.
const (
	DynamicX = iota
	DynamicCodes
	DynamicScale
	DynamicZero
)

// FamilyDynamicQuantize is the family of every DynamicQuantize.
var FamilyDynamicQuantize = newFamily("dynamic-quantize")

// Family implements Desc.
func (DynamicQuantize) Family() Family { return FamilyDynamicQuantize }

// Operands implements Desc.
func (d DynamicQuantize) Operands() []Operand {
	return []Operand{
		DynamicX:     operand("x", In, Dense(Float32, d.Len)),
		DynamicCodes: operand("codes", Out, Dense(Uint8, d.Len)),
		DynamicScale: operand("scale", Out, Dense(Float32, 1)),
		DynamicZero:  operand("zero point", Out, Dense(Uint8, 1)),
	}
}

// Validate implements Desc.
func (d DynamicQuantize) Validate() error {
	if d.Len < 1 {
		return fmt.Errorf("%v has no range", d)
	}
	return nil
}

func (d DynamicQuantize) String() string { return fmt.Sprintf("float32[%d]", d.Len) }

func clamped(x *expr.Expr, low, high float64) *expr.Expr {
	return expr.Apply(expr.OpMin, expr.Apply(expr.OpMax, x, expr.Const(low)), expr.Const(high))
}

// DynamicParameters takes the least and the greatest element, and gives the scale and the zero point that fit them, and 0, into a uint8.
var DynamicParameters = func() *expr.Program {
	zero := expr.Const(0)
	least := expr.Apply(expr.OpMin, expr.Input(0), zero)
	step := expr.Apply(expr.OpMax, expr.Input(1), zero).Sub(least).Div(expr.Const(255))
	scale := expr.Select(expr.Apply(expr.OpEqual, step, zero), expr.Const(1), step)
	return expr.Manner{FloatBits: 32}.Compile(2, scale, clamped(least.Then(expr.OpNeg).Div(scale), 0, 255).Then(expr.OpRound).Then(expr.OpUint8))
}()

// DynamicRounding takes an element, the scale and the zero point, and gives the code.
var DynamicRounding = func() *expr.Program {
	steps := clamped(expr.Input(0).Div(expr.Input(1)), -512, 512).Then(expr.OpRound) // A number that has been clamped takes less work to round.
	return expr.Manner{FloatBits: 32}.Compile(3, clamped(steps.Add(expr.Input(2)), 0, 255).Then(expr.OpUint8))
}()
