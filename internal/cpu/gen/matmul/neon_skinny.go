package main

import (
	"github.com/tenon/tenon/internal/cpu/a64"
	"github.com/tenon/tenon/internal/cpu/gen/neon"
)

// neonDot takes rows × cols dot products at a time, each in a register.
func neonDot(f *neon.File, e neonElement, rows, cols int) {
	const stride, inA, inB, left, groups, out, sumRow, sumAt = 1, 2, 3, 4, 5, 6, 7, 8
	const done = 5 // a vector
	block, lanes := neon.Block{Rows: rows, Vectors: cols}, neon.Bytes/e.wider()
	aRows, columns := neon.RowRegisters(rows), []int{10, 11, 12, 13}[:cols]
	step := func(loaded func(v int)) {
		for i, row := range aRows {
			f.Do("ldr.q indexed", i, row, inA)
			loaded(i)
		}
		for j, column := range columns {
			v := block.Spare(j)
			f.Do("ldr"+a64.Width(lanes*e.size)+" indexed", v, column, inB)
			e.convert(f, v)
			loaded(v)
			for i := range rows {
				if e.sum == neon.Int32 {
					f.Do("smlal.4s", block.Sum(i, j), v, i)
					f.Do("smlal2.4s", block.Sum(i, j), v, i)
				} else {
					f.Do(e.sum.Mad, block.Sum(i, j), v, i)
				}
			}
		}
	}
	f.Get(stride, "aRow")
	f.Rows(aRows, "a", stride)
	f.Get(stride, "bApart")
	f.Rows(columns, "b", stride)
	f.Get(left, "done")
	f.Do("ldr.q", done, left, 0)
	f.Get(out, "sums")
	f.Get(groups, "groups")
	f.Repeat(groups, func() {
		f.Clear(block)
		f.Set(inA, 0)
		f.Set(inB, 0)
		f.Get(left, "length")
		f.While(left, lanes, func() {
			step(func(int) {})
			f.Advance(neon.Bytes, inA)
			f.Advance(lanes*e.size, inB)
		})
		// The last step goes back to end with the operands, and clears the lanes that are done.
		f.IfSet(left, func() {
			f.Advance(-lanes, left)
			addScaled(f, inA, inA, left, e.wider())
			addScaled(f, inB, inB, left, e.size)
			step(func(v int) { f.Do("bic.16b", v, v, done) })
		})
		f.Go("MOVD R%d, R%d", out, sumRow)
		f.Get(stride, "sumsApart")
		block.Each(func(sum, _, col int) {
			if col == 0 {
				f.Go("MOVD R%d, R%d", sumRow, sumAt)
				f.AddField(sumRow, "sumsRow")
			}
			for parts := e.sum.Lanes(); parts > 1; parts /= 2 {
				f.Do(e.sum.AddPairs, sum, sum, sum)
			}
			f.Do(e.sum.Load(), 0, sumAt, 0)
			f.Do(e.sum.Plus, sum, sum, 0)
			f.Do("str"+a64.Width(e.sum.Size), sum, sumAt, 0)
			f.Add(sumAt, sumAt, stride)
		})
		f.Get(stride, "bCol")
		for _, column := range columns {
			f.Add(column, column, stride)
		}
		f.Advance(e.sum.Size, out)
	})
}

func addScaled(f *neon.File, to, base, index, size int) {
	f.Go("ADD R%d<<%d, R%d, R%d", index, map[int]int{1: 0, 2: 1, 4: 2, 8: 3}[size], base, to)
}

// neonAxpy adds depth rows of B at a time to rows of sums.
func neonAxpy(f *neon.File, e neonElement, rows, depth int) {
	const stride, inSums, inB, vectors, groups, a, aRow, factorAt = 1, 2, 3, 4, 5, 6, 7, 8
	const firstSum = 4 // after the vectors of B
	factors, bBytes := neon.Block{Rows: rows, Vectors: depth}, e.sum.Lanes()*e.size
	sumRows, bRows := neon.RowRegisters(rows), []int{10, 11, 12, 13}[:depth]
	step := func() {
		for k, row := range bRows {
			f.Do("ldr"+a64.Width(bBytes)+" indexed", k, row, inB)
			if e.convert(f, k); e.sum == neon.Int32 {
				f.Do("sxtl.4s", k, k)
			}
		}
		for i, row := range sumRows {
			f.Do("ldr.q indexed", firstSum+i, row, inSums)
			for k := range depth {
				f.Do(e.sum.Mad, firstSum+i, k, factors.Sum(i, k))
			}
			f.Do("str.q indexed", firstSum+i, row, inSums)
		}
	}
	f.Get(stride, "sumsRow")
	f.Rows(sumRows, "sums", stride)
	f.Get(stride, "bApart")
	f.Rows(bRows, "b", stride)
	f.Get(a, "a")
	f.Get(groups, "groups")
	f.Repeat(groups, func() {
		f.Go("MOVD R%d, R%d", a, aRow)
		f.Get(stride, "aApart")
		factors.Each(func(factor, _, k int) {
			if k == 0 {
				f.Go("MOVD R%d, R%d", aRow, factorAt)
				f.AddField(aRow, "aRow")
			}
			f.Do("ld1r"+e.sum.Shape(), factor, factorAt)
			f.Add(factorAt, factorAt, stride)
		})
		f.Set(inSums, 0)
		f.Set(inB, 0)
		f.Get(vectors, "vectors")
		f.While(vectors, 1, func() {
			step()
			f.Advance(neon.Bytes, inSums)
			f.Advance(bBytes, inB)
		})
		f.Get(stride, "overlap")
		f.IfSet(stride, func() {
			f.Go("SUB R%d, R%d", stride, inB)
			step()
		})
		f.Get(stride, "bRow")
		for _, row := range bRows {
			f.Add(row, row, stride)
		}
		f.AddField(a, "aStep")
	})
}
