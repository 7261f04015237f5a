package spatial

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func planPad(m *host.Machine, d op.Pad) *backend.Plan {
	return bySize(d.Type, planPadOf[uint8], planPadOf[uint16], planPadOf[uint32], planPadOf[uint64])(m, d)
}

// A padder writes the result row by row. A row lies along the last axis, and each of its cells is
// block elements long. A tile is a range of cells.
type padder[E any] struct {
	op.Pad
	block, cells, tileCells, inputLen int
}

func planPadOf[E any](m *host.Machine, d op.Pad) *backend.Plan {
	in, out := d.Shapes()
	p := &padder[E]{Pad: d, block: 1, inputLen: op.Product(in)}
	if last := d.Axes[d.Rank-1]; d.Rank > 1 && last.IsCopy() && last.In <= tileElements {
		p.Rank, p.block = d.Rank-1, last.In
	}
	p.cells = op.Product(out[:p.Rank])
	p.tileCells = m.TileSize(p.cells, leastTileElements/p.block, tileElements/p.block)
	return tiled(op.CeilDiv(p.cells, p.tileCells), 0, p.runTile)
}

func (p *padder[E]) runTile(call *backend.Call, _, _, tile int) {
	x, y := backend.Slice[E](call.Args[op.PadX], p.inputLen), backend.Slice[E](call.Args[op.PadY], p.cells*p.block)
	var value E
	if p.HasValue {
		value = backend.Slice[E](call.Args[op.PadValue], 1)[0]
	}
	last := p.Rank - 1
	cell, end := tile*p.tileCells, min((tile+1)*p.tileCells, p.cells)
	var at op.Dims
	for axis, rest := last, cell; axis >= 0; axis-- {
		at[axis], rest = rest%p.Axes[axis].Out, rest/p.Axes[axis].Out
	}
	for cell < end {
		n := min(p.Axes[last].Out-at[last], end-cell)
		to := y[cell*p.block:][:n*p.block]
		if row := p.sourceRow(&at); row >= 0 {
			p.writeRow(to, x[row*p.Axes[last].In*p.block:], at[last], n, value)
		} else {
			fill(to, value)
		}
		cell, at[last] = cell+n, 0
		for axis := last - 1; axis >= 0; axis-- {
			if at[axis]++; at[axis] < p.Axes[axis].Out {
				break
			}
			at[axis] = 0
		}
	}
}

// sourceRow returns the row of the input that a row of the result reads, or −1 for the constant.
func (p *padder[E]) sourceRow(at *op.Dims) (row int) {
	for axis := range p.Rank - 1 {
		source := p.Axes[axis].Source(p.Mode, at[axis])
		if source < 0 {
			return -1
		}
		row = row*p.Axes[axis].In + source
	}
	return row
}

// writeRow writes n cells of a row, from the given one on.
func (p *padder[E]) writeRow(to, from []E, first, n int, value E) {
	a, block := &p.Axes[p.Rank-1], p.block
	for i := 0; i < n; {
		at, source, run := first+i-a.Before, a.Source(p.Mode, first+i), 1
		inside := at >= 0 && at < a.In
		switch {
		case source < 0:
			if run = n - i; at < 0 {
				run = min(run, -at)
			}
			fill(to[i*block:][:run*block], value)
		case inside && !a.Reversed:
			run = min(n-i, a.In-at)
			copy(to[i*block:], from[source*block:][:run*block])
		case block > 1:
			copy(to[i*block:], from[source*block:][:block])
		case inside:
			run = min(n-i, a.In-at)
			for j := range run {
				to[i+j] = from[source-j]
			}
		default:
			to[i] = from[source]
		}
		i += run
	}
}

// fill sets a few elements one by one, and then doubles them by copying.
func fill[E any](s []E, value E) {
	done := min(len(s), 16)
	for i := range done {
		s[i] = value
	}
	for done < len(s) {
		done += copy(s[done:], s[:done])
	}
}
