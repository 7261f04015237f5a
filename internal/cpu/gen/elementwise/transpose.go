package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/vec"
)

// transpose writes a kernel that works on patches of n rows and 2n columns of
// the destination, where n elements fill half a vector.
func transpose(size int) {
	n := 16 / size
	TEXT(fmt.Sprint("transpose", 8*size), NOSPLIT, "func(dst, src *byte, dstRow, srcCol, rows, cols int)")
	Doc(fmt.Sprintf("transpose%d needs AVX2, %d rows and %d columns.", 8*size, n, 2*n))
	Pragma("noescape")
	dst, src := Load(Param("dst"), GP64()), Load(Param("src"), GP64())
	dstRow, srcCol := Load(Param("dstRow"), GP64()), Load(Param("srcCol"), GP64())
	overlapping("cols", 2*n, func(col Register) {
		overlapping("rows", n, func(row Register) {
			from := address(src, col, srcCol, row, size)
			patch, spare := vec.Float32AVX2.Registers[:n], vec.Float32AVX2.Registers[n]
			for _, v := range patch {
				VMOVDQU(Mem{Base: from}, vec.Low(v))
				ADDQ(srcCol, from)
			}
			for _, v := range patch {
				VINSERTI128(Imm(1), Mem{Base: from}, v, v)
				ADDQ(srcCol, from)
			}
			for width := 1; width < n; width *= 2 {
				patch, spare = interleave(patch, spare, size)
			}
			to := address(dst, row, dstRow, col, size)
			for _, v := range patch {
				VMOVDQU(v, Mem{Base: to})
				ADDQ(dstRow, to)
			}
		})
	})
	VZEROUPPER()
	RET()
}

// overlapping loops up to a parameter in steps. The last step starts early, so as not to pass the end.
func overlapping(parameter string, step int, body func(at Register)) {
	at, last := GP64(), Load(Param(parameter), GP64())
	SUBQ(Imm(uint64(step)), last)
	XORQ(at, at)
	Label(parameter)
	CMPQ(at, last)
	CMOVQGT(last, at)
	body(at)
	CMPQ(at, last)
	LEAQ(Mem{Base: at, Disp: step}, at)
	JLT(LabelRef(parameter))
}

// address returns base + major·stride + minor·size.
func address(base, major, stride, minor Register, size int) Register {
	p := GP64()
	MOVQ(major, p)
	IMULQ(stride, p)
	ADDQ(base, p)
	LEAQ(Mem{Base: p, Index: minor, Scale: uint8(size)}, p)
	return p
}

// interleave is a perfect shuffle of the rows. Log n of them are a transposition.
// It returns the register that is spare afterwards.
func interleave(rows []Register, spare Register, size int) (shuffled []Register, _ Register) {
	unpack := map[int][2]func(...Op){2: {VPUNPCKLWD, VPUNPCKHWD}, 4: {VPUNPCKLDQ, VPUNPCKHDQ}, 8: {VPUNPCKLQDQ, VPUNPCKHQDQ}}[size]
	for i := range len(rows) / 2 {
		a, b := rows[i], rows[i+len(rows)/2]
		unpack[0](b, a, spare)
		unpack[1](b, a, b)
		shuffled, spare = append(shuffled, spare, b), a
	}
	return shuffled, spare
}

// interleaveThree writes the kernel that makes pixels of the three planes of an image of bytes.
func interleaveThree() {
	const planes, pixels = 3, 16
	orders := GLOBL("threePlanes", RODATA|NOPTR) // For each vector of the result and each plane, where its bytes come from.
	for i := range planes * planes * pixels {
		at, from := i/pixels/planes*pixels+i%pixels, 0x80
		if at%planes == i/pixels%planes {
			from = at / planes
		}
		DATA(i, U8(from))
	}
	TEXT("interleaveThree", NOSPLIT, "func(dst, src *byte, srcCol, rows int)")
	Doc("interleaveThree needs AVX2 and 16 rows.")
	Pragma("noescape")
	dst, src, srcCol := Load(Param("dst"), GP64()), Load(Param("src"), GP64()), Load(Param("srcCol"), GP64())
	overlapping("rows", pixels, func(row Register) {
		from, to, inputs := GP64(), GP64(), []Register{X0, X1, X2}
		LEAQ(Mem{Base: src, Index: row, Scale: 1}, from)
		LEAQ(Mem{Base: row, Index: row, Scale: 2}, to)
		for _, v := range inputs {
			VMOVDQU(Mem{Base: from}, v)
			ADDQ(srcCol, from)
		}
		for vector := range planes {
			for plane, v := range inputs {
				VPSHUFB(orders.Offset((vector*planes+plane)*pixels), v, []Register{X3, X4, X5}[plane])
			}
			VPOR(X4, X3, X3)
			VPOR(X5, X3, X3)
			VMOVDQU(X3, Mem{Base: dst, Index: to, Scale: 1, Disp: vector * pixels})
		}
	})
	RET()
}
