package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// A recoding kernel keeps these for its whole run. nibbleMasks has 15 where each lane's nibble lies in a block.
var codeScale, codeZero, codeFlip, nibbleShifts, nibbleMasks, zeroCode = Y8, Y9, Y10, Y11, Y12, Y13

func beginRecoding(name string, bits int) {
	TEXT(fmt.Sprint(name, bits), NOSPLIT, "func(p recoding)")
	VBROADCASTSS(vec.Arg("scale"), codeScale)
	VBROADCASTSS(vec.Arg("zero"), codeZero)
	if bits == 8 {
		VPBROADCASTD(vec.Arg("flip"), codeFlip)
		return
	}
	shifts := GP64()
	MOVQ(U64(0x1c1814100c080400), shifts)
	VMOVQ(shifts, vec.Low(nibbleShifts))
	VPMOVZXBD(vec.Low(nibbleShifts), nibbleShifts)
	splatConstant(avx2, 15, nibbleMasks)
	VPSLLVD(nibbleShifts, nibbleMasks, nibbleMasks)
}

// eachBlock converts each block of each pixel, and ends the kernel. nextPixel moves the codes on.
func eachBlock(convert func(floats, codes Mem), nextPixel func(codes Register)) {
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
		nextPixel(codes)
	})
	vec.End()
}

func adjacentPixels(bits int) func(Register) { return func(codes Register) { ADDQ(U8(bits), codes) } }

// loadCodes reads a block in a form whose greatest, byte by byte, has the greatest codes: a nibble alone in each lane, or eight unsigned bytes.
func loadCodes(bits int, codes Mem, to Register) {
	if bits == 4 {
		VPBROADCASTD(codes, to)
		VPAND(nibbleMasks, to, to)
	} else {
		VMOVQ(codes, vec.Low(to))
		VPXOR(codeFlip, to, to)
	}
}

// storeFloats writes the values of the codes that loadCodes left in Y0.
func storeFloats(bits int, floats Mem) {
	if bits == 4 {
		VPSRLVD(nibbleShifts, Y0, Y0)
	} else {
		VPMOVZXBD(X0, Y0)
	}
	VCVTDQ2PS(Y0, Y0)
	VSUBPS(codeZero, Y0, Y0)
	VMULPS(codeScale, Y0, Y0)
	VMOVUPS(Y0, floats)
}

func toFloats(bits int) {
	beginRecoding("toFloats", bits)
	eachBlock(func(floats, codes Mem) {
		loadCodes(bits, codes, Y0)
		storeFloats(bits, floats)
	}, adjacentPixels(bits))
}

func poolToFloats(bits int) {
	beginRecoding("poolToFloats", bits)
	taps, tap := vec.LoadArg("taps"), GP64()
	eachBlock(func(floats, codes Mem) {
		MOVQ(taps, tap)
		avx2.Zero(Y0)
		vec.Repeat("pair", vec.LoadArg("tapPairs"), func() {
			for i, v := range []Register{Y1, Y2} {
				distance := GP64()
				MOVQ(Mem{Base: tap, Disp: 8 * i}, distance)
				loadCodes(bits, codes.Idx(distance, 1), v)
				VPMAXUB(v, Y0, Y0)
			}
			ADDQ(U8(16), tap)
		})
		storeFloats(bits, floats)
	}, func(Register) { MOVQ(tap, taps) })
}

// beginRounding starts a kernel, and returns what turns the floats in Y0 into codes, one in each lane.
func beginRounding(name string, bits int) (round func()) {
	const isNumber = 7
	low, high := Y2, Y3
	beginRecoding(name, bits)
	avx2.Zero(low)
	splatConstant(avx2, 1<<bits-1, high)
	VCVTDQ2PS(high, high)
	VSUBPS(codeZero, low, low)
	VSUBPS(codeZero, high, high)
	VCVTPS2DQ(codeZero, zeroCode)
	return func() {
		VCMPPS(U8(isNumber), Y0, Y0, Y1)
		VANDPS(Y1, Y0, Y0)
		VDIVPS(codeScale, Y0, Y0)
		VMAXPS(low, Y0, Y0)
		VMINPS(high, Y0, Y0)
		VCVTPS2DQ(Y0, Y0)
		VPADDD(zeroCode, Y0, Y0)
	}
}

// eightsToCodes gives each code a block of its own, which it fills up with the zero point.
func eightsToCodes(bits int) {
	round, padding := beginRounding("eightsToCodes", bits), Y5
	splatConstant(avx2, map[int]uint32{4: 0x11111111, 8: 0x01010101}[bits], padding)
	VPMULLD(zeroCode, padding, padding)
	if bits == 8 {
		VPSLLQ(U8(8), padding, padding)
		VPXOR(codeFlip, padding, padding)
	} else {
		VPSLLD(U8(4), padding, padding)
	}
	floats, codes := Mem{Base: vec.LoadArg("floats")}, Mem{Base: vec.LoadArg("codes")}
	vec.Repeat("eight", vec.LoadArg("blocks"), func() {
		VMOVUPS(floats, Y0)
		round()
		blocks := []Register{Y0}
		if bits == 8 {
			VEXTRACTI128(U8(1), Y0, X1)
			VPMOVZXDQ(X0, Y0)
			VPMOVZXDQ(X1, Y1)
			blocks = append(blocks, Y1)
		}
		for i, v := range blocks {
			VPXOR(padding, v, v)
			VMOVDQU(v, codes.Offset(32*i))
		}
		ADDQ(U8(32), floats.Base)
		ADDQ(U8(8*bits), codes.Base)
	})
	vec.End()
}

func toCodes(bits int) {
	round, lanes := beginRounding("toCodes", bits), Y5
	VMOVDQU(Mem{Base: vec.LoadArg("lanes")}, lanes)
	eachBlock(func(floats, codes Mem) {
		VMASKMOVPS(floats, lanes, Y0)
		round()
		if bits == 8 {
			VEXTRACTI128(U8(1), Y0, X1)
			VPACKUSDW(X1, X0, X0)
			VPACKUSWB(X0, X0, X0)
			VPXOR(vec.Low(codeFlip), X0, X0)
			VMOVQ(X0, codes)
			return
		}
		VPSLLVD(nibbleShifts, Y0, Y0)
		VEXTRACTI128(U8(1), Y0, X1)
		VPOR(X1, X0, X0)
		for _, order := range []U8{0x4e, 0xb1} {
			VPSHUFD(order, X0, X1)
			VPOR(X1, X0, X0)
		}
		VMOVD(X0, codes)
	}, adjacentPixels(bits))
}
