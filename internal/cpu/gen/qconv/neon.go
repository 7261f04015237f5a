package main

import (
	"fmt"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

func writeNEON(folder string) {
	f := new(neon.File)
	f.Kernel("multiplyWidened", "product", func() { neonProduct(f, 2, stepWidened) })
	f.Kernel("multiplyDotx1", "product", func() { neonProduct(f, 2, stepDot) })
	f.Kernel("multiplyDotx2", "product", func() { neonProduct(f, 4, stepDot) })
	f.Kernel("widenNibbles", "widening", func() { neonWiden(f, 4) })
	f.Kernel("widenBytes", "widening", func() { neonWiden(f, 8) })
	for _, bits := range []int{4, 8} {
		f.Kernel(fmt.Sprint("requantize", bits), "requantizing", func() { neonRequantize(f, bits, false) })
		f.Kernel(fmt.Sprint("requantize", bits, "Residual"), "requantizing", func() { neonRequantize(f, bits, true) })
	}
	f.Save(folder)
}

// A neonStep adds four channels of one tap, which lies an offset past each pixel.
type neonStep func(f *neon.File, b neon.Block, pixels []int, offset, weights int)

func stepDot(f *neon.File, b neon.Block, pixels []int, offset, weights int) {
	for i, pixel := range pixels {
		f.Do("ldr.s indexed", i, pixel, offset)
	}
	for vector := range b.Vectors {
		f.Do("ldr.q", b.Spare(vector), weights, vector*neon.Bytes)
		for i := range pixels {
			f.Do("sdot.4s lane", b.Sum(i, vector), b.Spare(vector), i, 0)
		}
	}
}

// stepWidened multiplies int16, with one register of eight weights for each input channel.
func stepWidened(f *neon.File, b neon.Block, pixels []int, offset, weights int) {
	const inputs = 4
	f.Do("ld4.8b", weights)
	for k := range inputs {
		f.Do("sxtl.8h", k, k)
	}
	for i, pixel := range pixels {
		x := inputs + i%4
		f.Do("ldr.s indexed", x, pixel, offset)
		f.Do("sxtl.8h", x, x)
		for k := range inputs {
			f.Do("smlal.4s lane", b.Sum(i, 0), k, x, k)
			f.Do("smlal2.4s lane", b.Sum(i, 1), k, x, k)
		}
	}
}

// neonProduct reads the patch as signed bytes. Two vectors make a block of channels.
func neonProduct(f *neon.File, vectors int, step neonStep) {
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
