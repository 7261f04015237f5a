package main

import (
	"fmt"

	"github.com/tenon/tenon/internal/cpu/a64"
	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

// The general registers that point at the block at hand, and the vectors that a recoding kernel keeps for its whole run.
const (
	blockFloats, blockCodes           = 1, 2
	neonScale, neonZero, neonConstant = 8, 9, 10 // The constant is 15 in each byte for nibbles, and otherwise the flip.
)

func writeNEONRecoding(f *neon.File, bits int) {
	const taps, tap, pairs, address = 7, 8, 9, 10
	const zeroCode = 11 // a vector
	kernel := func(name string, prepare, convert func(), nextPixel func(codes int)) {
		f.Kernel(fmt.Sprint(name, bits), "recoding", func() { neonEachBlock(f, bits, prepare, convert, nextPixel) })
	}
	adjacentPixels := func(codes int) { f.Advance(bits, codes) }
	kernel("toCodes", func() {
		f.Do("fcvtns.4s", zeroCode, neonZero)
		f.Do("uzp1.8h", zeroCode, zeroCode, zeroCode)
	}, func() { neonRound(f, bits, zeroCode) }, adjacentPixels)
	kernel("toFloats", func() {}, func() {
		neonLoadCodes(f, bits, blockCodes, 0)
		neonStoreFloats(f)
	}, adjacentPixels)
	kernel("poolToFloats", func() { f.Get(taps, "taps") }, func() {
		f.Go("MOVD R%d, R%d", taps, tap)
		f.Zero(0)
		f.Get(pairs, "tapPairs")
		f.Repeat(pairs, func() {
			for range 2 {
				f.Go("MOVD.P 8(R%d), R%d", tap, address)
				f.Add(address, address, blockCodes)
				neonLoadCodes(f, bits, address, 1)
				f.Do("umax.16b", 0, 0, 1)
			}
		})
		neonStoreFloats(f)
	}, func(int) { f.Go("MOVD R%d, R%d", tap, taps) })
}

// neonEachBlock converts each block of each pixel. convert moves blockFloats on, and nextPixel the codes.
func neonEachBlock(f *neon.File, bits int, prepare, convert func(), nextPixel func(codes int)) {
	const floats, codes, pixels, blocks = 3, 4, 5, 6
	for v, field := range []string{"scale", "zero"} {
		f.Go("MOVWU %s, R%d", f.Field(field), floats)
		f.Do("dup.4s", neonScale+v, floats)
	}
	if bits == 4 {
		f.Do("movi.16b", neonConstant, 15)
	} else {
		splatField(f, neonConstant, "flip")
	}
	prepare()
	f.Get(floats, "floats")
	f.Get(codes, "codes")
	f.Get(pixels, "pixels")
	f.Repeat(pixels, func() {
		f.Go("MOVD R%d, R%d", floats, blockFloats)
		f.Go("MOVD R%d, R%d", codes, blockCodes)
		f.Get(blocks, "blocks")
		f.Repeat(blocks, func() {
			convert()
			f.AddField(blockCodes, "blockBytes")
		})
		f.AddField(floats, "pixelBytes")
		nextPixel(codes)
	})
}

// neonLoadCodes reads a block as eight unsigned bytes.
func neonLoadCodes(f *neon.File, bits, address, v int) {
	const upper = 2
	if f.Do("ldr"+a64.Width(bits), v, address, 0); bits == 8 {
		f.Do("eor.16b", v, v, neonConstant)
		return
	}
	f.Do("ushr.16b", upper, v, 4)
	f.Do("and.16b", v, v, neonConstant)
	f.Do("zip1.16b", v, v, upper)
}

// neonStoreFloats writes the values of the codes in the first vector.
func neonStoreFloats(f *neon.File) {
	f.Do("uxtl.8h", 0, 0)
	f.Do("ext.16b", 1, 0, 0, 8)
	f.Do("uxtl.4s", 1, 1)
	f.Do("uxtl.4s", 0, 0)
	for v := range 2 {
		f.Do("scvtf.4s", v, v)
		f.Do("fsub.4s", v, v, neonZero)
		f.Do("fmul.4s", v, v, neonScale)
		f.Do("str.q advancing", v, blockFloats, neon.Bytes)
	}
}

// neonRound writes a block's codes. Converting makes NaN 0, and narrowing saturates, which does most of the clamping.
func neonRound(f *neon.File, bits, zeroCode int) {
	for v := range 2 {
		f.Do("ldr.q advancing", v, blockFloats, neon.Bytes)
		f.Do("fdiv.4s", v, v, neonScale)
		f.Do("fcvtns.4s", v, v)
	}
	f.Do("sqxtn.4s", 0, 0)
	f.Do("sqxtn2.4s", 0, 1)
	f.Do("sqadd.8h", 0, 0, zeroCode)
	if f.Do("sqxtun.8h", 0, 0); bits == 4 {
		f.Do("cmhi.16b", 1, 0, neonConstant)
		f.Do("orr.16b", 0, 0, 1)
		f.Do("and.16b", 0, 0, neonConstant)
		f.Do("usra.8h", 0, 0, 4)
		f.Do("xtn.8h", 0, 0)
	} else {
		f.Do("eor.16b", 0, 0, neonConstant)
	}
	f.Do("str"+a64.Width(bits), 0, blockCodes, 0)
}
