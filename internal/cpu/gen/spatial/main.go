// Spatial writes the kernels of package spatial.
package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

//go:generate go run . -out ../../spatial/generated_amd64.s -stubs ../../spatial/generated_amd64.go -pkg spatial

// The layout of a shuffle.
const (
	vectorBytes  = 32
	picksOffset  = 0
	weightOffset = vectorBytes
	startOffset  = 2 * vectorBytes
	shuffleBytes = 3 * vectorBytes
)

func main() {
	ConstraintExpr("!noasm")
	copyShuffled()
	sumShuffled()
	Generate()
}

// pick returns the eight elements that a shuffle names.
func pick(from, shuffle reg.Register) reg.VecVirtual {
	start, picked := GP64(), YMM()
	MOVQ(Mem{Base: shuffle, Disp: startOffset}, start)
	VMOVUPS(Mem{Base: shuffle, Disp: picksOffset}, picked)
	VPERMPS(Mem{Base: from, Index: start, Scale: 4}, picked, picked)
	return picked
}

// eachVector stores what body gives, for each vector of the result.
func eachVector(body func(from, shuffle reg.Register) reg.VecVirtual) {
	to, from := Load(Param("to"), GP64()), Load(Param("from"), GP64())
	shuffle, left := Load(Param("shuffles"), GP64()), Load(Param("vectors"), GP64())
	Label("vector")
	VMOVUPS(body(from, shuffle), Mem{Base: to})
	ADDQ(Imm(vectorBytes), to)
	DECQ(left)
	JNE(LabelRef("vector"))
	VZEROUPPER()
	RET()
}

func copyShuffled() {
	TEXT("copyShuffled", NOSPLIT, "func(to, from, shuffles *byte, vectors int)")
	Doc("copyShuffled writes one vector for each shuffle, of which there is at least one. It needs AVX2.")
	Pragma("noescape")
	eachVector(func(from, shuffle reg.Register) reg.VecVirtual {
		picked := pick(from, shuffle)
		ADDQ(Imm(shuffleBytes), shuffle)
		return picked
	})
}

func sumShuffled() {
	TEXT("sumShuffled", NOSPLIT, "func(to, from, shuffles *byte, vectors, taps int)")
	Doc("sumShuffled writes at least one vector, each the weighted sum of one shuffle for each tap. It needs AVX2.")
	Pragma("noescape")
	taps := Load(Param("taps"), GP64())
	eachVector(func(from, shuffle reg.Register) reg.VecVirtual {
		sum, left := YMM(), GP64()
		VXORPS(sum, sum, sum)
		MOVQ(taps, left)
		Label("tap")
		VFMADD231PS(Mem{Base: shuffle, Disp: weightOffset}, pick(from, shuffle), sum)
		ADDQ(Imm(shuffleBytes), shuffle)
		DECQ(left)
		JNE(LabelRef("tap"))
		return sum
	})
}
