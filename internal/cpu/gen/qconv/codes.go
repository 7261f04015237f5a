package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

var avx2 = vec.Float32AVX2

// widen takes four pixels at a time, and then one.
func widen(name string, bits int) {
	TEXT(name, NOSPLIT, "func(p widening)")
	if bits == 4 {
		splatConstant(avx2, 0x0f0f0f0f, Y2)
	} else {
		avx2.Splat(vec.LoadArg("flip"), Y2)
	}
	spread := func(v, shifted, constant Register) {
		if bits == 8 {
			VPXOR(constant, v, v)
			return
		}
		VPMOVZXBW(X0, v)
		VPSLLW(U8(4), v, shifted)
		VPOR(shifted, v, v)
		VPAND(constant, v, v)
	}
	src, dst := vec.LoadArg("src"), vec.LoadArg("dst")
	from, to := Mem{Base: src}, Mem{Base: GP64()}
	vec.Repeat("row", vec.LoadArg("rows"), func() {
		left := vec.LoadArg("pixels")
		MOVQ(dst, to.Base)
		loop := func(label string, pixels int, body func()) {
			CMPQ(left, U8(pixels))
			JLT(LabelRef(label + "End"))
			Label(label)
			body()
			ADDQ(U8(pixels*bits), src)
			ADDQ(U8(pixels*8), to.Base)
			SUBQ(U8(pixels), left)
			CMPQ(left, U8(pixels))
			JGE(LabelRef(label))
			Label(label + "End")
		}
		loop("four", 4, func() {
			VMOVDQU(from, map[int]Register{4: X0, 8: Y0}[bits])
			spread(Y0, Y1, Y2)
			VMOVDQU(Y0, to)
		})
		loop("one", 1, func() {
			map[int]func(a, b Op){4: VMOVD, 8: VMOVQ}[bits](from, X0)
			spread(X0, X1, X2)
			VMOVQ(X0, to)
		})
		ADDQ(vec.Arg("srcSkip"), src)
		ADDQ(vec.Arg("dstRow"), dst)
	})
	vec.End()
}

// requantize takes four pixels of a block at a time. Packing saturates, which does most of the clamping.
func requantize(name string, bits int, withResidual bool) {
	TEXT(name, NOSPLIT, "func(p requantizing)")
	values := []Register{Y0, Y1, Y2, Y3}
	extra, scales, residualScales, residualZero, high, zero, low, order, last := Y4, Y5, Y6, Y7, Y8, Y9, Y10, Y11, Y12
	splat := func(field string, to Register) { avx2.Splat(vec.LoadArg(field), to) }
	splat("residualZero", residualZero)
	splat("high", high)
	splat("zero", zero)
	splat("low", low)
	if bits == 4 {
		splatConstant(avx2, 0x10011001, last) // the weights of a byte's two nibbles
	} else {
		splat("flip", last)
	}
	lanes := GP64()
	MOVQ(U64(0x0703060205010400), lanes)
	VMOVQ(lanes, vec.Low(order))
	VPMOVZXBD(vec.Low(order), order)

	sums, residual, y, factors := vec.LoadArg("sums"), vec.LoadArg("residual"), vec.LoadArg("y"), vec.LoadArg("factors")
	vec.Repeat("block", vec.LoadArg("blocks"), func() {
		VMOVUPS(Mem{Base: factors}, scales)
		VMOVUPS(Mem{Base: factors, Disp: blockBytes}, residualScales)
		at := GP64() // in eighths of a pixel
		XORQ(at, at)
		to := GP64()
		MOVQ(y, to)
		vec.Repeat("four", vec.LoadArg("fours"), func() {
			for i, v := range values {
				VCVTDQ2PS(Mem{Base: sums, Index: at, Scale: 4, Disp: i * blockBytes}, v)
				VMULPS(scales, v, v)
				if withResidual {
					VPMOVZXBD(Mem{Base: residual, Index: at, Scale: 1, Disp: 8 * i}, extra)
					VPSUBD(residualZero, extra, extra)
					VCVTDQ2PS(extra, extra)
					VMULPS(residualScales, extra, extra)
					VADDPS(extra, v, v)
				}
				VMINPS(high, v, v)
				VCVTPS2DQ(v, v)
			}
			for _, pair := range [][]Register{values[:2], values[2:]} {
				VPACKSSDW(pair[1], pair[0], pair[0])
				VPADDSW(zero, pair[0], pair[0])
			}
			VPACKUSWB(Y2, Y0, Y0)
			VPMAXUB(low, Y0, Y0)
			VPERMD(Y0, order, Y0)
			if bits == 8 {
				VPXOR(last, Y0, Y0)
				VMOVDQU(Y0, Mem{Base: to})
			} else {
				VPMADDUBSW(last, Y0, Y0)
				VEXTRACTI128(U8(1), Y0, X1)
				VPACKUSWB(X1, X0, X0)
				VMOVDQU(X0, Mem{Base: to})
			}
			ADDQ(U8(4*bits), to)
			ADDQ(U8(32), at)
		})
		ADDQ(U32(chunkPixels*blockBytes), sums)
		ADDQ(U32(chunkPixels*8), residual)
		ADDQ(U8(2*blockBytes), factors)
		ADDQ(vec.Arg("yBlock"), y)
	})
	vec.End()
}
