package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// An element is a type of B that a dot kernel widens as it loads.
type element struct {
	name        string
	size, wider int // bytes in B, and in A
	load        func(g *generator, from Mem, to Register)
	math        arithmetic
}

var (
	elementF32  = element{"F32", 4, 4, (*generator).load, fma32}
	elementF64  = element{"F64", 8, 8, (*generator).load, fma64}
	elementF16  = element{"F16", 2, 4, func(g *generator, from Mem, to Register) { g.VCVTPH2PS(from, to) }, fma32}
	elementBF16 = element{"BF16", 2, 4, func(g *generator, from Mem, to Register) {
		g.VPMOVZXWD(from, to)
		g.VPSLLD(U8(16), to, to)
	}, fma32}
	elementI8 = element{"I8", 1, 2, func(g *generator, from Mem, to Register) { g.VPMOVSXBW(from, to) }, pairs16}
	elementU8 = element{"U8", 1, 2, func(g *generator, from Mem, to Register) { g.VPMOVZXBW(from, to) }, pairs16}
)

const dotColumns = 4

func (g *generator) dots() {
	for _, e := range []element{elementF32, elementF64, elementF16, elementBF16, elementI8, elementU8} {
		g.table("dots"+e.name+g.name, "dots", g.skinnyRows, 2, func(rows, variant int) string {
			cols := []int{1, dotColumns}[variant-1]
			return g.function(fmt.Sprintf("dot%s%s_%dx%d", e.name, g.name, rows, cols), "dots", dot{g, e, rows, cols}.write)
		})
	}
}

// A dot is a kernel that takes rows × cols dot products at a time, each in a register.
type dot struct {
	*generator
	of         element
	rows, cols int
}

// The general registers of a dot kernel, besides a0, a3 and aRow.
var (
	b0, b3, bApart = RDX, R8, R9
	columns, out   = R11, R12
	left, groups   = R10, R13
	sumsApart      = R14
)

func (d dot) sum(row, col int) Physical { return d.vector(row*d.cols + col) }

func (d dot) write() {
	lanes := d.bytes / d.of.wider
	d.MOVQ(d.field("aRow"), aRow)
	d.MOVQ(d.field("bApart"), bApart)
	d.MOVQ(d.field("sumsApart"), sumsApart)
	d.MOVQ(d.field("b"), columns)
	d.MOVQ(d.field("sums"), out)
	d.MOVQ(d.field("groups"), groups)
	d.Label("group")
	d.MOVQ(d.field("a"), a0)
	d.threeRowsOn(a0, aRow, a3)
	d.MOVQ(columns, b0)
	d.threeRowsOn(b0, bApart, b3)
	d.MOVQ(d.field("length"), left)
	for i := range d.rows * d.cols {
		d.zero(d.vector(i))
	}
	d.Label("step")
	d.step(nil)
	d.advance(d.bytes, a0, a3)
	d.advance(lanes*d.of.size, b0, b3)
	d.SUBQ(U8(lanes), left)
	d.CMPQ(left, U8(lanes))
	d.JGE(LabelRef("step"))
	d.tail(lanes)
	d.MOVQ(out, a0)
	for row := range d.rows {
		d.threeRowsOn(a0, sumsApart, a3)
		d.addAcross(row)
		d.ADDQ(d.field("sumsRow"), a0)
	}
	d.ADDQ(d.field("bCol"), columns)
	d.ADDQ(U8(d.of.math.size), out)
	d.DECQ(groups)
	d.JNE(LabelRef("group"))
}

// tail steps back so that its vectors end with the operands, and clears the lanes that are done.
func (d dot) tail(lanes int) {
	d.TESTQ(left, left)
	d.JEQ(LabelRef("summed"))
	d.SUBQ(U8(lanes), left)
	for _, pointer := range []Register{a0, a3} {
		d.LEAQ(Mem{Base: pointer, Index: left, Scale: uint8(d.of.wider)}, pointer)
	}
	for _, pointer := range []Register{b0, b3} {
		d.LEAQ(Mem{Base: pointer, Index: left, Scale: uint8(d.of.size)}, pointer)
	}
	d.MOVQ(d.field("done"), left)
	done := d.spare(1)
	d.load(Mem{Base: left}, done)
	d.step(func(v Physical) { d.VANDNPS(v, done, v) })
	d.Label("summed")
}

func (d dot) step(loaded func(Physical)) {
	if loaded == nil {
		loaded = func(Physical) {}
	}
	bVector := d.spare(2)
	for row := range d.rows {
		d.load(rowAt(row, aRow, a0, a3), d.spare(3+row))
		loaded(d.spare(3 + row))
	}
	for col := range d.cols {
		d.of.load(d.generator, rowAt(col, bApart, b0, b3), bVector)
		loaded(bVector)
		for row := range d.rows {
			d.of.math.multiply(d.generator, d.spare(3+row), bVector, d.sum(row, col))
		}
	}
}

// addAcross adds up the lanes of each sum of a row, and adds those totals to the row at a0.
func (d dot) addAcross(row int) {
	math := d.of.math
	var totals []Physical
	for col := range d.cols {
		totals = append(totals, d.foldToLane(d.sum(row, col)))
	}
	for parts := 16 / math.size; parts > 1; parts /= 2 {
		var merged []Physical
		for i := 0; i < len(totals); i += 2 {
			first, second := totals[i], totals[min(i+1, len(totals)-1)]
			d.addNeighbours(second, first)
			merged = append(merged, first)
		}
		totals = merged
	}
	move, old := map[int]func(...Op){4: d.VMOVSS, 8: d.VMOVSD}[math.size], resized(d.spare(0), S128)
	for col := range d.cols {
		total, to := totals[col*math.size/16], rowAt(col, sumsApart, a0, a3)
		if col*math.size%16 != 0 {
			d.VPSRLDQ(U8(math.size), total, total)
		}
		move(to, old)
		math.add(d.Context, total, old, old)
		move(old, to)
	}
}

func (d dot) foldToLane(sum Physical) Physical {
	half, quarter := resized(sum, S256), resized(sum, S128)
	upper, upperLane := resized(d.spare(0), S256), resized(d.spare(0), S128)
	if d.unit == avx512 {
		d.VEXTRACTF64X4(U8(1), sum, upper)
		d.of.math.add(d.Context, upper, half, half)
		d.VEXTRACTF32X4(U8(1), half, upperLane)
	} else {
		d.VEXTRACTF128(U8(1), half, upperLane)
	}
	d.of.math.add(d.Context, upperLane, quarter, quarter)
	return quarter
}

func (d dot) addNeighbours(from, to Physical) {
	switch d.of.math.number {
	case float32s:
		d.VHADDPS(from, to, to)
	case float64s:
		d.VHADDPD(from, to, to)
	default:
		d.VPHADDD(from, to, to)
	}
}
