package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// philox writes op.Philox for eight counters at a time. Each word is the low half of a 64-bit lane.
func philox() {
	const abreast = 2
	TEXT("philox32", NOSPLIT, "func(out *float32, n int, counter uint64, keys *[10][2]uint64)")
	Doc("philox32 needs AVX2, and n to be a positive multiple of 32. It takes the keys of each round.")
	Pragma("noescape")
	out, n, keys := Load(Param("out"), GP64()), Load(Param("n"), GP64()), Load(Param("keys"), GP64())
	// This order is undone by the unpacking at the end.
	offsets := GLOBL("philoxOffsets", RODATA|NOPTR)
	for i, offset := range []uint64{0, 2, 1, 3} {
		DATA(8*i, U64(offset))
	}
	counters := splat(Load(Param("counter"), GP64()))
	VPADDQ(offsets, counters, counters)
	first, second := splatNumber(0xD2511F53), splatNumber(0xCD9E8D57)

	Label("loop")
	var states [abreast][4]VecVirtual
	for i := range states {
		c := [4]VecVirtual{YMM(), YMM(), YMM(), YMM()}
		VMOVDQA(counters, c[0])
		VPSRLQ(Imm(32), counters, c[1])
		VPXOR(c[2], c[2], c[2])
		VPXOR(c[3], c[3], c[3])
		VPADDQ(splatNumber(4), counters, counters)
		states[i] = c
	}
	for round := range 10 {
		k0, k1 := YMM(), YMM()
		VPBROADCASTQ(Mem{Base: keys, Disp: 16 * round}, k0)
		VPBROADCASTQ(Mem{Base: keys, Disp: 16*round + 8}, k1)
		for i, c := range states {
			VPMULUDQ(first, c[0], c[0])
			VPMULUDQ(second, c[2], c[2])
			states[i] = [4]VecVirtual{mix(c[2], c[1], k0), c[2], mix(c[0], c[3], k1), c[0]}
		}
	}
	unit := splatNumber(uint64(math.Float32bits(1.0/(1<<24))) * (1<<32 + 1))
	for i, c := range states {
		front, back := pair(c[0], c[1]), pair(c[2], c[3])
		for half, unpack := range []func(...Op){VPUNPCKLQDQ, VPUNPCKHQDQ} {
			v := YMM()
			unpack(back, front, v)
			VPSRLD(Imm(8), v, v)
			VCVTDQ2PS(v, v)
			VMULPS(unit, v, v)
			VMOVUPS(v, Mem{Base: out, Disp: 64*i + 32*half})
		}
	}
	ADDQ(U32(64*abreast), out)
	SUBQ(Imm(16*abreast), n)
	JNZ(LabelRef("loop"))
	VZEROUPPER()
	RET()
}

// mix turns word into word ^ key ^ the high half of product.
func mix(product, word, key VecVirtual) VecVirtual {
	high := YMM()
	VPSRLQ(Imm(32), product, high)
	VPXOR(key, word, word)
	VPXOR(high, word, word)
	return word
}

// pair puts two words in each lane.
func pair(low, high VecVirtual) VecVirtual {
	VPSLLQ(Imm(32), high, high)
	VPBLENDD(Imm(0xAA), high, low, low)
	return low
}

func splat(r Register) VecVirtual {
	v := YMM()
	VMOVQ(r, v.AsX())
	VPBROADCASTQ(v.AsX(), v)
	return v
}

func splatNumber(n uint64) VecVirtual {
	r := GP64()
	MOVQ(U64(n), r)
	return splat(r)
}
