package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// Where runs are short, AVX2 is faster with the sums in registers.

// shortRunPixels leaves room for the weights of two steps.
const shortRunPixels = 4

var onesInMemory Mem

func declareOnes() {
	onesInMemory = GLOBL("ones", RODATA|NOPTR)
	for i := range 4 {
		DATA(8*i, U64(0x0001000100010001))
	}
}

// twoSteps returns the code for two steps, which are one run if joined is set, and otherwise two.
func (b *block) twoSteps(joined bool) func() {
	filter := func(step, vector int) Register { return b.Registers[2*shortRunPixels+2*step+vector] }
	first, second, firstPairs, secondPairs, nextStep := Y12, Y13, Y14, Y15, RCX
	return func() {
		MOVLQZX(Mem{Base: steps}, b.step)
		MOVLQZX(Mem{Base: steps, Disp: 4}, nextStep)
		for v := range b.vectors {
			b.Move(Mem{Base: weights, Disp: v * b.Bytes}, filter(0, v))
			b.Move(Mem{Base: weights, Index: pitch, Scale: 1, Disp: v * b.Bytes}, filter(1, v))
		}
		for pixel, window := range b.windows {
			VPBROADCASTD(Mem{Base: window, Index: b.step, Scale: 1}, first)
			VPBROADCASTD(Mem{Base: window, Index: nextStep, Scale: 1}, second)
			for v := range b.vectors {
				VPMADDUBSW(filter(0, v), first, firstPairs)
				VPMADDUBSW(filter(1, v), second, secondPairs)
				pairs := []Register{firstPairs, secondPairs}
				if joined {
					VPADDW(secondPairs, firstPairs, firstPairs)
					pairs = pairs[:1]
				}
				for _, r := range pairs {
					VPMADDWD(onesInMemory, r, r)
					VPADDD(r, b.sum(pixel, v), b.sum(pixel, v))
				}
			}
		}
		LEAQ(Mem{Base: weights, Index: pitch, Scale: 2}, weights)
		ADDQ(U8(8), steps)
		b.prefetch()
		if len(b.windows) == fewPixels { // This kernel may be the only one to run, and takes two steps.
			b.prefetch()
		}
	}
}

// wordStep multiplies inputs and weights that have been widened to int16. A step has the first two of its terms, and then the others.
func (b *block) wordStep() {
	MOVLQZX(Mem{Base: steps}, b.step)
	for half := range 2 {
		for v := range b.vectors {
			b.Move(Mem{Base: weights, Disp: v * b.Bytes}, b.spare(2+v))
		}
		for pixel, window := range b.windows {
			VPBROADCASTD(Mem{Base: window, Index: b.step, Scale: 2, Disp: 4 * half}, b.spare(0))
			for v := range b.vectors {
				VPMADDWD(b.spare(2+v), b.spare(0), b.spare(1))
				VPADDD(b.spare(1), b.sum(pixel, v), b.sum(pixel, v))
			}
		}
		ADDQ(pitch, weights)
	}
	ADDQ(U8(4), steps)
}

func widenBytes() {
	TEXT("widenBytes", NOSPLIT, "func(p converting)")
	from, to := vec.LoadArg("from"), vec.LoadArg("to")
	vec.Repeat("vector", vec.LoadArg("vectors"), func() {
		VPMOVZXBW(Mem{Base: from}, Y0)
		VMOVDQU(Y0, Mem{Base: to})
		ADDQ(U8(16), from)
		ADDQ(U8(32), to)
	})
	vec.End()
}
