package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// gaugePixels is how many pixels a gauge takes at a time. Their magnitudes fill 128 bits.
const gaugePixels = 4

// emitGauge writes the kernel for conv's gauge type.
func emitGauge(u *vec.Unit) {
	u.Kernel("gauge", "gauge")
	most, value, noSign, lastMask, peak := u.Registers[:gaugePixels], u.Registers[4], u.Registers[5], u.Registers[6], vec.Low(u.Registers[7])
	bits := GP64()
	MOVL(U32(math.MaxInt32), bits.As32())
	u.Splat(bits, noSign)
	u.Move(Mem{Base: vec.LoadArg("lastMask")}, lastMask)
	peakAt := Mem{Base: vec.LoadArg("peak")}
	u.Move(peakAt, peak)

	// fold leaves in a the larger of two shuffles of a and b.
	fold := func(low, high func(...Op), a, b Register) {
		low(b, a, value)
		high(b, a, a)
		VPMAXUD(value, a, a)
	}
	src, step, dst := vec.LoadArg("src"), vec.LoadArg("srcStep"), vec.LoadArg("dst")
	pixel := strided(step, gaugePixels)
	vec.Repeat("group", vec.LoadArg("groups"), func() {
		at := vec.LoadArg("lastVector")
		ADDQ(src, at)
		for i, r := range most {
			VANDPS(pixel(at, i), lastMask, r)
		}
		CMPQ(at, src)
		JEQ(LabelRef("folded"))
		Label("vector")
		SUBQ(U8(u.Bytes), at)
		for i, r := range most {
			VANDPS(pixel(at, i), noSign, value)
			VPMAXUD(value, r, r)
		}
		CMPQ(at, src)
		JNE(LabelRef("vector"))
		Label("folded")
		fold(VPUNPCKLDQ, VPUNPCKHDQ, most[0], most[1])
		fold(VPUNPCKLDQ, VPUNPCKHDQ, most[2], most[3])
		fold(VPUNPCKLQDQ, VPUNPCKHQDQ, most[0], most[2])
		half, spare := vec.Float32AVX2.Registers[0], vec.Float32AVX2.Registers[1]
		if u.Wide() {
			VEXTRACTI64X4(U8(1), most[0], spare)
			VPMAXUD(spare, half, half)
		}
		four := vec.Low(half)
		VEXTRACTI128(U8(1), half, vec.Low(spare))
		VPMAXUD(vec.Low(spare), four, four)
		u.Move(four, Mem{Base: dst})
		VPMAXUD(four, peak, peak)
		LEAQ(Mem{Base: src, Index: step, Scale: gaugePixels}, src)
		ADDQ(U8(gaugePixels*u.Size), dst)
	})
	u.Move(peak, peakAt)
	vec.End()
}

func neonGauge(f *neon.File) {
	const groups, step, dst, last, at, peakAt = 1, 2, 3, 4, 5, 6
	const value, noSign, lastMask, peak = 4, 5, 6, 7
	pixels := []int{7, 8, 9, 10}
	f.Splat(noSign, math.MaxInt32, at)
	f.Get(at, "lastMask")
	f.Do("ldr.q", lastMask, at, 0)
	f.Get(peakAt, "peak")
	f.Do("ldr.q", peak, peakAt, 0)
	f.Get(groups, "groups")
	f.Get(step, "srcStep")
	f.Get(dst, "dst")
	f.Get(last, "lastVector")
	f.Rows(pixels, "src", step)
	f.Repeat(groups, func() {
		for i, pixel := range pixels {
			f.Do("ldr.q indexed", i, pixel, last)
			f.Do("and.16b", i, i, lastMask)
		}
		f.Go("MOVD R%d, R%d", last, at)
		f.While(at, neon.Bytes, func() {
			for i, pixel := range pixels {
				f.Do("ldr.q indexed", value, pixel, at)
				f.Do("and.16b", value, value, noSign)
				f.Do("umax.4s", i, i, value)
			}
		})
		f.Do("umaxp.4s", 0, 0, 1)
		f.Do("umaxp.4s", 2, 2, 3)
		f.Do("umaxp.4s", 0, 0, 2)
		f.Do("str.q advancing", 0, dst, neon.Bytes)
		f.Do("umax.4s", peak, peak, 0)
		for _, pixel := range pixels {
			f.Go("ADD R%d<<2, R%d", step, pixel)
		}
	})
	f.Do("str.q", peak, peakAt, 0)
}
