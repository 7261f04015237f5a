package main

import (
	"fmt"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

func writeNEON(folder string) {
	f := new(neon.File)
	f.Kernel("multiplyWidened", "product", func() { neonProduct(f, 2, neon.WidenedStep) })
	f.Kernel("multiplyDotx1", "product", func() { neonProduct(f, 2, neon.DotStep) })
	f.Kernel("multiplyDotx2", "product", func() { neonProduct(f, 4, neon.DotStep) })
	f.Kernel("widenNibbles", "widening", func() { neonWiden(f, 4) })
	f.Kernel("widenBytes", "widening", func() { neonWiden(f, 8) })
	for _, bits := range []int{4, 8} {
		f.Kernel(fmt.Sprint("requantize", bits), "requantizing", func() { neonRequantize(f, bits, false) })
		f.Kernel(fmt.Sprint("requantize", bits, "Residual"), "requantizing", func() { neonRequantize(f, bits, true) })
	}
	f.Save(folder)
}

// neonProduct reads the patch as signed bytes. Two vectors make a block of channels.
func neonProduct(f *neon.File, vectors int, step neon.Step) {
	const places, sums, groups, patch, start, weights, steps, lastStep, offset = 1, 2, 3, 4, 5, 6, 7, 8, 9
	b, pixels := neon.Block{Rows: groupPixels, Vectors: vectors}, neon.RowRegisters(groupPixels)
	f.Get(places, "places")
	f.Get(sums, "sums")
	f.Get(groups, "groups")
	f.Get(patch, "patch")
	f.Get(start, "start")
	f.Get(lastStep, "lastStep")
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
			f.Advance(vectors*neon.Bytes, weights)
			f.Go("CMP R%d, R%d", lastStep, steps)
		})
		b.Each(func(sum, pixel, vector int) {
			f.Do("str.q", sum, sums, (vector/2*chunkPixels+pixel)*blockBytes+vector%2*neon.Bytes)
		})
		f.Advance(groupPixels*blockBytes, sums)
	})
}
