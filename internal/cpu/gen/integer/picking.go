package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// writePicking writes the kernels for a depthwise filter whose patch is bytes. The i-th sum of a pixel has every fourth channel from the i-th.
func writePicking() {
	zips := GLOBL("zips", RODATA|NOPTR) // These take the lanes of two vectors in turn: from their low halves, and from their high ones.
	for i := range 32 {
		DATA(4*i, U32(i/2+i%2*16))
	}
	for _, pixels := range []int{groupPixels, fewPixels} {
		b := newBlock(avx512, pixels, 4)
		b.reorder = func() { b.zipSums(zips) }
		b.inRegisters("pickVNNI", func() {
			b.take(func(pixel int, inputs Mem) {
				b.Move(inputs, b.spare(0))
				for v := range b.vectors {
					VPDPBUSD(b.spare(2+v), b.spare(0), b.sum(pixel, v))
				}
			})
		})
	}
	gatherChannels()
}

// zipSums puts each pixel's channels in order, by two rounds that each zip two pairs of vectors.
func (b *block) zipSums(zips Mem) {
	halves := []Register{b.spare(0), b.spare(1)}
	for i, half := range halves {
		b.Move(zips.Offset(i*b.Bytes), half)
	}
	zip := func(from, to func(int) Register) {
		for i := range 4 {
			b.Move(from(i/2), to(i))
			VPERMT2D(from(i/2+2), halves[i%2], to(i))
		}
	}
	for pixel := range b.windows {
		sum, between := func(i int) Register { return b.sum(pixel, i) }, func(i int) Register { return b.spare(2 + i) }
		zip(sum, between)
		zip(between, sum)
	}
}

func gatherChannels() {
	TEXT("gatherChannels", NOSPLIT, "func(p gathering)")
	from, to, stride := vec.LoadArg("from"), vec.LoadArg("to"), vec.LoadArg("stride")
	KMOVQ(vec.Arg("mask"), K1)
	VBROADCASTSS(vec.Arg("flip"), Z1)
	vec.Repeat("pixel", vec.LoadArg("pixels"), func() {
		VMOVDQU8_Z(Mem{Base: from}, K1, Z0)
		VPXORD(Z1, Z0, Z0)
		VMOVDQU64(Z0, Mem{Base: to})
		ADDQ(stride, from)
		ADDQ(U8(64), to)
	})
	vec.End()
}
