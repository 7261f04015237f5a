package gpu

import (
	"testing"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func init() { moreCases = append(moreCases, ownIntegerCases()...) }

// ownIntegerCases have tall tiles, sums that warps share unevenly, and more channels than a launch or a block takes.
func ownIntegerCases() (cases []optest.Case) {
	offCentre := optest.Integer(3, 24, 70, 1, optest.Square(19, 3, 1, 1))
	offCentre.X, offCentre.XZero, offCentre.W, offCentre.WZeros, offCentre.Bias = op.Int8, -7, op.Uint8, "\x71", op.Int32
	offCentre.Finish, offCentre.Other = expr.Compile(2, expr.Input(0).Add(expr.Input(1).Mul(expr.Scalar(0)))), op.Int8
	for _, d := range []op.IntegerConv{
		offCentre, optest.Integer(4, 16, 100, 1, optest.Square(47, 1, 1, 0)), optest.Integer(1, 72, 40, 1, optest.Square(9, 3, 1, 1)),
		optest.Integer(1, 48, 1100, 2, optest.Square(3, 3, 1, 1)), optest.Integer(2, 600, 600, 600, optest.Square(5, 5, 2, 2)),
	} {
		c := optest.IntegerCase(d, 40, 40)
		c.Scalars = []float64{0.5}
		cases = append(cases, c)
	}
	// The quotients are at ties, which a product with the reciprocal can miss.
	ties := optest.Integer(1, 16, 512, 1, optest.Square(1, 1, 1, 0))
	ties.Bias, ties.Y = op.Int32, op.Uint8
	for _, divisor := range []float64{14, 82, 110} {
		ties.Finish = expr.Compile(2, expr.Input(0).Div(expr.Const(divisor)).Then(expr.OpRound).Then(expr.OpUint8))
		halves := make([]float64, ties.OutChannels)
		for i := range halves {
			halves[i] = float64(i) * divisor / 2
		}
		cases = append(cases, optest.Case{Desc: ties, Inputs: map[int][]float64{op.IntegerX: {0}, op.IntegerScale: {1}, op.IntegerBias: halves}})
	}
	return cases
}

func TestIntegerConv(t *testing.T) {
	checkFamily(t, op.FamilyIntegerConv, ownIntegerCases(), "mma")
}

func TestDynamicQuantize(t *testing.T) {
	checkFamily(t, op.FamilyDynamicQuantize, casesOf(op.DynamicQuantize{Len: 2<<20 + 3}))
}
