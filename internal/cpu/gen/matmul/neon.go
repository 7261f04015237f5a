package main

import (
	"fmt"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

// A neonArithmetic is a way to multiply words.
type neonArithmetic struct {
	name string
	neon.Number
	// multiply adds a vector of B's words, in a spare register, times one lane of each row of A.
	multiply func(t neonTile, vector, b, lane int)
	alpha    string // the field that scales floats, whose B may also be read where the caller left it
}

func byLane(instruction string) func(neonTile, int, int, int) {
	return func(t neonTile, vector, b, lane int) {
		for row := range t.Block.Rows {
			t.Do(instruction, t.Sum(row, vector), b, row, lane)
		}
	}
}

// multiplyPairs parts the two int16 of each word, as no instruction adds their products.
func multiplyPairs(t neonTile, vector, b, lane int) {
	second := t.Spare(vector + 1)
	t.Do("uzp2.8h", second, b, b)
	t.Do("uzp1.8h", b, b, b)
	byLane("smlal.4s lane")(t, vector, b, 2*lane)
	byLane("smlal.4s lane")(t, vector, second, 2*lane+1)
}

var neonArithmetics = []neonArithmetic{
	{"F32", neon.Float32, byLane("fmla.4s lane"), "alpha32"},
	{"F64", neon.Float64, byLane("fmla.2d lane"), "alpha64"},
	{"Pairs", neon.Int32, multiplyPairs, ""},
	{"Quads", neon.Int32, byLane("sdot.4s lane"), ""},
}

// A neonElement is a type that becomes a wider one as it is loaded.
type neonElement struct {
	name  string
	size  int
	sum   neon.Number
	widen string // doubles its size, or is empty
}

var neonElements = []neonElement{
	{"F32", 4, neon.Float32, ""}, {"F64", 8, neon.Float64, ""},
	{"F16", 2, neon.Float32, "fcvtl.4s"}, {"BF16", 2, neon.Float32, "shll.4s"},
	{"I8", 1, neon.Int32, "sxtl.8h"}, {"U8", 1, neon.Int32, "uxtl.8h"},
}

// wider is the size of an element after widen.
func (e neonElement) wider() int {
	if e.widen == "" {
		return e.size
	}
	return 2 * e.size
}

func (e neonElement) convert(f *neon.File, v int) {
	if e.widen != "" {
		f.Do(e.widen, v, v)
	}
}

func writeNEON(folder string) {
	const skinnyRows = 4
	f := new(neon.File)
	table := func(kind, name, argument string, rows, cols int, write func(row, col int)) {
		f.Table(kind+"s"+name, "[][]func(*"+argument+")", rows, cols, func(row, col int) string {
			return f.Kernel(fmt.Sprintf("%s%s_%dx%d", kind, name, row, col), "*"+argument, func() { write(row, col) })
		})
	}
	for _, math := range neonArithmetics {
		table("tile", math.name, "strip", neon.MostRows, neon.MostVectors, func(rows, vectors int) {
			neonTile{f, neon.Block{Rows: rows, Vectors: vectors}, math}.write()
		})
	}
	for _, e := range neonElements {
		table("dot", e.name, "dots", skinnyRows, 2, func(rows, variant int) { neonDot(f, e, rows, []int{1, dotColumns}[variant-1]) })
		table("axpy", e.name, "axpys", skinnyRows, 2, func(rows, variant int) { neonAxpy(f, e, rows, []int{1, axpyDepth}[variant-1]) })
	}
	neonPackers(f)
	f.Save(folder)
}
