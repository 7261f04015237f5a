package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

var nibbleScale, nibbleZero, nibbleShifts = Y8, Y9, Y10

// recode writes a kernel that converts each block of each pixel.
func recode(name string, prepare func(), convert func(floats, codes Mem)) {
	TEXT(name, NOSPLIT, "func(p recoding)")
	VBROADCASTSS(vec.Arg("scale"), nibbleScale)
	VBROADCASTSS(vec.Arg("zero"), nibbleZero)
	shifts := GP64()
	MOVQ(U64(0x1c1814100c080400), shifts)
	VMOVQ(shifts, vec.Low(nibbleShifts))
	VPMOVZXBD(vec.Low(nibbleShifts), nibbleShifts)
	prepare()
	floats, codes, blockBytes := vec.LoadArg("floats"), vec.LoadArg("codes"), vec.LoadArg("blockBytes")
	vec.Repeat("pixel", vec.LoadArg("pixels"), func() {
		from, to := GP64(), GP64()
		MOVQ(floats, from)
		MOVQ(codes, to)
		vec.Repeat("block", vec.LoadArg("blocks"), func() {
			convert(Mem{Base: from}, Mem{Base: to})
			ADDQ(U8(32), from)
			ADDQ(blockBytes, to)
		})
		ADDQ(vec.Arg("pixelBytes"), floats)
		ADDQ(U8(4), codes)
	})
	vec.End()
}

func fromNibbles() {
	mask := Y2
	recode("fromNibbles", func() { splatConstant(avx2, 15, mask) }, func(floats, codes Mem) {
		VPBROADCASTD(codes, Y0)
		VPSRLVD(nibbleShifts, Y0, Y0)
		VPAND(mask, Y0, Y0)
		VCVTDQ2PS(Y0, Y0)
		VSUBPS(nibbleZero, Y0, Y0)
		VMULPS(nibbleScale, Y0, Y0)
		VMOVUPS(Y0, floats)
	})
}

func toNibbles() {
	const fifteen, isNumber = 0x41700000, 7
	low, high, zero := Y2, Y3, Y4
	recode("toNibbles", func() {
		avx2.Zero(low)
		splatConstant(avx2, fifteen, high)
		VSUBPS(nibbleZero, low, low)
		VSUBPS(nibbleZero, high, high)
		VCVTPS2DQ(nibbleZero, zero)
	}, func(floats, codes Mem) {
		VMOVUPS(floats, Y0)
		VCMPPS(U8(isNumber), Y0, Y0, Y1)
		VANDPS(Y1, Y0, Y0)
		VDIVPS(nibbleScale, Y0, Y0)
		VMAXPS(low, Y0, Y0)
		VMINPS(high, Y0, Y0)
		VCVTPS2DQ(Y0, Y0)
		VPADDD(zero, Y0, Y0)
		VPSLLVD(nibbleShifts, Y0, Y0)
		VEXTRACTI128(U8(1), Y0, X1)
		VPOR(X1, X0, X0)
		for _, order := range []U8{0x4e, 0xb1} {
			VPSHUFD(order, X0, X1)
			VPOR(X1, X0, X0)
		}
		VMOVD(X0, codes)
	})
}
