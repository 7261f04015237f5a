package sequence

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

const (
	// scanBlock is the number of elements that are widened, scanned and stored together, in the first-level cache.
	scanBlock = 2048
	// scanWidth is the most columns in a block.
	scanWidth = 256
)

// A scanner accumulates in T. A tile is a strip of columns in one plane of [Length, Inner], or several whole planes that fit in a block.
type scanner[T float64 | uint64] struct {
	op.Scan
	load, store                  rowwise.Kernel
	width, steps, planes, strips int
}

func planScan(m *host.Machine, d op.Scan) *backend.Plan {
	if d.Type.IsFloat() {
		return planScanIn[float64](m, d, op.Float64)
	}
	return planScanIn[uint64](m, d, d.Type)
}

func planScanIn[T float64 | uint64](m *host.Machine, d op.Scan, wide op.DType) *backend.Plan {
	convert := func(from, to op.DType) rowwise.Kernel {
		b := rowwise.New(m.ISA, wide)
		return b.Store(to, b.Dense(from)).Compile()
	}
	p := &scanner[T]{Scan: d, load: convert(d.Type, wide), store: convert(wide, d.Type), width: min(d.Inner, scanWidth), planes: 1}
	p.steps, p.strips = min(d.Length, scanBlock/p.width), op.CeilDiv(d.Inner, p.width)
	if p.strips == 1 {
		p.planes = max(scanBlock/(d.Length*d.Inner), 1)
	}
	parts, partsPerTile := op.CeilDiv(d.Outer, p.planes)*p.strips, op.CeilDiv(tileElements, p.planes*d.Length*p.width)
	return planTiles(m, op.CeilDiv(parts, partsPerTile), 8*(scanBlock+scanWidth), func(call *backend.Call, scratch backend.Ptr, tile int) {
		for part := tile * partsPerTile; part < min((tile+1)*partsPerTile, parts); part++ {
			p.run(call, backend.Slice[T](scratch, scanBlock+scanWidth), part/p.strips*p.planes, part%p.strips*p.width)
		}
	})
}

func (p *scanner[T]) run(call *backend.Call, scratch []T, plane, column int) {
	planes, width, size := min(p.planes, p.Outer-plane), min(p.width, p.Inner-column), p.Type.Size()
	block, totals := scratch[:scanBlock], scratch[scanBlock:][:width]
	for done := 0; done < p.Length; done += p.steps {
		first, steps := done, min(p.steps, p.Length-done)
		if p.Reverse {
			first = p.Length - done - steps
		}
		rows, cols := steps, width
		if p.strips == 1 {
			rows, cols = 1, planes*steps*width
		}
		offset := ((plane*p.Length+first)*p.Inner + column) * size
		p.load.Run(rows, cols, rowwise.Rows{First: call.Args[op.ScanX].Add(offset).Host(), Step: p.Inner * size}, rowwise.Of(block, cols))
		for i := range planes {
			if done == 0 {
				p.restart(totals)
			}
			if values := block[i*steps*width:][:steps*width]; width == 1 {
				totals[0] = p.scanLine(values, totals[0])
			} else {
				p.scanColumns(values, totals)
			}
		}
		p.store.Run(rows, cols, rowwise.Of(block, cols), rowwise.Rows{First: call.Args[op.ScanY].Add(offset).Host(), Step: p.Inner * size})
	}
}

func (p *scanner[T]) restart(totals []T) {
	if clear(totals); p.Product {
		for i := range totals {
			totals[i] = 1
		}
	}
}

// scanLine scans values in place, and returns the new total.
func (p *scanner[T]) scanLine(values []T, total T) T {
	at, step, product, exclusive := 0, 1, p.Product, p.Exclusive
	if p.Reverse {
		at, step = len(values)-1, -1
	}
	for ; uint(at) < uint(len(values)); at += step {
		values[at], total = advance(total, values[at], product, exclusive)
	}
	return total
}

// scanColumns scans rows of values in place, with a total for each column.
func (p *scanner[T]) scanColumns(values, totals []T) {
	at, step, product, exclusive := 0, len(totals), p.Product, p.Exclusive
	if p.Reverse {
		at, step = len(values)-step, -step
	}
	for ; uint(at) < uint(len(values)); at += step {
		row := values[at:][:len(totals)]
		for i, total := range totals {
			row[i], totals[i] = advance(total, row[i], product, exclusive)
		}
	}
}

func advance[T float64 | uint64](total, v T, product, exclusive bool) (result, next T) {
	if product {
		next = total * v
	} else {
		next = total + v
	}
	if exclusive {
		return total, next
	}
	return next, next
}
