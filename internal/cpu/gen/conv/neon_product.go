package main

import "github.com/tenon/tenon/internal/cpu/gen/neon"

// A neonProduct is the kernel that product is, for NEON.
type neonProduct struct {
	*neon.File
	of   neon.Number
	left leftKind
}

// Its general registers.
const (
	productRowsLeft = 1 + iota
	productARows
	productCRows
	productB
	productBStep
	productTable
	productDepth
	productOffset
	productBase
)

// The vector registers of a lanewise or grouped product, after a row of b.
const leftVector, groupBytes = 4, 5

func (p neonProduct) write(name string, heights ...int) {
	p.Kernel(name+p.of.Name, "product", func() {
		if p.left == grouped {
			p.findGroupBytes()
		}
		p.Get(productRowsLeft, "rows")
		p.Get(productARows, "aRows")
		p.Get(productCRows, "cRows")
		p.Get(productBStep, "bStep")
		for width := 1; width <= neon.MostVectors; width++ {
			p.Get(productBase, "vectors")
			p.Go("CMP $%d, R%d", width, productBase)
			p.Skip("BNE", func() {
				for _, height := range heights {
					p.While(productRowsLeft, height, func() { p.block(neon.Block{Rows: height, Vectors: width}) })
				}
			})
		}
	})
}

// findGroupBytes turns the numbers of lanes into those of their bytes, which TBL takes.
func (p neonProduct) findGroupBytes() {
	p.Get(productBase, "groupStarts")
	p.Do("ldr.q", 0, productBase, 0)
	p.Splat(1, 0x04040404, productBase)
	p.Splat(groupBytes, 0x03020100, productBase)
	p.Do("mla.4s", groupBytes, 0, 1)
}

func (p neonProduct) block(b neon.Block) {
	p.Clear(b)
	ifGiven(p.File, productBase, biasField, func() {
		b.Each(func(sum, _, vector int) { p.Do("ldr.q", sum, productBase, vector*neon.Bytes) })
	})
	rows := neon.RowRegisters(b.Rows)
	// lookUp points the rows at a field plus their entries in a table.
	lookUp := func(table int) {
		for i, row := range rows {
			p.Go("MOVD %d(R%d), R%d", 8*i, table, row)
			p.Add(row, row, productBase)
		}
	}
	p.Get(productBase, "a")
	lookUp(productARows)
	p.Get(productB, "b")
	p.Get(productTable, "aDepth")
	p.Get(productDepth, "depth")
	p.While(productDepth, 1, func() {
		p.Go("MOVD.P 8(R%d), R%d", productTable, productOffset)
		p.step(b, rows)
		p.Add(productB, productB, productBStep)
	})
	ifGiven(p.File, productBase, addendField, func() {
		lookUp(productCRows)
		b.Each(func(sum, row, vector int) {
			p.Do("ldr.q", b.Spare(vector), rows[row], vector*neon.Bytes)
			p.Do(p.of.Plus, sum, sum, b.Spare(vector))
		})
	})
	ifReLU(p.File, productBase, func() { p.Rectify(b, p.of) })
	p.Get(productBase, "c")
	lookUp(productCRows)
	b.Each(func(sum, row, vector int) { p.Do("str.q", sum, rows[row], vector*neon.Bytes) })
	p.Advance(8*b.Rows, productARows, productCRows)
}

func (p neonProduct) step(b neon.Block, rows []int) {
	if p.left == broadcast {
		for i, row := range rows {
			p.Do(p.of.Load()+" indexed", i, row, productOffset)
		}
		p.MultiplyRow(b, p.of, productB)
		return
	}
	for vector := range b.Vectors {
		p.Do("ldr.q", vector, productB, vector*neon.Bytes)
	}
	b.Each(func(sum, row, vector int) {
		if vector == 0 {
			p.Add(productBase, rows[row], productOffset)
		}
		p.Do("ldr.q", leftVector, productBase, vector*neon.Bytes)
		if p.left == grouped {
			p.Do("tbl.16b", leftVector, leftVector, groupBytes)
		}
		p.Do(p.of.Mad, sum, leftVector, vector)
	})
}
