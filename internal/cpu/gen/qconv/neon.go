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
		writeNEONRecoding(f, bits)
	}
	f.Save(folder)
}

// neonProduct reads the patch as signed bytes. Two vectors make a block of channels.
func neonProduct(f *neon.File, vectors int, step neon.Step) {
	neon.ByteProduct{
		Block: neon.Block{Rows: groupPixels, Vectors: vectors}, Step: step, WeightBytes: vectors * neon.Bytes, GroupBytes: groupPixels * blockBytes,
		SumOffset: func(pixel, vector int) int { return (vector/2*chunkPixels+pixel)*blockBytes + vector%2*neon.Bytes },
	}.Write(f)
}
