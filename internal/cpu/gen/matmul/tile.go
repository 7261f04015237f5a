package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

const (
	tileRows = 6
	// A fetcher takes fetchLines for each unrolling steps; fetch.go counts on their ratio.
	unrolling, fetchLines = 8, 4
)

func (g *generator) tiles() {
	arithmetics := []arithmetic{fma32, fma64, pairs16}
	if g.unit == avx512 {
		arithmetics = append(arithmetics, quads8, pairsBF16)
	}
	for _, a := range arithmetics {
		g.table("tiles"+a.name+g.name, "strip", tileRows, g.tileVectors, func(rows, vectors int) string {
			name := fmt.Sprintf("tile%s%s_%dx%d", a.name, g.name, rows, vectors)
			return g.function(name, "strip", tile{g, a, rows, vectors}.write)
		})
	}
}

// A tile is a kernel that keeps rows × vectors sums in registers.
type tile struct {
	*generator
	math          arithmetic
	rows, vectors int
}

// The general registers of a tile's loops.
var (
	a0, a3, aRow, aStep = RSI, RDI, RBX, RCX
	b, bStep, bAhead    = RDX, R8, R9
	steps               = R10
	address             = R11
	column              = R14 // in bytes of sums
)

func (t tile) sum(row, vector int) Physical { return t.vector(row*t.vectors + vector) }

func (t tile) eachSum(do func(sum Physical)) {
	for i := range t.rows * t.vectors {
		do(t.vector(i))
	}
}

func (t tile) write() {
	t.MOVQ(t.field("column"), column)
	t.Label("tile")
	t.MOVQ(t.field("a"), a0)
	t.MOVQ(t.field("aRow"), aRow)
	t.MOVQ(t.field("aStep"), aStep)
	t.threeRowsOn(a0, aRow, a3)
	t.MOVQ(t.field("b"), b)
	t.ADDQ(t.field("bOffset"), b)
	t.MOVQ(t.field("bStep"), bStep)
	t.MOVQ(t.field("bAhead"), bAhead)
	t.MOVQ(t.field("steps"), steps)
	t.eachSum(t.zero)
	t.TESTQ(steps, steps)
	t.JEQ(LabelRef("summed"))
	t.prefetchOutput()
	if t.math.plain {
		t.unless("ragged", "whole")
		t.loadEdge()
		t.loop("edge", true)
		t.JMP(LabelRef("summed"))
		t.Label("whole")
	}
	t.loop("step", false)
	t.Label("summed")
	t.epilogue()
	t.MOVQ(t.field("bPanel"), b)
	t.ADDQ(b, t.field("bOffset"))
	t.ADDQ(U32(t.vectors*t.bytes), column)
	t.DECQ(t.field("tiles"))
	t.JNE(LabelRef("tile"))
	t.MOVQ(column, t.field("column"))
}

func (t tile) prefetchOutput() {
	t.when("coldOutput", func() {
		t.MOVQ(t.field("c"), address)
		for range t.rows {
			for line := 0; line < t.vectors*t.bytes; line += 64 {
				t.PREFETCHT0(Mem{Base: address, Index: column, Scale: 1, Disp: line})
			}
			t.ADDQ(t.field("cRow"), address)
		}
	})
}

// unrolledLoop needs adjacent words in A, and leaves the last steps to the loop at label. It alone runs the fetchers.
func (t tile) unrolledLoop(label string, ragged bool) {
	unrolled, rest := label+"_unrolled", label+"_rest"
	// Strips of four or five rows come only at the end of a block, and so get only the commonest loop.
	takesPanels, takesAny := t.rows >= 4 && t.vectors == t.tileVectors && t.math.plain && !ragged, t.rows == tileRows
	if !takesPanels && !takesAny {
		return
	}
	t.CMPQ(aStep, U8(t.math.size))
	t.JNE(LabelRef(label))
	t.SUBQ(U8(unrolling), steps)
	t.JLT(LabelRef(rest))
	if takesPanels {
		t.CMPQ(bStep, U32(t.vectors*t.bytes))
		t.JNE(LabelRef(unrolled))
		t.panelLoop()
		t.JMP(LabelRef(rest))
	}
	if t.Label(unrolled); takesAny {
		t.rounds(unrolled+"_round", func(i int) { t.step(i*t.math.size, ragged) })
	}
	t.Label(rest)
	t.ADDQ(U8(unrolling), steps)
	t.JEQ(LabelRef("summed"))
}

