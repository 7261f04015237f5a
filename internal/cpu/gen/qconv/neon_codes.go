package main

import (
	"github.com/tenon/tenon/internal/cpu/a64"
	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

func splatField(f *neon.File, v int, field string) {
	const through = 17
	f.Get(through, field)
	f.Do("dup.4s", v, through)
}

// neonWiden takes two pixels at a time, and then one.
func neonWiden(f *neon.File, bits int) {
	const src, dst, to, rows, left = 1, 2, 3, 4, 5
	const codes, upper, constant = 0, 1, 2 // vectors
	if bits == 4 {
		f.Do("movi.16b", constant, 15)
	} else {
		splatField(f, constant, "flip")
	}
	f.Get(src, "src")
	f.Get(dst, "dst")
	f.Get(rows, "rows")
	f.Repeat(rows, func() {
		f.Get(left, "pixels")
		f.Go("MOVD R%d, R%d", dst, to)
		for _, pixels := range []int{2, 1} {
			f.While(left, pixels, func() {
				f.Do("ldr"+a64.Width(pixels*bits)+" advancing", codes, src, pixels*bits)
				if bits == 4 {
					f.Do("ushr.16b", upper, codes, 4)
					f.Do("and.16b", codes, codes, constant)
					f.Do("zip1.16b", codes, codes, upper)
				} else {
					f.Do("eor.16b", codes, codes, constant)
				}
				f.Do("str"+a64.Width(pixels*8)+" advancing", codes, to, pixels*8)
			})
		}
		f.AddField(src, "srcSkip")
		f.AddField(dst, "dstRow")
	})
}

// neonRequantize takes two pixels of a block at a time. Narrowing saturates, which does most of the clamping.
func neonRequantize(f *neon.File, bits int, withResidual bool) {
	const sums, residual, factors, y, blocks, pairs, fromSums, fromResidual, to = 1, 2, 3, 4, 5, 6, 7, 8, 9
	// Vectors. The first four hold the pixels, and each kind of scale takes two.
	const extra, scales, residualScales, residualZero, high, zero, low, flip = 4, 5, 7, 9, 10, 11, 12, 13
	for i, field := range []string{"residualZero", "high", "zero", "low", "flip"} {
		splatField(f, residualZero+i, field)
	}
	for i, field := range []string{"sums", "residual", "factors", "y", "blocks"} {
		f.Get(sums+i, field)
	}
	round := func(v int) {
		f.Do("ldr.q advancing", v, fromSums, neon.Bytes)
		f.Do("scvtf.4s", v, v)
		f.Do("fmul.4s", v, v, scales+v%2)
		if withResidual {
			f.Do("ldr.s advancing", extra, fromResidual, 4)
			f.Do("uxtl.8h", extra, extra)
			f.Do("uxtl.4s", extra, extra)
			f.Do("sub.4s", extra, extra, residualZero)
			f.Do("scvtf.4s", extra, extra)
			f.Do("fmul.4s", extra, extra, residualScales+v%2) // Each product is rounded, as on every back end.
			f.Do("fadd.4s", v, v, extra)
		}
		f.Do("fminnm.4s", v, v, high)
		f.Do("fcvtns.4s", v, v)
	}
	f.Repeat(blocks, func() {
		for i := range 4 {
			f.Do("ldr.q advancing", scales+i, factors, neon.Bytes)
		}
		f.Go("MOVD R%d, R%d", sums, fromSums)
		f.Go("MOVD R%d, R%d", residual, fromResidual)
		f.Go("MOVD R%d, R%d", y, to)
		f.Get(pairs, "fours")
		f.Add(pairs, pairs, pairs)
		f.Repeat(pairs, func() {
			for _, v := range []int{0, 2} {
				round(v)
				round(v + 1)
				f.Do("sqxtn.4s", v, v)
				f.Do("sqxtn2.4s", v, v+1)
				f.Do("sqadd.8h", v, v, zero)
			}
			f.Do("sqxtun.8h", 0, 0)
			f.Do("sqxtun2.8h", 0, 2)
			f.Do("umax.16b", 0, 0, low)
			if bits == 4 {
				f.Do("usra.8h", 0, 0, 4)
				f.Do("xtn.8h", 0, 0)
			} else {
				f.Do("eor.16b", 0, 0, flip)
			}
			f.Do("str"+a64.Width(2*bits)+" advancing", 0, to, 2*bits)
		})
		f.Advance(chunkPixels*blockBytes, sums)
		f.Advance(chunkPixels*8, residual)
		f.AddField(y, "yBlock")
	})
}
