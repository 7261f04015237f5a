package optest

import (
	"fmt"
	"math"
	"slices"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

var (
	nan, inf    = math.NaN(), math.Inf(1)
	x, y, z     = expr.Input(0), expr.Input(1), expr.Input(2)
	copyProgram = expr.Compile(1, x)
	gateProgram = expr.Compile(1, x.Then(expr.OpSiLU).Sub(expr.Scalar(0)))
)

func primitive(o expr.Op) *expr.Program {
	arity := o.Row().Arity
	return expr.Compile(arity, expr.Apply(o, []*expr.Expr{x, y, z}[:arity]...))
}

// flatMap runs p over n adjacent elements of one type.
func flatMap(p *expr.Program, t op.DType, n int) op.Map {
	return op.NewMap(p, slices.Repeat([]op.Layout{op.Dense(t, n)}, p.Inputs+len(p.Outputs))...)
}

func init() { suites[op.FamilyMap] = suite{chosen: mapCases, draw: drawMap, draws: 200} }

func mapCases() []Case {
	cases := []Case{
		{Name: "tanh GELU", Desc: flatMap(op.GELUTanh.Program(), op.Float32, 3), Inputs: values{0: {12, -14, 1}}, Want: values{1: {12, 0, 0.841192}}},
		{Name: "erf GELU", Desc: flatMap(op.GELU.Program(), op.Float32, 1), Inputs: values{0: {1}}, Want: values{1: {0.841345}}},
		{Name: "bfloat16 SiLU", Desc: flatMap(op.SiLU.Program(), op.BFloat16, 1), Inputs: values{0: {-8}}, Want: values{1: {-0.0026828}}},
		{Name: "gate at infinity", Desc: flatMap(gateProgram, op.Float32, 3), Scalars: []float64{0.5}, Inputs: values{0: {-inf, inf, 0}}, Want: values{1: {-0.5, inf, -0.5}}},
		{Name: "long gate", Desc: flatMap(gateProgram, op.Float32, 1<<19+3), Scalars: []float64{0.5}, Spread: 10},
		{Name: "to channels-last", Desc: op.NewMap(copyProgram, op.Dense(op.Float32, 9, 67, 13, 11), op.ChannelsLast(op.Float32, 9, 67, 13, 11))},
		{Name: "from channels-last", Desc: op.NewMap(copyProgram, op.ChannelsLast(op.Float16, 9, 67, 13, 11), op.Dense(op.Float16, 9, 67, 13, 11))},
		{Name: "in place", Desc: flatMap(expr.Compile(2, x.Add(y), x.Mul(y)), op.Float32, 70001), InPlace: map[int]int{2: 0, 3: 1}},
	}
	// Every pair of these meets in a primitive of two arguments.
	edges := []float64{0, math.Copysign(0, -1), 1, -1, 0.5, -3, 20, -20, 80, -100, -1000, 1e-30, inf, -inf, nan}
	var slow []float64
	for _, v := range edges {
		slow = append(slow, slices.Repeat([]float64{v}, len(edges))...)
	}
	for o := expr.OpConst + 1; o < expr.OpCount; o++ {
		p := primitive(o)
		for _, t := range []op.DType{op.Float32, op.Float64} {
			name := fmt.Sprint(o.Row().Name, " ", t)
			cases = append(cases,
				Case{Name: name + " at the edges", Desc: flatMap(p, t, len(slow)), Inputs: values{0: edges, 1: slow}},
				Case{Name: name, Desc: flatMap(p, t, 1001), Spread: 6},
				Case{Name: name + " gradient", Desc: flatMap(p.Gradient(1<<p.Inputs-1), t, 1001), Spread: 2})
		}
	}
	return cases
}

func drawMap(t *rapid.T) Case {
	dtype := anyType(t)
	programs := []*expr.Program{
		copyProgram, copyProgram, primitive(expr.OpMul), primitive(expr.OpAdd), primitive(expr.OpMax),
		expr.Compile(3, expr.Select(expr.Apply(expr.OpLess, x, y), z, x)), expr.Compile(0, expr.Scalar(0)),
	}
	scalar := 3.0
	if dtype.IsFloat() {
		scalar = 0.5
		programs = append(programs, gateProgram, gateProgram.Gradient(1), op.GELU.Program(), op.GELUTanh.Program().Gradient(1),
			expr.Compile(3, x.Mul(expr.Scalar(0)).Add(y).Then(expr.OpTanh), x.Sub(expr.Scalar(1))))
	}
	p := oneOf(t, programs...)
	shape := make([]int, between(t, 0, 4))
	for i := range shape {
		shape[i] = size(t, []int{5000, 130, 34, 13}[len(shape)-1])
	}
	layouts := make([]op.Layout, p.Inputs+len(p.Outputs))
	for i := range layouts {
		layouts[i] = strided(t, dtype, i < p.Inputs, shape...)
	}
	if cast := anyType(t); p.IsCopy() && oneIn(t, 2) {
		layouts[1].Type = cast
	}
	d := op.NewMap(p, layouts...)
	d.Misaligned, d.Guarded = misaligned(t, len(layouts)), oneIn(t, 8)
	return Case{Desc: d, Scalars: []float64{scalar, -2}[:p.Scalars], Spread: 2}
}
