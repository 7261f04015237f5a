package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

func (w winograd) writeNEON(f *neon.File) {
	write := func(role string, m matrix) {
		t := neonTransform{f, m, map[float64]int{}, role == "Output"}
		f.KernelWithFrame(fmt.Sprintf("f%d%d%s", len(w.output), len(w.filter[0]), role), "transform", len(m)*len(m[0])*neon.Bytes, t.write)
	}
	write("Input", w.input)
	write("Filter", w.filter)
	write("Output", w.output)
	write("OutputGrad", w.output.transposed())
	write("FilterGrad", w.filter.transposed())
}

// A neonTransform is the kernel that transform is, for NEON.
type neonTransform struct {
	*neon.File
	matrix    matrix
	constants map[float64]int
	final     bool
}

// Its general registers.
const (
	transformVectors = 1 + iota
	transformChannel
	transformLine // in bytes, to a column of the source or a row of the destination
	transformAt
	transformStride
	transformMiddle
	transformCount
	transformBase
	transformDst
	transformCols
	transformFactors
)

// Its vector registers. The inputs come first.
const (
	firstResult, firstConstant                    = 6, 12
	transformBias, transformZero, transformAddend = 29, 30, 31
	transformRowFactors, transformFinished        = 27, 28
)

func (t neonTransform) write() {
	for _, v := range slices.Concat(t.matrix...) {
		if v = math.Abs(v); v != 0 && v != 1 && t.constants[v] == 0 {
			register := firstConstant + len(t.constants)
			t.constants[v] = register
			t.Splat(register, math.Float32bits(float32(v)), transformBase)
		}
	}
	if t.final {
		t.Zero(transformBias)
		t.Zero(transformZero)
		t.Get(transformCols, "cols")
	}
	t.Get(transformDst, "dst")
	t.Set(transformChannel, 0)
	t.Get(transformVectors, "vectors")
	t.Repeat(transformVectors, func() {
		t.columns()
		t.rows()
		t.Advance(neon.Bytes, transformChannel)
	})
}

func (t neonTransform) startLines() {
	t.Go("MOVD R%d, R%d", transformChannel, transformLine)
	t.Go("ADD $8, RSP, R%d", transformMiddle)
}

func (t neonTransform) columns() {
	inputs := len(t.matrix[0])
	t.startLines()
	t.Get(transformBase, "src")
	t.Get(transformStride, "srcRow")
	t.Set(transformCount, inputs)
	t.Repeat(transformCount, func() {
		t.Add(transformAt, transformBase, transformLine)
		for i := range inputs {
			t.Do("ldr.q", i, transformAt, 0)
			t.Add(transformAt, transformAt, transformStride)
		}
		t.combine()
		for i := range t.matrix {
			t.Do("str.q", firstResult+i, transformMiddle, i*inputs*neon.Bytes)
		}
		t.AddField(transformLine, "srcCol")
		t.Advance(neon.Bytes, transformMiddle)
	})
}

func (t neonTransform) rows() {
	t.startLines()
	t.Get(transformStride, "dstCol")
	if t.final {
		t.Get(transformCount, "rows")
		t.Get(transformFactors, "factors")
		ifGiven(t.File, transformBase, biasField, func() { t.Do("ldr.q indexed", transformBias, transformBase, transformChannel) })
	} else {
		t.Set(transformCount, len(t.matrix))
	}
	t.Repeat(transformCount, func() {
		for j := range t.matrix[0] {
			t.Do("ldr.q advancing", j, transformMiddle, neon.Bytes)
		}
		t.combine()
		t.Go("MOVD R%d, R%d", transformLine, transformAt)
		if t.final {
			t.Do("ldr.q advancing", transformRowFactors, transformFactors, factorRowBytes)
		}
		clipped := t.NewLabel()
		for j := range t.matrix {
			result := firstResult + j
			if t.final {
				t.Go("CMP $%d, R%d", j, transformCols)
				t.Go("BLE %s", clipped)
				result = t.finish(j)
			}
			t.Do("str.q indexed", result, transformDst, transformAt)
			t.Add(transformAt, transformAt, transformStride)
		}
		t.Label(clipped)
		t.AddField(transformLine, "dstRow")
	})
}

// finish returns the register that holds a finished column of the current row.
func (t neonTransform) finish(col int) int {
	const v = transformFinished
	t.Move(v, transformBias)
	t.Do("fmla.4s lane", v, firstResult+col, transformRowFactors, col)
	ifGiven(t.File, transformBase, addendField, func() {
		t.Do("ldr.q indexed", transformAddend, transformBase, transformAt)
		t.Do("fadd.4s", v, v, transformAddend)
	})
	ifReLU(t.File, transformBase, func() { t.Do("fmax.4s", v, v, transformZero) })
	return v
}

// combine multiplies the matrix by the inputs.
func (t neonTransform) combine() {
	for i, weights := range t.matrix {
		sum := firstResult + i
		t.Zero(sum)
		for j, w := range weights {
			switch {
			case w == 1:
				t.Do("fadd.4s", sum, sum, j)
			case w == -1:
				t.Do("fsub.4s", sum, sum, j)
			case w > 0:
				t.Do("fmla.4s", sum, j, t.constants[w])
			case w < 0:
				t.Do("fmls.4s", sum, j, t.constants[-w])
			}
		}
	}
}
