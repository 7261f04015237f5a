package main

import (
	"fmt"

	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

func writeNEON(folder string) {
	f, heights := new(neon.File), []int{6, 4, 2, 1}
	for _, n := range []neon.Number{neon.Float32, neon.Float64} {
		f.Table("kernels"+n.Name, "[][len(heights)]func(product)", neon.MostVectors, len(heights), func(vectors, i int) string {
			block := neon.Block{Rows: heights[i-1], Vectors: vectors}
			return f.Kernel(fmt.Sprintf("multiply%dx%d%s", block.Rows, vectors, n.Name), "product", func() { neonTiles(f, block, n) })
		})
	}
	f.Save(folder)
}

func neonTiles(f *neon.File, block neon.Block, n neon.Number) {
	const a, aRow, aStep, along, b, bRow, c, cRow, keep, tiles, depth = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
	for register, field := range []string{a: "a", aRow: "aRow", aStep: "aStep", bRow: "bRow", c: "c", cRow: "cRow", keep: "keep", tiles: "tiles"} {
		if field != "" {
			f.Get(register, field)
		}
	}
	rows := neon.RowRegisters(block.Rows)
	point := func(start, stride int) {
		for _, row := range rows {
			f.Go("MOVD R%d, R%d", start, row)
			f.Add(start, start, stride)
		}
	}
	f.Repeat(tiles, func() {
		f.Clear(block)
		point(a, aRow)
		f.Set(along, 0)
		f.Get(b, "b")
		f.Get(depth, "depth")
		f.Repeat(depth, func() {
			for i, row := range rows {
				f.Do(n.Load()+" indexed", i, row, along)
			}
			f.MultiplyRow(block, n, b)
			f.Add(along, along, aStep)
			f.Add(b, b, bRow)
		})
		point(c, cRow)
		f.IfSet(keep, func() {
			for vector := range block.Vectors {
				f.Do("ldr.q", vector, keep, vector*neon.Bytes)
			}
			block.Each(func(sum, row, vector int) {
				f.Do("ldr.q", block.Spare(vector), rows[row], vector*neon.Bytes)
				f.Do(n.Mad, sum, block.Spare(vector), vector)
			})
		})
		block.Each(func(sum, row, vector int) { f.Do("str.q", sum, rows[row], vector*neon.Bytes) })
	})
}
