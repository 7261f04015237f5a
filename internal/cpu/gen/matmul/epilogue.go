package main

import (
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// The general registers of an epilogue, which the loops no longer need.
var rowStart, rowStride, scratch = RSI, RBX, RCX

// epilogue finishes the sums in the order of op.Epilogue, and stores them.
func (t tile) epilogue() {
	operand := t.spare(1)
	t.loadEdge()
	if t.math.name == quads8.name {
		t.when("removeOffset", t.removeOffset)
	}
	t.unless("anyFinish", "finished")
	t.when("addPartial", func() { t.addMatrix("partial") })
	if t.math.scale != nil {
		t.when("scale", func() {
			t.math.broadcast(t.Context, t.field(t.math.alpha), operand)
			t.eachSum(func(sum Physical) { t.math.scale(t.Context, operand, sum, sum) })
		})
	}
	t.when("addBias", func() { t.addMatrix("bias") })
	t.when("addResidual", func() { t.addMatrix("residual") })
	t.zero(operand)
	if t.math.number == float32s {
		t.when("saveMask", func() { t.saveMask(operand) })
	}
	t.when("rectify", func() {
		// Of a NaN and a number, the maximum is its first operand here.
		t.eachSum(func(sum Physical) { t.math.max(t.Context, sum, operand, sum) })
	})
	if t.math.number == float32s {
		t.when("applyMask", t.applyMask)
	}
	t.when("addOld", func() { t.addMatrix("c") })
	t.Label("finished")
	t.storeSums()
}

// eachPlace visits the sums with their places in a matrix that has bits for each element.
func (t tile) eachPlace(matrix string, bits int, visit func(sum Physical, at Mem, last bool)) {
	shrink := 8 * t.math.size / bits
	t.MOVQ(column, rowStart)
	if shrink > 1 {
		t.SHRQ(U8(5), rowStart) // From bytes of float32 to bytes of a mask.
	}
	t.ADDQ(t.field(matrix), rowStart)
	if t.rows > 1 {
		t.MOVQ(t.field(matrix+"Row"), rowStride)
	}
	for row := range t.rows {
		if row > 0 {
			t.ADDQ(rowStride, rowStart)
		}
		for i := range t.vectors {
			visit(t.sum(row, i), Mem{Base: rowStart, Disp: i * t.bytes / shrink}, i == t.vectors-1)
		}
	}
}

func (t tile) addMatrix(matrix string) {
	t.eachPlace(matrix, 8*t.math.size, func(sum Physical, at Mem, last bool) {
		if last {
			t.loadMasked(at, t.spare(1))
			t.math.add(t.Context, t.spare(1), sum, sum)
		} else {
			t.math.add(t.Context, at, sum, sum)
		}
	})
}

// storeSums masks only where it must, as AMD's masked AVX2 stores are slow.
func (t tile) storeSums() {
	stores := func(ragged bool) {
		t.eachPlace("c", 8*t.math.size, func(sum Physical, at Mem, last bool) {
			if ragged && last {
				t.storeMasked(sum, at)
			} else {
				t.store(sum, at)
			}
		})
	}
	if t.unit == avx512 {
		stores(true)
		return
	}
	t.when("ragged", func() {
		stores(true)
		t.JMP(LabelRef("stored"))
	})
	stores(false)
	t.Label("stored")
}

func (t tile) removeOffset() {
	t.MOVQ(t.field("offsets"), rowStart)
	t.ADDQ(t.field("bOffset"), rowStart)
	for i := range t.vectors {
		t.load(Mem{Base: rowStart, Disp: i * t.bytes}, t.spare(1))
		for row := range t.rows {
			t.VPSUBD(t.spare(1), t.sum(row, i), t.sum(row, i))
		}
	}
}

func (t tile) saveMask(zero Physical) {
	const notLessOrEqual = U8(0x16)
	t.eachPlace("mask", 1, func(sum Physical, at Mem, _ bool) {
		if t.unit == avx512 {
			t.VCMPPS(notLessOrEqual, zero, sum, K2)
			t.KMOVW(K2, at)
			return
		}
		t.VCMPPS(notLessOrEqual, zero, sum, t.spare(2))
		t.VMOVMSKPS(t.spare(2), ECX)
		t.MOVB(CL, at)
	})
}

func (t tile) applyMask() {
	laneBits, keep := t.spare(1), t.spare(2)
	if t.unit == avx2 {
		t.MOVQ(U64(0x8040201008040201), scratch)
		t.VMOVQ(scratch, resized(laneBits, S128))
		t.VPMOVZXBD(resized(laneBits, S128), laneBits)
	}
	t.eachPlace("mask", 1, func(sum Physical, at Mem, _ bool) {
		if t.unit == avx512 {
			t.KMOVW(at, K2)
			t.VMOVAPS_Z(sum, K2, sum)
			return
		}
		t.VPBROADCASTB(at, keep)
		t.VPAND(laneBits, keep, keep)
		t.VPCMPEQD(laneBits, keep, keep)
		t.VANDPS(keep, sum, sum)
	})
}
