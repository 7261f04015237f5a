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
	const places, sums, groups, patch, start, weights, steps, lastStep, offset, pitch = 1, 2, 3, 4, 5, 6, 7, 8, 9, 11
	pixels := neon.RowRegisters(b.Rows)
	f.Get(places, "places")
	f.Get(sums, "sums")
	f.Get(groups, "groups")
	f.Get(patch, "patch")
	f.Get(start, "start")
	f.Get(lastStep, "lastStep")
	f.Get(pitch, "pitch")
	f.Repeat(groups, func() {
		for _, pixel := range pixels {
			f.Go("MOVWU.P 4(R%d), R%d", places, pixel)
			f.Add(pixel, pixel, patch)
		}
		b.Each(func(sum, _, vector int) { f.Do("ldr.q", sum, start, vector*neon.Bytes) })
		f.Get(weights, "weights")
		f.Get(steps, "steps")
		f.Loop("BLS", func() {
			f.Go("MOVWU.P 4(R%d), R%d", steps, offset)
			step(f, b, pixels, offset, weights)
			f.Add(weights, weights, pitch)
			f.Go("CMP R%d, R%d", lastStep, steps)
		})
		b.Each(func(sum, pixel, vector int) { f.Do("str.q", sum, sums, pixel*sumPitch+vector*neon.Bytes) })
		f.Advance(b.Rows*sumPitch, sums)
	})
}