// rounds is a loop of unrolled steps, with the fetchers between them.
func (t tile) rounds(label string, step func(i int)) {
	t.Label(label)
	for i := range unrolling {
		step(i)
		switch i {
		case 0:
			t.fetch("nextA", label+"_a")
		case unrolling / 2:
			t.fetch("nextB", label+"_b")
		}
	}
	t.ADDQ(U8(unrolling*t.math.size), a0)
	t.ADDQ(U8(unrolling*t.math.size), a3)
	t.SUBQ(U8(unrolling), steps)
	t.JGE(LabelRef(label))
}

// panelLoop is for a panel of B with no gaps, which the processor streams into L1 by itself. It needs few instructions
// besides the arithmetic, and prefetches two vectors of the next block in each round.
func (t tile) panelLoop() {
	width, ahead := t.vectors*t.bytes, bAhead
	t.MOVQ(t.field("trickleFrom"), ahead)
	t.ADDQ(b, ahead)
	t.rounds("panel", func(i int) {
		t.multiply(i*t.math.size, i*width, false)
		if i == 2 && t.unit == avx512 {
			t.PREFETCHT1(Mem{Base: ahead, Disp: 64})
		}
		if i == unrolling-1 {
			t.PREFETCHT1(Mem{Base: ahead})
			t.ADDQ(t.field("trickleStep"), ahead)
			t.ADDQ(U32(unrolling*width), b)
		}
	})
	t.MOVQ(t.field("bAhead"), bAhead)
}

// fetch moves a fetcher on by a few cache lines.
func (t tile) fetch(fetcher, label string) {
	field := func(name string) Mem { return t.field(fetcher + "+fetcher_" + name) }
	t.CMPQ(field("rows"), U8(0))
	t.JEQ(LabelRef(label + "_done"))
	t.MOVQ(field("at"), address)
	for line := range fetchLines {
		t.PREFETCHT1(Mem{Base: address, Disp: 64 * line})
	}
	t.ADDQ(U32(64*fetchLines), address)
	t.CMPQ(address, field("end"))
	t.JCS(LabelRef(label + "_moved"))
	t.MOVQ(field("end"), address)
	t.ADDQ(field("stride"), address)
	t.MOVQ(address, field("end"))
	t.SUBQ(field("width"), address)
	t.DECQ(field("rows"))
	t.Label(label + "_moved")
	t.MOVQ(address, field("at"))
	t.Label(label + "_done")
}

func (t tile) loop(label string, ragged bool) {
	t.unrolledLoop(label, ragged)
	t.Label(label)
	t.step(0, ragged)
	t.ADDQ(aStep, a0)
	if t.rows > 3 {
		t.ADDQ(aStep, a3)
	}
	t.DECQ(steps)
	t.JNE(LabelRef(label))
}

// step multiplies, and moves on to the next row of B.
func (t tile) step(aOffset int, ragged bool) {
	t.multiply(aOffset, 0, ragged)
	for line := 0; line < t.vectors*t.bytes; line += 64 {
		t.PREFETCHT0(Mem{Base: b, Index: bAhead, Scale: 1, Disp: line})
	}
	t.ADDQ(bStep, b)
}

// multiply adds the product of a column of A and a row of B to the sums.
func (t tile) multiply(aOffset, bOffset int, ragged bool) {
	bVector := func(i int) Physical { return t.spare(1 + i) }
	for i := range t.vectors {
		if from := (Mem{Base: b, Disp: bOffset + i*t.bytes}); ragged && i == t.vectors-1 {
			t.loadMasked(from, bVector(i))
		} else {
			t.load(from, bVector(i))
		}
	}
	for row := range t.rows {
		word := t.spare(1 + t.vectors)
		t.math.broadcast(t.Context, rowAt(row, aRow, a0, a3).Offset(aOffset), word)
		for i := range t.vectors {
			t.math.multiply(t.generator, word, bVector(i), t.sum(row, i))
		}
	}
}

// loadEdge prepares the mask for the last vector of each row. It counts in
// 32-bit lanes for every type.
func (t tile) loadEdge() {
	t.MOVQ(t.field("edge"), address)
	t.load(Mem{Base: address}, t.spare(0))
	if t.unit == avx512 {
		t.VPMOVD2M(t.spare(0), K1)
	}
}

func (t tile) loadMasked(from Mem, to Physical) {
	if t.unit == avx512 {
		t.VMOVUPS_Z(from, K1, to)
	} else {
		t.VMASKMOVPS(from, t.spare(0), to)
	}
}

func (t tile) storeMasked(from Physical, to Mem) {
	if t.unit == avx512 {
		t.VMOVUPS(from, K1, to)
	} else {
		t.VMASKMOVPS(from, t.spare(0), to)
	}
}
