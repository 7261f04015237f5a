package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// The passes around the products use AVX2 at every level.

func flipBytes() {
	TEXT("flipBytes", NOSPLIT, "func(p converting)")
	splatConstant(avx2, 0x80808080, Y1)
	from, to := vec.LoadArg("from"), vec.LoadArg("to")
	vec.Repeat("vector", vec.LoadArg("vectors"), func() {
		VPXOR(Mem{Base: from}, X1, X0)
		VMOVDQU(X0, Mem{Base: to})
		ADDQ(U8(16), from)
		ADDQ(U8(16), to)
	})
	vec.End()
}

// eachEight repeats body for each eight of the argument's channels.
func eachEight(body func(channel Register)) {
	channel := GP64()
	XORQ(channel, channel)
	Label("eight")
	body(channel)
	ADDQ(U8(8), channel)
	CMPQ(channel, vec.Arg("channels"))
	JLT(LabelRef("eight"))
}

func shiftSums() {
	TEXT("shiftSums", NOSPLIT, "func(p shifting)")
	sums, totals, zeros := vec.LoadArg("sums"), vec.LoadArg("totals"), vec.LoadArg("zeros")
	vec.Repeat("pixel", vec.LoadArg("pixels"), func() {
		VPBROADCASTD(Mem{Base: totals}, Y0)
		eachEight(func(channel Register) {
			stored := Mem{Base: sums, Index: channel, Scale: 4}
			VPMULLD(Mem{Base: zeros, Index: channel, Scale: 4}, Y0, Y1)
			VMOVDQU(stored, Y2)
			VPSUBD(Y1, Y2, Y2)
			VMOVDQU(Y2, stored)
		})
		ADDQ(U8(4), totals)
		ADDQ(U32(sumPitch), sums)
	})
	vec.End()
}

// splitBytes stores the low part last, so that a caller with no use for the high part can give both one place.
func splitBytes() {
	TEXT("splitBytes", NOSPLIT, "func(p splitting)")
	code, kept, moved, floor, ceiling := Y0, Y1, Y2, Y3, Y4
	avx2.Splat(vec.LoadArg("floor"), floor)
	splatConstant(avx2, 0x7f7f7f7f, ceiling)
	x, low, high, marks, at, mask := vec.LoadArg("x"), vec.LoadArg("low"), vec.LoadArg("high"), vec.LoadArg("marks"), GP64(), GP32()
	XORQ(at, at)
	vec.Repeat("vector", vec.LoadArg("vectors"), func() {
		VMOVDQU(Mem{Base: x, Index: at, Scale: 8}, code)
		VPSUBUSB(floor, code, kept)
		VPMINUB(ceiling, kept, kept)
		VPSUBB(floor, code, moved)
		VPMOVMSKB(moved, mask)
		MOVL(mask, Mem{Base: marks, Index: at, Scale: 1})
		VPSUBB(kept, code, code)
		VMOVDQU(code, Mem{Base: high, Index: at, Scale: 8})
		VMOVDQU(kept, Mem{Base: low, Index: at, Scale: 8})
		ADDQ(U8(4), at)
	})
	vec.End()
}

func restoreOutliers() {
	TEXT("restoreOutliers", NOSPLIT, "func(p restoring)")
	outlier, eights, selector, rest := vec.LoadArg("outliers"), vec.LoadArg("eights"), Y0, Y1
	vec.Repeat("outlier", vec.LoadArg("count"), func() {
		sums, weights, offset, eight := GP64(), GP64(), GP64(), GP64()
		MOVLQZX(Mem{Base: outlier}, sums)
		MOVLQZX(Mem{Base: outlier, Disp: 4}, weights)
		ADDQ(vec.Arg("sums"), sums)
		ADDQ(vec.Arg("weights"), weights)
		VPBROADCASTD(Mem{Base: outlier, Disp: 8}, selector)
		VPBROADCASTD(Mem{Base: outlier, Disp: 12}, rest)
		MOVQ(eights, eight)
		eachEight(func(channel Register) {
			stored := Mem{Base: sums, Index: channel, Scale: 4}
			MOVLQZX(Mem{Base: eight}, offset)
			VPMADDUBSW(Mem{Base: weights, Index: offset, Scale: 1}, selector, Y2)
			VPMADDWD(rest, Y2, Y2)
			VPADDD(stored, Y2, Y2)
			VMOVDQU(Y2, stored)
			ADDQ(U8(4), eight)
		})
		ADDQ(U8(16), outlier)
	})
	vec.End()
}
