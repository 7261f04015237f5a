// Gather writes the kernels of package gather.
package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

//go:generate go run . -out ../../gather/generated_amd64.s -stubs ../../gather/generated_amd64.go -pkg gather

const (
	cacheLine = 64
	abreast   = 8
)

func main() {
	ConstraintExpr("!noasm")
	prefetchLines()
	copyAbreast("copyCached", false)
	copyAbreast("copyStreaming", true)
	Generate()
}

func prefetchLines() {
	TEXT("prefetchLines", NOSPLIT, "func(first *byte, bytes, step int)")
	Doc("prefetchLines fetches every step-th byte of some memory, and the last.")
	Pragma("noescape")
	first, at, step := Load(Param("first"), GP64()), Load(Param("bytes"), GP64()), Load(Param("step"), GP64())
	LEAQ(Mem{Base: first, Index: at, Scale: 1, Disp: -1}, at)
	Label("loop")
	PREFETCHT0(Mem{Base: first})
	ADDQ(step, first)
	CMPQ(first, at)
	JCS(LabelRef("loop"))
	PREFETCHT0(Mem{Base: at})
	RET()
}

// copyAbreast takes a cache line of each block in turn. One block alone is over
// before the processor has enough of its reads under way.
func copyAbreast(name string, streaming bool) {
	TEXT(name, NOSPLIT, "func(out *byte, stride int, from *[16]*byte, bytes int)")
	Doc(name + " copies eight blocks of 64 bytes or more, and prefetches the next eight. It needs AVX2.")
	Pragma("noescape")
	out, stride := Load(Param("out"), GP64()), Load(Param("stride"), GP64())
	from, last := Load(Param("from"), GP64()), Load(Param("bytes"), GP64())
	at, store := GP64(), VMOVUPS
	if streaming {
		store = func(ops ...Op) { VMOVNTPS(ops[0], ops[1]) }
	}
	SUBQ(Imm(cacheLine), last)
	XORQ(at, at)
	Label("loop")
	CMPQ(at, last)
	CMOVQGT(last, at) // The last line overlaps the one before.
	to := GP64()
	LEAQ(Mem{Base: out, Index: at, Scale: 1}, to)
	for i := range abreast {
		block, next := GP64(), GP64()
		MOVQ(Mem{Base: from, Disp: 8 * i}, block)
		MOVQ(Mem{Base: from, Disp: 8 * (abreast + i)}, next)
		PREFETCHT1(Mem{Base: next, Index: at, Scale: 1})
		if !streaming {
			PREFETCHT1(Mem{Base: to, Index: stride, Scale: abreast})
		}
		low, high := YMM(), YMM()
		VMOVUPS(Mem{Base: block, Index: at, Scale: 1}, low)
		VMOVUPS(Mem{Base: block, Index: at, Scale: 1, Disp: 32}, high)
		store(low, Mem{Base: to})
		store(high, Mem{Base: to, Disp: 32})
		ADDQ(stride, to)
	}
	CMPQ(at, last)
	LEAQ(Mem{Base: at, Disp: cacheLine}, at)
	JLT(LabelRef("loop"))
	VZEROUPPER()
	RET()
}
