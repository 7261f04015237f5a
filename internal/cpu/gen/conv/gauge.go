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

// A gauge is a kernel for conv's gauge type.
type gauge struct {
	*vec.Unit
	copies                        bool
	most                          []Register // for each pixel of a group
	value, noSign, lastMask, peak Register
}

func emitGauge(u *vec.Unit, name string, copies bool) {
	u.Kernel(name, "gauge")
	r := u.Registers
	g := gauge{u, copies, r[:gaugePixels], r[4], r[5], r[6], vec.Low(r[7])}
	bits := GP64()
	MOVL(U32(math.MaxInt32), bits.As32())
	u.Splat(bits, g.noSign)
	u.Move(Mem{Base: vec.LoadArg("lastMask")}, g.lastMask)
	u.Move(Mem{Base: vec.LoadArg("peak")}, g.peak)

	// The rows' addresses move on in the argument itself, for want of registers.
	advance := func(field, step string) { ADDQ(vec.LoadArg(step), vec.Arg(field)) }
	srcStep, dstStep := vec.LoadArg("srcStep"), vec.LoadArg("dstStep")
	srcPixel, dstPixel := strided(srcStep, gaugePixels), strided(dstStep, gaugePixels)
	Label("row")
	first, last := GP64(), vec.LoadArg("pixels")
	SUBQ(U8(gaugePixels), last)
	MOVQ(I32(-gaugePixels), first)
	Label("group")
	ADDQ(U8(gaugePixels), first)
	CMPQ(first, last)
	CMOVQGT(last, first)
	start := func(field string, step Register) Register {
		at := GP64()
		MOVQ(first, at)
		IMULQ(step, at)
		ADDQ(vec.Arg(field), at)
		return at
	}
	src, dst := start("src", srcStep), Register(nil)
	if copies {
		dst = start("dst", dstStep)
	}
	g.scan(src, dst, srcPixel, dstPixel)
	u.Move(g.fold(), Mem{Base: vec.LoadArg("magnitudes"), Index: first, Scale: uint8(u.Size)})
	CMPQ(first, last)
	JLT(LabelRef("group"))
	advance("src", "srcRow")
	advance("dst", "dstRow")
	advance("magnitudes", "magnitudeRow")
	DECQ(vec.Arg("rows"))
	JNZ(LabelRef("row"))
	u.Move(g.peak, Mem{Base: vec.LoadArg("peak")})
	vec.End()
}

// scan finds the largest magnitude in each lane of a group's pixels.
func (g gauge) scan(src, dst Register, srcPixel, dstPixel func(Register, int) Mem) {
	take := func(mask Register) {
		for i, most := range g.most {
			g.Move(srcPixel(src, i), g.value)
			if g.copies {
				g.Move(g.value, dstPixel(dst, i))
			}
			VANDPS(g.value, mask, g.value)
			VPMAXUD(g.value, most, most)
		}
	}
	for _, most := range g.most {
		g.Zero(most)
	}
	count := vec.LoadArg("vectors")
	DECQ(count)
	JZ(LabelRef("last"))
	vec.Repeat("vector", count, func() {
		take(g.noSign)
		ADDQ(U8(g.Bytes), src)
		if g.copies {
			ADDQ(U8(g.Bytes), dst)
		}
	})
	Label("last")
	take(g.lastMask)
}

// fold returns the register that has a lane for each pixel of a group, and raises the peak to it.
func (g gauge) fold() Register {
	join := func(low, high func(...Op), a, b Register) {
		low(b, a, g.value)
		high(b, a, a)
		VPMAXUD(g.value, a, a)
	}
	join(VPUNPCKLDQ, VPUNPCKHDQ, g.most[0], g.most[1])
	join(VPUNPCKLDQ, VPUNPCKHDQ, g.most[2], g.most[3])
	join(VPUNPCKLQDQ, VPUNPCKHQDQ, g.most[0], g.most[2])
	half, spare := vec.Float32AVX2.Registers[0], vec.Float32AVX2.Registers[1]
	if g.Wide() {
		VEXTRACTI64X4(U8(1), g.most[0], spare)
		VPMAXUD(spare, half, half)
	}
	four := vec.Low(half)
	VEXTRACTI128(U8(1), half, vec.Low(spare))
	VPMAXUD(vec.Low(spare), four, four)
	VPMAXUD(four, g.peak, g.peak)
	return four
}

func neonGauge(f *neon.File, copies bool) {
	const rows, srcRow, dstRow, magnitudeRow, srcStep, dstStep, first, last, at, count = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
	const value, noSign, lastMask, peak = 4, 5, 6, 7
	src, dst := []int{11, 12, 13, 14}, []int{15, 16, 17, 19}
	f.Splat(noSign, math.MaxInt32, at)
	f.Get(at, "lastMask")
	f.Do("ldr.q", lastMask, at, 0)
	f.Get(at, "peak")
	f.Do("ldr.q", peak, at, 0)
	for register, field := range []string{"rows", "src", "dst", "magnitudes", "srcStep", "dstStep"} {
		f.Get(rows+register, field)
	}
	f.Get(last, "pixels")
	f.Advance(-gaugePixels, last)
	point := func(pixels []int, row, step int) {
		f.Go("MADD R%d, R%d, R%d, R%d", step, row, first, pixels[0])
		for i := 1; i < len(pixels); i++ {
			f.Add(pixels[i], pixels[i-1], step)
		}
	}
	take := func(mask int) {
		for i := range gaugePixels {
			f.Do("ldr.q advancing", value, src[i], neon.Bytes)
			if copies {
				f.Do("str.q advancing", value, dst[i], neon.Bytes)
			}
			f.Do("and.16b", value, value, mask)
			f.Do("umax.4s", i, i, value)
		}
	}
	f.Repeat(rows, func() {
		f.Cover(first, gaugePixels, last, func() {
			point(src, srcRow, srcStep)
			if copies {
				point(dst, dstRow, dstStep)
			}
			for i := range gaugePixels {
				f.Zero(i)
			}
			f.Get(count, "vectors")
			f.Advance(-1, count)
			f.IfSet(count, func() { f.Repeat(count, func() { take(noSign) }) })
			take(lastMask)
			f.Do("umaxp.4s", 0, 0, 1)
			f.Do("umaxp.4s", 2, 2, 3)
			f.Do("umaxp.4s", 0, 0, 2)
			f.Do("umax.4s", peak, peak, 0)
			f.Go("LSL $2, R%d, R%d", first, at)
			f.Do("str.q indexed", 0, magnitudeRow, at)
		})
		f.AddField(srcRow, "srcRow")
		f.AddField(dstRow, "dstRow")
		f.AddField(magnitudeRow, "magnitudeRow")
	})
	f.Get(at, "peak")
	f.Do("str.q", peak, at, 0)
}
