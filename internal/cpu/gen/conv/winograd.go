package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// A winograd holds Bᵀ, G and Aᵀ of a minimal filtering algorithm.
type winograd struct{ input, filter, output matrix }

var winograds = []winograd{
	{ // Two outputs of three taps, from the points 0, ±1 and ∞.
		input:  matrix{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
		filter: matrix{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
		output: matrix{{1, 1, 1, 0}, {0, 1, -1, 1}},
	},
	{ // Four outputs of three taps, from the points 0, ±1, ±2 and ∞.
		input: matrix{
			{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
			{0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1},
		},
		filter: matrix{
			{1. / 4, 0, 0}, {-1. / 6, -1. / 6, -1. / 6}, {-1. / 6, 1. / 6, -1. / 6},
			{1. / 24, 1. / 12, 1. / 6}, {1. / 24, -1. / 12, 1. / 6}, {0, 0, 1},
		},
		output: matrix{{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}},
	},
	{ // Four outputs of two taps, from the points 0, ±1, 2 and ∞.
		input:  matrix{{2, -1, -2, 1, 0}, {0, -2, -1, 1, 0}, {0, 2, -3, 1, 0}, {0, -1, 0, 1, 0}, {0, 2, -1, -2, 1}},
		filter: matrix{{1. / 2, 0}, {-1. / 2, -1. / 2}, {-1. / 6, 1. / 6}, {1. / 6, 1. / 3}, {0, 1}},
		output: matrix{{1, 1, 1, 1, 0}, {0, 1, -1, 2, 0}, {0, 1, 1, 4, 0}, {0, 1, -1, 8, 1}},
	},
}

func (w winograd) emit(u *vec.Unit) {
	name := func(role string) string { return fmt.Sprintf("f%d%d%s", len(w.output), len(w.filter[0]), role) }
	emitTransform(u, name("Input"), w.input, false)
	emitTransform(u, name("Filter"), w.filter, false)
	emitTransform(u, name("Output"), w.output, true)
	emitTransform(u, name("OutputGrad"), w.output.transposed(), false)
	emitTransform(u, name("FilterGrad"), w.filter.transposed(), false)
}

// A transform is a kernel for conv's transform type. For each vector of channels
// it multiplies the columns of the square into the stack, and then the rows from there.
type transform struct {
	*combiner
	final              bool // it clips its result, and applies a finish
	bias, zero, factor Register
	stack              Register
	channel            Register // in bytes
}

func emitTransform(u *vec.Unit, name string, m matrix, final bool) {
	u.Kernel(name, "transform")
	t := transform{combiner: newCombiner(u, m), final: final, stack: GP64(), channel: GP64()}
	LEAQ(AllocLocal((len(m)*len(m[0])+1)*u.Bytes).Offset(u.Bytes-1), t.stack)
	ANDQ(I8(-u.Bytes), t.stack)
	if final {
		t.bias, t.zero, t.factor = t.take(), t.take(), t.take()
		u.Zero(t.bias)
		u.Zero(t.zero)
	}
	XORQ(t.channel, t.channel)
	vec.Repeat("vector", vec.LoadArg("vectors"), func() {
		t.columns()
		t.rows()
		ADDQ(U8(u.Bytes), t.channel)
	})
	vec.End()
}

// strided returns the addresses of up to six things that lie a step apart.
func strided(step Register, count int) func(base Register, i int) Mem {
	odd := map[int]Register{}
	for i := 3; i < count; i += 2 {
		odd[i] = GP64()
		LEAQ(Mem{Base: step, Index: step, Scale: uint8(i - 1)}, odd[i])
	}
	return func(base Register, i int) Mem {
		switch {
		case i == 0:
			return Mem{Base: base}
		case odd[i] != nil:
			return Mem{Base: base, Index: odd[i], Scale: 1}
		default:
			return Mem{Base: base, Index: step, Scale: uint8(i)}
		}
	}
}

func (t transform) columns() {
	inputs := len(t.matrix[0])
	src, middle, count := vec.LoadArg("src"), GP64(), GP64()
	ADDQ(t.channel, src)
	MOVQ(t.stack, middle)
	MOVQ(U32(inputs), count)
	row := strided(vec.LoadArg("srcRow"), inputs)
	vec.Repeat("column", count, func() {
		t.apply(func(i int) Mem { return row(src, i) }, func(i int, v Register) {
			t.Move(v, Mem{Base: middle, Disp: i * inputs * t.Bytes})
		})
		ADDQ(vec.Arg("srcCol"), src)
		ADDQ(U8(t.Bytes), middle)
	})
}

func (t transform) rows() {
	dst, middle, count := vec.LoadArg("dst"), GP64(), GP64()
	ADDQ(t.channel, dst)
	MOVQ(t.stack, middle)
	col := strided(vec.LoadArg("dstCol"), len(t.matrix))
	store := func(j int, v Register) { t.Move(v, col(dst, j)) }
	var factors Register
	if t.final {
		factors = vec.LoadArg("factors")
		MOVQ(vec.Arg("rows"), count)
		bias := vec.LoadArg("finish", "bias")
		vec.SkipIfNil("biased", bias, func() { t.Move(Mem{Base: bias, Index: t.channel, Scale: 1}, t.bias) })
		store = t.finisher(dst, factors, col)
	} else {
		MOVQ(U32(len(t.matrix)), count)
	}
	vec.Repeat("row", count, func() {
		t.apply(func(j int) Mem { return Mem{Base: middle, Disp: j * t.Bytes} }, store)
		ADDQ(vec.Arg("dstRow"), dst)
		ADDQ(U32(len(t.matrix[0])*t.Bytes), middle)
		if t.final {
			ADDQ(U8(factorRowBytes), factors)
		}
	})
}

// factorRowBytes is the step between the rows of an output transform's factors.
const factorRowBytes = 16

// finisher returns the code that finishes and stores a column of the current row.
func (t transform) finisher(dst, factors Register, col func(Register, int) Mem) func(int, Register) {
	cols, addend, distance := vec.LoadArg("cols"), vec.LoadArg("finish", "addend"), vec.LoadArg("finish", "addend")
	SUBQ(vec.Arg("dst"), distance)
	return func(j int, v Register) {
		label := func(name string) string { return fmt.Sprint(name, j) }
		CMPQ(cols, U8(j))
		JLE(LabelRef(label("clipped")))
		t.Broadcast(Mem{Base: factors, Disp: j * t.Size}, t.factor)
		VFMADD213PS(t.bias, t.factor, v)
		vec.SkipIfNil(label("added"), addend, func() {
			row := GP64()
			LEAQ(Mem{Base: dst, Index: distance, Scale: 1}, row)
			t.Add(col(row, j), v, v)
		})
		vec.SkipUnless(label("store"), vec.Arg("finish", "relu"), func() { t.ReLU(v, t.zero) })
		t.Move(v, col(dst, j))
		Label(label("clipped"))
	}
}
