package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// emitCopy writes a kernel for conv's rowCopy type. The last vector of a row
// ends with it, and so may repeat some bytes.
func emitCopy(u *vec.Unit) {
	u.Kernel("copyRows", "rowCopy")
	src, dst, last := vec.LoadArg("src"), vec.LoadArg("dst"), vec.LoadArg("bytes")
	step, at, ahead, v := vec.LoadArg("srcStep"), GP64(), GP64(), u.Registers[0]
	SUBQ(U8(u.Bytes), last)
	vec.Repeat("row", vec.LoadArg("rows"), func() {
		LEAQ(Mem{Base: src, Index: step, Scale: 8}, ahead)
		MOVQ(I32(-u.Bytes), at)
		Label("vector")
		ADDQ(U8(u.Bytes), at)
		CMPQ(at, last)
		CMOVQGT(last, at)
		PREFETCHT0(Mem{Base: ahead, Index: at, Scale: 1})
		u.Move(Mem{Base: src, Index: at, Scale: 1}, v)
		u.Move(v, Mem{Base: dst, Index: at, Scale: 1})
		JLT(LabelRef("vector"))
		ADDQ(step, src)
		ADDQ(vec.Arg("dstStep"), dst)
	})
	vec.End()
}
