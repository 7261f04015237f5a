package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A kernel of one row takes panelStreams panels at once, and one of two rows half as many.
const panelStreams, mostPanelRows = 4, 2

func (g *generator) panelRows() {
	arithmetics := []arithmetic{fma32, fma64}
	if g.unit == avx512 {
		arithmetics = append(arithmetics, pairsBF16)
	}
	for _, a := range arithmetics {
		g.table("panelRows"+a.name+g.name, "panelRow", mostPanelRows, 2, func(rows, variant int) string {
			panels := []int{1, panelStreams / rows}[variant-1]
			return g.function(fmt.Sprintf("panelRow%s%s_%dx%d", a.name, g.name, rows, panels), "panelRow", panelRow{g, a, rows, panels}.write)
		})
	}
}

// A panelRow is a kernel that multiplies rows of A by some packed panels of B, with all its sums in registers.
type panelRow struct {
	*generator
	math         arithmetic
	rows, panels int
}

// eachVector visits the vectors of one step of B, with the sum that each has in a row.
func (p panelRow) eachVector(row int, do func(panel, offset int, sum Physical)) {
	for i := range p.panels * p.tileVectors {
		do(i/p.tileVectors, i%p.tileVectors*p.bytes, p.vector(i*p.rows+row))
	}
}

func (p panelRow) write() {
	p.MOVQ(p.field("a"), a0)
	p.MOVQ(p.field("aRow"), aRow)
	p.MOVQ(p.field("b"), b0)
	p.MOVQ(p.field("bApart"), bApart)
	p.threeRowsOn(b0, bApart, b3)
	p.MOVQ(p.field("steps"), steps)
	for i := range p.rows * p.panels * p.tileVectors {
		p.zero(p.vector(i))
	}
	p.Label("step")
	p.step()
	p.DECQ(steps)
	p.JNE(LabelRef("step"))

	apart := sumsRow
	p.MOVQ(p.field("sums"), sums0)
	p.MOVQ(p.field("sumsApart"), apart)
	for row := range p.rows {
		p.threeRowsOn(sums0, apart, sums3)
		p.eachVector(row, func(panel, offset int, sum Physical) {
			to := rowAt(panel, apart, sums0, sums3).Offset(offset)
			p.math.add(p.Context, to, sum, sum)
			p.store(sum, to)
		})
		p.ADDQ(p.field("sumsRow"), sums0)
	}
}

func (p panelRow) step() {
	const prefetchAhead = 512
	loaded := p.spare(1)
	for row := range p.rows {
		p.math.broadcast(p.Context, rowAt(row, aRow, a0), p.spare(2+row))
	}
	p.eachVector(0, func(panel, offset int, first Physical) {
		from := rowAt(panel, bApart, b0, b3).Offset(offset)
		p.load(from, loaded)
		for row := range p.rows {
			p.math.multiply(p.generator, p.spare(2+row), loaded, p.vector(int(first.PhysicalIndex())+row))
		}
		if offset%64 == 0 {
			p.PREFETCHT0(from.Offset(prefetchAhead))
		}
	})
	p.advance(p.math.size, a0)
	p.ADDQ(U32(p.tileVectors*p.bytes), b0)
	p.ADDQ(U32(p.tileVectors*p.bytes), b3)
}
