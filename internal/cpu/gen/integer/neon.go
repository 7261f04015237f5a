package main

import (
	"fmt"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

// writeNEON counts two registers, or eight channels, as a vector.
func writeNEON(folder string) {
	f := new(neon.File)
	for _, pixels := range []int{groupPixels, fewPixels} {
		kernel := func(name string, vectors int, step neon.Step) {
			f.Kernel(fmt.Sprint(name, "x", pixels, "x", vectors), "product", func() { neonProduct(f, neon.Block{Rows: pixels, Vectors: 2 * vectors}, step) })
		}
		kernel("multiplyWidened", 1, neon.WidenedStep)
		for vectors := 1; vectors <= 2; vectors++ {
			kernel("multiplyDot", vectors, neon.DotStep)
			kernel("slide", vectors, floatStep)
		}
	}
	f.Kernel("flipBytes", "converting", func() {
		const from, to, vectors = 1, 2, 3
		f.Get(from, "from")
		f.Get(to, "to")
		f.Get(vectors, "vectors")
		f.Do("movi.16b", 1, 0x80)
		f.Repeat(vectors, func() {
			f.Do("ldr.q advancing", 0, from, neon.Bytes)
			f.Do("eor.16b", 0, 0, 1)
			f.Do("str.q advancing", 0, to, neon.Bytes)
		})
	})
	f.Save(folder)
}

func floatStep(f *neon.File, b neon.Block, pixels []int, offset, weights int) {
	const inputs = 10
	for vector := range b.Vectors {
		f.Do("ldr.q", vector, weights, vector*neon.Bytes)
	}
	for i, pixel := range pixels {
		f.Add(inputs, pixel, offset)
		for vector := range b.Vectors {
			f.Do("ldr.q", b.Spare(vector), inputs, vector*neon.Bytes)
			f.Do("fmla.4s", b.Sum(i, vector), b.Spare(vector), vector)
		}
	}
}

func neonProduct(f *neon.File, b neon.Block, step neon.Step) {
	neon.ByteProduct{
		Block: b, Step: step, GroupBytes: b.Rows * sumPitch,
		SumOffset: func(pixel, vector int) int { return pixel*sumPitch + vector*neon.Bytes },
	}.Write(f)
}
