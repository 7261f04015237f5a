package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// The packers wait for memory, so they need only AVX2, and are tested where there is no AMX.

const vectorBytes = 32

func packers() {
	TEXT("copyRowsAVX2", NOSPLIT, "func(p move)")
	Doc("copyRowsAVX2 copies count pieces of 64 bytes from each row into that row of tiles, which are toNext bytes apart.")
	eachPiece(1, rowBytes, func(from []Mem, to Mem) {
		low, high := YMM(), YMM()
		VMOVDQU(from[0], low)
		VMOVDQU(from[0].Offset(vectorBytes), high)
		VMOVDQU(low, to)
		VMOVDQU(high, to.Offset(vectorBytes))
	})

	TEXT("weavePairsAVX2", NOSPLIT, "func(p move)")
	Doc("weavePairsAVX2 makes each row of count tiles, which are toNext bytes apart, from 16 elements of two rows.")
	eachPiece(2, 2*side, func(from []Mem, to Mem) {
		first, second := YMM(), YMM()
		VPERMQ(U8(0xd8), from[0], first)
		VPERMQ(U8(0xd8), from[1], second)
		low, high := interleave(VPUNPCKLWD, VPUNPCKHWD, first, second)
		VMOVDQU(low, to)
		VMOVDQU(high, to.Offset(vectorBytes))
	})

	TEXT("weaveQuadsAVX2", NOSPLIT, "func(p move)")
	Doc("weaveQuadsAVX2 is weavePairsAVX2 for bytes, and four rows.")
	eachPiece(4, side, func(from []Mem, to Mem) {
		var rows [4]Register
		for i := range rows {
			row := YMM()
			VBROADCASTI128(from[i], row)
			rows[i] = row
		}
		pairs := func(x, y Register) Register { // The upper half gets the last eight columns.
			low, high := interleave(VPUNPCKLBW, VPUNPCKHBW, x, y)
			VPBLENDD(U8(0xf0), high, low, low)
			return low
		}
		low, high := interleave(VPUNPCKLWD, VPUNPCKHWD, pairs(rows[0], rows[1]), pairs(rows[2], rows[3]))
		low, high = interleaveHalves(low, high)
		VMOVDQU(low, to)
		VMOVDQU(high, to.Offset(vectorBytes))
	})
	transposeTiles()
	copyRuns()
}

func copyRuns() {
	TEXT("copyRunsAVX2", NOSPLIT, "func(p move)")
	Doc("copyRunsAVX2 copies count bytes, at least 16, from each row. The copies are toNext bytes apart.")
	to, from, rows, last := vec.LoadArg("to"), vec.LoadArg("from"), vec.LoadArg("rows"), vec.LoadArg("count")
	CMPQ(last, U8(vectorBytes))
	JLT(LabelRef("narrow"))
	for _, width := range []struct {
		name   string
		vector VecVirtual
	}{{"wide", YMM()}, {"narrow", XMM()}} {
		at, bytes := GP64(), U8(width.vector.Size())
		move := func(at Register) {
			VMOVDQU(Mem{Base: from, Index: at, Scale: 1}, width.vector)
			VMOVDQU(width.vector, Mem{Base: to, Index: at, Scale: 1})
		}
		Label(width.name)
		SUBQ(bytes, last)
		vec.Repeat(width.name+"Row", rows, func() {
			XORL(at.As32(), at.As32())
			Label(width.name + "Vector")
			move(at)
			ADDQ(bytes, at)
			CMPQ(at, last)
			JLT(LabelRef(width.name + "Vector"))
			move(last) // It overlaps the one before.
			ADDQ(vec.Arg("fromRow"), from)
			ADDQ(vec.Arg("toNext"), to)
		})
		vec.End()
	}
}

// eachPiece writes the loops of a kernel that makes each row of a tile from so many bytes of a group of rows.
func eachPiece(group, bytes int, body func(from []Mem, to Mem)) {
	row, fromRow, toRow, rows := vec.LoadArg("from"), vec.LoadArg("fromRow"), vec.LoadArg("to"), vec.LoadArg("rows")
	vec.Repeat("row", rows, func() {
		at, to, count := GP64(), GP64(), vec.LoadArg("count")
		var from []Mem
		for range group {
			start := GP64()
			MOVQ(row, start)
			ADDQ(fromRow, row)
			from = append(from, Mem{Base: start, Index: at, Scale: 1})
		}
		XORL(at.As32(), at.As32())
		MOVQ(toRow, to)
		vec.Repeat("piece", count, func() {
			body(from, Mem{Base: to})
			ADDQ(U8(bytes), at)
			ADDQ(vec.Arg("toNext"), to)
		})
		ADDQ(U8(rowBytes), toRow)
	})
	vec.End()
}

func interleave(low, high func(...Op), x, y Register) (Register, Register) {
	first, second := YMM(), YMM()
	low(y, x, first)
	high(y, x, second)
	return first, second
}

func interleaveHalves(x, y Register) (Register, Register) {
	pick := func(halves U8) func(...Op) { return func(o ...Op) { VPERM2I128(halves, o[0], o[1], o[2]) } }
	return interleave(pick(0x20), pick(0x31), x, y)
}

func transposeTiles() {
	TEXT("transposeTilesAVX2", NOSPLIT, "func(p move)")
	Doc("transposeTilesAVX2 transposes the 32-bit words of count tiles where they lie, from to on.")
	const half = side / 2
	tile, count, spare := vec.LoadArg("to"), vec.LoadArg("count"), AllocLocal(half*vectorBytes)
	quarter := func(i, j int) Mem { return Mem{Base: tile, Disp: i*half*rowBytes + j*vectorBytes} }
	vec.Repeat("tile", count, func() {
		transposeQuarter(quarter(0, 0), quarter(0, 0), rowBytes)
		transposeQuarter(quarter(0, 1), spare, vectorBytes)
		transposeQuarter(quarter(1, 0), quarter(0, 1), rowBytes)
		transposeQuarter(quarter(1, 1), quarter(1, 1), rowBytes)
		for i := range half {
			row := YMM()
			VMOVDQU(spare.Offset(i*vectorBytes), row)
			VMOVDQU(row, quarter(1, 0).Offset(i*rowBytes))
		}
		ADDQ(U32(tileBytes), tile)
	})
	vec.End()
}

// transposeQuarter transposes 8×8 words. Its loads put rows i and i+4 in one register, which saves a round of shuffles.
func transposeQuarter(from, to Mem, toRow int) {
	var r [8]Register
	for i := range r {
		v, at := YMM(), from.Offset(i%4*rowBytes+i/4*16)
		VBROADCASTI128(at, v)
		VINSERTI128(U8(1), at.Offset(4*rowBytes), v, v)
		r[i] = v
	}
	for i := 0; i < len(r); i += 4 {
		low01, high01 := interleave(VPUNPCKLDQ, VPUNPCKHDQ, r[i], r[i+1])
		low23, high23 := interleave(VPUNPCKLDQ, VPUNPCKHDQ, r[i+2], r[i+3])
		r[i], r[i+1] = interleave(VPUNPCKLQDQ, VPUNPCKHQDQ, low01, low23)
		r[i+2], r[i+3] = interleave(VPUNPCKLQDQ, VPUNPCKHQDQ, high01, high23)
	}
	for i, row := range r {
		VMOVDQU(row, to.Offset(i*toRow))
	}
}
