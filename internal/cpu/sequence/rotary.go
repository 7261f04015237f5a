package sequence

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A rotator works on runs of rows along the last of the axes that number them.
type rotator struct {
	op.Rotary
	turn     *elementwise.Kernel
	copyRest rowwise.Kernel
	partner  int // the bytes from a pair's first feature to its second
}

func planRotary(m *host.Machine, d op.Rotary) *backend.Plan {
	a, b, cos, sin := expr.Input(0), expr.Input(1), expr.Input(2), expr.Input(3)
	if d.Inverse {
		sin = sin.Then(expr.OpNeg)
	}
	p, step := &rotator{Rotary: d, copyRest: rowwise.Copy(m.ISA, d.Type, 1, d.Type), partner: d.Pairs * d.Type.Size()}, 1
	if d.Interleaved {
		p.partner, step = d.Type.Size(), 2
	}
	p.turn = elementwise.Compile(m.ISA, elementwise.Spec{
		Program: expr.Compile(4, a.Mul(cos).Sub(b.Mul(sin)), a.Mul(sin).Add(b.Mul(cos))), Compute: d.Type.Wide(),
		Types: [op.MaxOperands]op.DType{d.Type, d.Type, d.TableType, d.TableType, d.Type, d.Type},
		Cols:  [op.MaxOperands]int{step, step, 1, 1, step, step},
	})
	rows, most := d.Rows(), op.CeilDiv(tileElements, d.Width)
	tileRows := m.TileSize(rows, most/4, most)
	return planTiles(m, op.CeilDiv(rows, tileRows), 0, func(call *backend.Call, _ backend.Ptr, tile int) {
		for row, end := tile*tileRows, min((tile+1)*tileRows, rows); row < end; {
			count := min(end-row, d.Shape[d.Rank-1]-row%d.Shape[d.Rank-1])
			p.run(call, row, count)
			row += count
		}
	})
}

func (p *rotator) run(call *backend.Call, row, count int) {
	var offsets [op.RotaryY + 1]int
	for axis := p.Rank - 1; axis >= 0; axis-- {
		for i := range offsets {
			offsets[i] += row % p.Shape[axis] * p.Strides[i][axis]
		}
		row /= p.Shape[axis]
	}
	place := func(i int, t op.DType) rowwise.Rows {
		return rowwise.Rows{First: call.Args[i].Add(offsets[i] * t.Size()).Host(), Step: p.Strides[i][p.Rank-1] * t.Size()}
	}
	x, y, cos, sin := place(op.RotaryX, p.Type), place(op.RotaryY, p.Type), place(op.RotaryCos, p.TableType), place(op.RotarySin, p.TableType)
	if p.Interleaved && p.Type == op.Float32 {
		for i := range count {
			turnAdjacent(floatRow(y, i, 2*p.Pairs), floatRow(x, i, 2*p.Pairs), floatRow(cos, i, p.Pairs), floatRow(sin, i, p.Pairs), p.Inverse)
		}
	} else {
		block := elementwise.Block{Rows: count, Cols: p.Pairs}
		for i, rows := range [...]rowwise.Rows{x, shifted(x, p.partner), cos, sin, y, shifted(y, p.partner)} {
			block.Ptr[i], block.RowBytes[i] = rows.First, rows.Step
		}
		p.turn.Run(&block)
	}
	if turned := 2 * p.Pairs; turned < p.Width {
		p.copyRest.Run(count, p.Width-turned, shifted(x, turned*p.Type.Size()), shifted(y, turned*p.Type.Size()))
	}
}

func shifted(r rowwise.Rows, bytes int) rowwise.Rows {
	return rowwise.Rows{First: unsafe.Add(r.First, bytes), Step: r.Step}
}

func floatRow(r rowwise.Rows, row, length int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Add(r.First, row*r.Step)), length)
}

// turnAdjacent turns interleaved pairs, which an elementwise kernel would have to gather and scatter.
func turnAdjacent(y, x, cos, sin []float32, inverse bool) {
	sign := float32(1)
	if inverse {
		sign = -1
	}
	for i, c := range cos {
		a, b, s := x[2*i], x[2*i+1], sign*sin[i]
		y[2*i], y[2*i+1] = a*c-b*s, a*s+b*c
	}
}
