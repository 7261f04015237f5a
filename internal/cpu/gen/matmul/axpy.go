package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// Bytes widened to whole lanes.
var (
	whole32 = arithmetic{"I32", int32s, func(g *generator, a, b, sum Physical) {
		g.VPMULLD(b, a, g.spare(0))
		g.VPADDD(g.spare(0), sum, sum)
	}, false}
	laneI8 = element{"I8", 1, 4, func(g *generator, from Mem, to Register) { g.VPMOVSXBD(from, to) }, whole32}
	laneU8 = element{"U8", 1, 4, func(g *generator, from Mem, to Register) { g.VPMOVZXBD(from, to) }, whole32}
)

const axpyDepth = 4

func (g *generator) axpys() {
	for _, e := range []element{elementF32, elementF64, elementF16, elementBF16, laneI8, laneU8} {
		g.table("axpys"+e.name+g.name, "axpys", g.skinnyRows, 2, func(rows, variant int) string {
			depth := []int{1, axpyDepth}[variant-1]
			return g.function(fmt.Sprintf("axpy%s%s_%dx%d", e.name, g.name, rows, depth), "axpys", axpy{g, e, rows, depth}.write)
		})
	}
}

// An axpy is a kernel that adds multiples of depth rows of B to rows of sums in
// memory. The factors stay in registers while it runs along the rows.
type axpy struct {
	*generator
	of          element
	rows, depth int
}

// The general registers of an axpy kernel. Those that point into B are as in a dot kernel.
var firstRow, factors, sums0, sums3, sumsRow = R11, R12, RSI, RDI, RBX

func (x axpy) factor(row, k int) Physical { return x.vector(row*x.depth + k) }

func (x axpy) write() {
	x.MOVQ(x.field("a"), factors)
	x.MOVQ(x.field("b"), firstRow)
	x.MOVQ(x.field("bApart"), bApart)
	x.MOVQ(x.field("sumsRow"), sumsRow)
	x.MOVQ(x.field("groups"), groups)
	x.Label("group")
	x.loadFactors()
	x.MOVQ(x.field("sums"), sums0)
	x.threeRowsOn(sums0, sumsRow, sums3)
	x.MOVQ(firstRow, b0)
	x.threeRowsOn(b0, bApart, b3)
	x.MOVQ(x.field("vectors"), left)
	x.TESTQ(left, left)
	x.JEQ(LabelRef("tail"))
	x.Label("vector")
	x.step()
	x.advance(x.bytes, sums0, sums3)
	x.advance(x.bytes/x.of.wider*x.of.size, b0, b3)
	x.DECQ(left)
	x.JNE(LabelRef("vector"))
	x.Label("tail")
	x.CMPQ(x.field("overlap"), U8(0))
	x.JEQ(LabelRef("done"))
	x.SUBQ(x.field("overlap"), b0)
	x.SUBQ(x.field("overlap"), b3)
	x.step()
	x.Label("done")
	x.ADDQ(x.field("bRow"), firstRow)
	x.ADDQ(x.field("aStep"), factors)
	x.DECQ(groups)
	x.JNE(LabelRef("group"))
}

func (x axpy) loadFactors() {
	x.MOVQ(factors, b0)
	for k := range x.depth {
		x.MOVQ(b0, left)
		for row := range x.rows {
			x.of.math.broadcast(x.Context, Mem{Base: left}, x.factor(row, k))
			if row+1 < x.rows {
				x.ADDQ(x.field("aRow"), left)
			}
		}
		x.ADDQ(x.field("aApart"), b0)
	}
}

func (x axpy) step() {
	bVector := x.spare(1)
	for row := range x.rows {
		x.load(rowAt(row, sumsRow, sums0, sums3), x.spare(2+row))
	}
	for k := range x.depth {
		x.of.load(x.generator, rowAt(k, bApart, b0, b3), bVector)
		for row := range x.rows {
			x.of.math.multiply(x.generator, x.factor(row, k), bVector, x.spare(2+row))
		}
	}
	for row := range x.rows {
		x.store(x.spare(2+row), rowAt(row, sumsRow, sums0, sums3))
	}
}
