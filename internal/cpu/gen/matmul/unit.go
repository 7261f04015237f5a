package main

import (
	"github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"

	"github.com/tenon/tenon/internal/cpu/gen/encode"
)

// A unit is a set of vector registers.
type unit struct {
	name        string
	spec        Spec
	bytes       int // in a register
	registers   int
	tileVectors int // across the widest tile
	skinnyRows  int // of A, in a dot or axpy kernel
}

var (
	avx2   = unit{"AVX2", S256, 32, 16, 2, 2}
	avx512 = unit{"AVX512", S512, 64, 32, 4, 4}
)

func (u unit) vector(i int) Physical { return Vector.Lookup(Index(i), u.spec) }

// spare counts registers from the last, as sums take them from the first.
func (u unit) spare(i int) Physical { return u.vector(u.registers - 1 - i) }

func resized(r Physical, s Spec) Physical { return Vector.Lookup(r.PhysicalIndex(), s) }

type instruction func(*build.Context, ...Op)

// A number is the type of a sum, with its instructions.
type number struct {
	size                int
	add, max, broadcast instruction
	scale               instruction // nil for integers
	alpha               string      // the field that scale takes
}

var (
	float32s = &number{4, (*build.Context).VADDPS, (*build.Context).VMAXPS, (*build.Context).VBROADCASTSS, (*build.Context).VMULPS, "alpha32"}
	float64s = &number{8, (*build.Context).VADDPD, (*build.Context).VMAXPD, (*build.Context).VBROADCASTSD, (*build.Context).VMULPD, "alpha64"}
	int32s   = &number{4, (*build.Context).VPADDD, (*build.Context).VPMAXSD, (*build.Context).VPBROADCASTD, nil, ""}
)

// An arithmetic is a way to add the product of two vectors of words to a sum.
type arithmetic struct {
	name string
	*number
	multiply func(g *generator, a, b, sum Physical)
	// plain says that a word is one element, so B may be read where the caller left it.
	plain bool
}

var (
	fma32 = arithmetic{"F32", float32s, func(g *generator, a, b, sum Physical) { g.VFMADD231PS(b, a, sum) }, true}
	fma64 = arithmetic{"F64", float64s, func(g *generator, a, b, sum Physical) { g.VFMADD231PD(b, a, sum) }, true}
	// Pairs of int16 are exact; VPMADDUBSW, on bytes, would saturate.
	pairs16 = arithmetic{"I16", int32s, func(g *generator, a, b, sum Physical) {
		g.VPMADDWD(b, a, g.spare(0))
		g.VPADDD(g.spare(0), sum, sum)
	}, false}
	quads8    = arithmetic{"U8", int32s, func(g *generator, a, b, sum Physical) { g.VPDPBUSD(b, a, sum) }, false}
	pairsBF16 = arithmetic{"BF16", float32s, func(g *generator, a, b, sum Physical) { encode.VDPBF16PS(b, a, sum).Emit(g.Context) }, false}
)

func (g *generator) zero(v Physical) {
	if g.unit == avx512 {
		g.VPXORD(v, v, v)
	} else {
		g.VPXOR(v, v, v)
	}
}

// load and store move a vector of any type.
func (g *generator) load(from Mem, to Register)  { g.VMOVUPS(from, to) }
func (g *generator) store(from Register, to Mem) { g.VMOVUPS(from, to) }

// rowAt addresses a row of a matrix, given pointers to rows 0, 3 and so on.
func rowAt(row int, stride Register, thirds ...Register) Mem {
	m := Mem{Base: thirds[row/3]}
	if row%3 != 0 {
		m.Index, m.Scale = stride, uint8(row%3)
	}
	return m
}

func (g *generator) advance(bytes int, pointers ...Register) {
	for _, pointer := range pointers {
		g.ADDQ(U8(bytes), pointer)
	}
}

// threeRowsOn sets to three strides past from.
func (g *generator) threeRowsOn(from, stride, to Register) {
	g.LEAQ(Mem{Base: from, Index: stride, Scale: 2}, to)
	g.ADDQ(stride, to)
}
