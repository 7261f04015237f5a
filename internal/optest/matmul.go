package optest

import (
	"cmp"
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Product describes a plain row-major product. Pass it through Finish once edited.
func Product(t op.DType, m, n, k int) op.MatMul {
	d := op.MatMul{M: m, N: n, K: k, A: op.RowMajor(t, k), B: op.RowMajor(t, n), C: op.RowMajor(t, n)}
	if !t.IsFloat() {
		d.B.Type, d.C.Type = op.Int8, op.Int32
	}
	return d
}

// Finish applies edits, gives the operands that they ask for C's type unless
// they have one, and normalises the descriptor.
func Finish(d op.MatMul, edits ...func(*op.MatMul)) op.MatMul {
	for _, edit := range edits {
		edit(&d)
	}
	if d.HasBias {
		d.BiasType = cmp.Or(d.BiasType, d.C.Type)
	}
	if d.HasResidual && d.Residual.Type == op.Invalid {
		d.Residual = d.C
	}
	if d.Aux != op.AuxNone && d.Activation == op.ReLU {
		d.AuxType = op.Bit
	} else if d.Aux != op.AuxNone {
		d.AuxType = cmp.Or(d.AuxType, d.C.Type)
	}
	if d.Sum != op.SumNone {
		d.SumType = cmp.Or(d.SumType, d.C.Type)
	}
	d.Normalize()
	return d
}

// TransposeA stores A column by column.
func TransposeA(d *op.MatMul) { d.A = op.ColMajor(d.A.Type, d.M) }

// TransposeB stores B column by column, as a layer's weights are.
func TransposeB(d *op.MatMul) { d.B = op.ColMajor(d.B.Type, d.K) }

func accumulate(d *op.MatMul) { d.Accumulate = true }

func layer(e op.Epilogue) func(*op.MatMul) {
	return func(d *op.MatMul) {
		d.Epilogue = e
		if e.Aux != op.AuxGrad {
			TransposeB(d)
		}
	}
}

// Modes holds the 13 fused modes, in order, each with the layout that a layer gives it.
var Modes = [13]struct {
	Name string
	Edit func(*op.MatMul)
}{
	{"plain", func(*op.MatMul) {}},
	{"dW", func(d *op.MatMul) { TransposeA(d); d.Accumulate = true }},
	{"dW and db", func(d *op.MatMul) { TransposeA(d); d.Accumulate, d.Sum, d.SumAccumulate = true, op.SumA, true }},
	{"bias", layer(op.Epilogue{HasBias: true})},
	{"relu", layer(op.Epilogue{Activation: op.ReLU})},
	{"bias relu", layer(op.Epilogue{HasBias: true, Activation: op.ReLU})},
	{"bias gelu", layer(op.Epilogue{HasBias: true, Activation: op.GELUTanh})},
	{"bias relu mask", layer(op.Epilogue{HasBias: true, Activation: op.ReLU, Aux: op.AuxSave})},
	{"bias gelu saved", layer(op.Epilogue{HasBias: true, Activation: op.GELUTanh, Aux: op.AuxSave})},
	{"relu gradient", layer(op.Epilogue{Activation: op.ReLU, Aux: op.AuxGrad})},
	{"gelu gradient", layer(op.Epilogue{Activation: op.GELUTanh, Aux: op.AuxGrad})},
	{"bias gradient from A", func(d *op.MatMul) { TransposeA(d); d.Sum = op.SumA }},
	{"bias gradient from B", func(d *op.MatMul) { TransposeA(d); d.Sum = op.SumB }},
}

func init() {
	suites[op.FamilyMatMul] = suite{chosen: matmulCases, draw: drawMatMul, draws: 400, outliers: 80}
}

func matmulCases() []Case {
	const a, b, c = op.MatMulA, op.MatMulB, op.MatMulC
	var cases []Case
	known := func(name string, d op.MatMul, inputs values, want ...float64) {
		cases = append(cases, Case{Name: fmt.Sprint(name, " ", d), Desc: d, Inputs: inputs, Want: values{c: want}})
	}
	ones := values{a: {1}, b: {1}}
	withBias := func(d *op.MatMul) { d.HasBias = true }
	for _, t := range append(Floats, op.Int8) {
		known("overwrites NaN", Finish(Product(t, 7, 17, 3)), ones, 3)
		known("empty sum", Finish(Product(t, 2, 3, 0)), nil, 0)
		known("empty sum", Finish(Product(t, 2, 3, 0), withBias), values{op.MatMulBias: {1, 2, 3}}, 1, 2, 3)
		known("empty sum", Finish(Product(t, 2, 3, 0), accumulate), values{c: {4, 5}}, 4, 5)
		known("odd stride", Finish(Product(t, 1, 2, 4), func(d *op.MatMul) { d.A.Row = 32 }), ones, 4)
		known("transposed", Finish(Product(t, 3, 2, 2), TransposeA), values{a: {1, 4, 2, 5, 3, 6}, b: {1}}, 5, 5, 7, 7, 9, 9)
		known("wide sum", Finish(Product(t, 1, 1, 1024)), ones, 1024)
		known("wide sum", Finish(Product(t, 16, 16, 1024)), ones, 1024)
		known("adds once", Finish(Product(t, 1, 1, 1), accumulate), values{a: {2}, b: {3}, c: {1}}, 7)
	}
	known("no overflow on the way", Finish(Product(op.Float16, 1, 1, 2), func(d *op.MatMul) {
		d.BatchRank, d.Batch[0], d.A.Batch[0], d.B.Batch[0], d.C.Batch[0] = 1, 3, 2, 2, 1
	}), values{a: {256}, b: {256, -255}}, 256)
	for _, m := range []int{1, 16} {
		known("no saturation", Finish(Product(op.Uint8, m, 1, 2)), values{a: {255}, b: {127}}, 64770)
		known("no saturation", Finish(Product(op.Uint8, m, 64, 64)), values{a: {255}, b: {-128}}, -255*128*64)
		known("no saturation", Finish(Product(op.Int8, m, 64, 64)), values{a: {-128}, b: {-128}}, 128*128*64)
	}
	for _, t := range Floats {
		for _, mode := range Modes {
			cases = append(cases, Case{Desc: Finish(Product(t, 72, 136, 40), mode.Edit)})
		}
		cases = append(cases, Case{
			Name: fmt.Sprint("mask at zero ", t), Desc: Finish(Product(t, 16, 128, 16), Modes[7].Edit),
			Inputs: values{a: {0}, op.MatMulBias: {0, 1, -1, 0}}, Want: values{op.MatMulAux: {0, 1, 0, 0}},
		})
	}
	// These cross the blocks and the thresholds for threads.
	for _, t := range append(Floats, op.Int8, op.Uint8) {
		for _, s := range [][3]int{{1, 700, 1100}, {700, 1, 1100}, {5, 520, 530}, {530, 5, 520}, {20, 24, 9000}, {150, 1100, 33}, {130, 140, 1100}} {
			d := Product(t, s[0], s[1], s[2])
			cases = append(cases, Case{Desc: Finish(d, withBias)},
				Case{Desc: Finish(d, TransposeB, accumulate, func(d *op.MatMul) { d.ConstB = s[0] < 140 })})
		}
	}
	for _, mode := range Modes {
		cases = append(cases, Case{Desc: Finish(Product(op.Float32, 100, 150, 1100), mode.Edit)})
	}
	return slices.Concat(cases, productRangeCases(), mixedProductCases())
}

// productRangeCases have float16 sums of 2¹⁶, just past its range, that the epilogue brings back; and activations of infinite sums.
func productRangeCases() (cases []Case) {
	const a, b, c = op.MatMulA, op.MatMulB, op.MatMulC
	for _, s := range [][3]int{{1, 64, 64}, {128, 128, 64}, {8, 8, 8192}, {7, 5, 64}} {
		inputs := values{a: {256}, b: {256 / float64(s[2])}, op.MatMulBias: {-49152}, op.MatMulResidual: {-49152}, c: {-49152}}
		for _, e := range []op.Epilogue{
			{Scaled: true}, {HasBias: true}, {HasResidual: true}, {Accumulate: true}, {Custom: quarter},
			{HasBias: true, Activation: op.ReLU}, {HasBias: true, Activation: op.GELUTanh}, {Accumulate: true, Activation: op.ReLU},
		} {
			d := Finish(Product(op.Float16, s[0], s[1], s[2]), layer(e))
			cases = append(cases, Case{Name: fmt.Sprint("back in range ", d), Desc: d, Scalars: []float64{0.25, 0.5}, Inputs: inputs, Want: values{c: {16384}}})
		}
	}
	for _, t := range []op.DType{op.Float16, op.BFloat16} {
		for _, aux := range []op.AuxMode{op.AuxNone, op.AuxSave, op.AuxGrad} {
			d := Finish(Product(t, 128, 128, 64), layer(op.Epilogue{Activation: op.GELUTanh, Aux: aux}))
			inputs := values{a: {-inf}, b: {1}}
			if aux == op.AuxGrad {
				inputs = values{op.MatMulAux: {-inf}}
			}
			cases = append(cases, Case{Name: fmt.Sprint("at -Inf ", d), Desc: d, Inputs: inputs, Want: values{c: {0}}})
		}
	}
	return cases
}

// mixedProductCases multiply float32 by a half type.
func mixedProductCases() (cases []Case) {
	for i, half := range []op.DType{op.Float16, op.BFloat16} {
		halfA, halfB := func(d *op.MatMul) { d.A.Type = half }, func(d *op.MatMul) { d.B.Type = half }
		layer := func(d *op.MatMul) { d.HasBias, d.BiasType, d.Activation, d.ConstB = true, half, op.GELU, true }
		for _, m := range []int{1, 40} {
			// No half type holds the first activation, and float16 cannot reach the second.
			cases = append(cases, Case{
				Desc:   Finish(Product(op.Float32, m, 64, 64), halfB, TransposeB),
				Inputs: values{op.MatMulA: {4097, 70000}, op.MatMulB: {1}}, Want: values{op.MatMulC: {32 * 74097}},
			})
		}
		for _, s := range [][3]int{{1, 704, 1104}, {1, 30, 9001}, {3, 520, 528}, {21, 523, 264}, {130, 140, 1100}} {
			d, turned := Product(op.Float32, s[0], s[1], s[2]), Product(op.Float32, s[1], s[0], s[2])
			cases = append(cases, Case{Desc: Finish(d, halfB, accumulate)}, Case{Desc: Finish(d, halfB, TransposeB, layer)},
				Case{Desc: Finish(turned, halfA, []func(*op.MatMul){TransposeA, layer}[i])})
		}
		for _, mode := range Modes {
			cases = append(cases, Case{Desc: Finish(Product(op.Float32, []int{72, 6}[i], 136, 40), halfB, mode.Edit)})
		}
	}
	return cases
}

func drawMatMul(t *rapid.T) Case {
	in := oneOf(t, floatType(t), floatType(t), floatType(t), op.Int8, op.Uint8)
	d := Product(in, size(t, 100), size(t, 150), size(t, 100))
	if in.IsHalf() && oneIn(t, 3) {
		d.C.Type = op.Float32
	}
	if in.IsHalf() && oneIn(t, 3) {
		d.C.Type, oneOf(t, &d.A, &d.A, &d.B).Type = op.Float32, op.Float32
		in = d.A.Type
	}
	d.HasBias, d.HasResidual, d.Accumulate = oneIn(t, 2), oneIn(t, 5), oneIn(t, 4)
	d.Activation, d.ConstB = oneOf(t, op.Identity, op.ReLU), oneIn(t, 4)
	if oneIn(t, 4) {
		d.M, d.BatchRank = min(d.M, 20), between(t, 1, 3)
		for axis := range d.BatchRank {
			d.Batch[axis] = between(t, 1, 3)
		}
	}
	side := func() op.DType { return d.C.Type }
	if in.IsFloat() {
		side = func() op.DType { return oneOf(t, in, d.C.Type) }
		drawFloatEpilogue(t, &d, side)
	}
	matrix := func(dtype op.DType, input bool, rows, cols int) op.Matrix {
		l := strided(t, dtype, input, append(d.Batch[:d.BatchRank:d.BatchRank], rows, cols)...)
		m := op.Matrix{Type: dtype, Row: l.Strides[d.BatchRank], Col: l.Strides[d.BatchRank+1]}
		copy(m.Batch[:], l.Strides[:d.BatchRank])
		if d.BatchRank == 0 && oneIn(t, 4) {
			return op.ColMajor(dtype, rows)
		}
		return m
	}
	d.A, d.B, d.C = matrix(d.A.Type, true, d.M, d.K), matrix(d.B.Type, true, d.K, d.N), matrix(d.C.Type, false, d.M, d.N)
	if d.HasBias {
		d.BiasType = side()
	}
	if d.HasResidual {
		d.Residual = matrix(side(), true, d.M, d.N)
	}
	d.Misaligned = misaligned(t, op.MatMulOperands) &^ (1 << op.MatMulAux)
	return Case{Desc: Finish(d), Scalars: EpilogueScalars}
}

// EpilogueScalars are alpha, and those of the expressions.
var EpilogueScalars = []float64{-0.75, 0.5}

// Expressions are epilogues with a scalar and with a second operand.
var Expressions = [...]*expr.Program{
	expr.Compile(1, x.Then(expr.OpSiLU).Sub(expr.Scalar(1))), expr.Compile(2, x.Then(expr.OpSiLU).Mul(y)),
}

// drawExpression sometimes gives an epilogue without an activation an expression.
func drawExpression(t *rapid.T, e *op.Epilogue) {
	if e.Activation == op.Identity && oneIn(t, 4) {
		e.Custom = Expressions[0]
		if e.HasResidual && oneIn(t, 2) {
			e.Custom = Expressions[1]
		}
	}
}

func drawFloatEpilogue(t *rapid.T, d *op.MatMul, side func() op.DType) {
	d.Scaled, d.TF32 = oneIn(t, 4), d.A.Type == op.Float32 && oneIn(t, 8)
	d.Activation = oneOf(t, op.Identity, op.Identity, op.ReLU, op.ReLU, op.GELU, op.GELUTanh, op.SiLU)
	if d.Activation != op.Identity {
		if d.Aux = oneOf(t, op.AuxNone, op.AuxSave, op.AuxGrad); d.Aux != op.AuxNone {
			d.AuxType = side()
		}
	}
	drawExpression(t, &d.Epilogue)
	if d.BatchRank == 0 && oneIn(t, 4) {
		d.Sum, d.SumType, d.SumAccumulate = oneOf(t, op.SumA, op.SumB), oneOf(t, side(), d.A.Type.Wide()), oneIn(t, 2)
	}
}
