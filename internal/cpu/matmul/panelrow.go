package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// panelRow is the argument of a kernel that multiplies a few rows of A by one whole panel of packed B, or by
// panelStreams/rows of them, and adds the products to sums. The panels and their sums lie so many bytes apart.
type panelRow struct {
	a, b, sums        unsafe.Pointer
	aRow, sumsRow     int
	bApart, sumsApart int
	steps             int // at least 1
}

const (
	panelStreams  = 4
	mostPanelRows = 2
)

// streamedPanels computes cells of a few rows from the packed form of a constant B. Products of many rows
// read that form too, so a weight that serves both is held once.
type streamedPanels struct {
	panels        panels // the layout of packed B, without its address
	aRow, sumsRow int
	aBuffer, sums int // offsets in a worker's scratch memory
}

func planPanelRows(x *product, slices, threads int) (*plan, error) {
	k := x.kernels
	// A cell has several panels, which stream side by side, unless that would leave threads idle.
	streams := min(max(x.matrices()*slices*x.n/k.tileCols()/threads, 1), panelStreams)
	p := &plan{product: x, grid: x.newGrid(slices, mostPanelRows, streams*k.tileCols())}
	switch longest := k.depth * k.group * mostChunks; {
	case k.panelRows == nil:
		return nil, backend.Refuse("has no kernel for %v on this processor", x.a.dtype)
	case !x.canPrepack():
		return nil, backend.Refuse("needs a constant B")
	case x.m > mostPanelRows || x.n < k.tileCols():
		return nil, backend.Refuse("needs at most %d rows, and at least %d columns", mostPanelRows, k.tileCols())
	case p.slices.longest() > longest:
		return nil, backend.Refuse("needs K of at most %d", longest)
	case x.sum != op.SumNone:
		return nil, backend.Refuse("cannot sum an operand")
	}
	const cellBytes, mostCols = 512 << 10, 1024
	p.engine = &streamedPanels{panels: k.layPanels(k.words(x.k), x.n)}
	p.cols = p.cols.cutTo(min(max(cellBytes/(p.slices.longest()*k.b.size), p.cols.unit), mostCols))
	c := costs{product: 1 / float64(k.lanes()*k.group), row: fetchTicks, col: fetchTicks * float64(k.b.size) / 4, lanes: k.lanes()}
	p.spread(c, threads)
	p.groupCells(c)
	return p, nil
}

// suitsPanelRows leaves small weights to the kernels that need no packing.
func suitsPanelRows(x *product) bool {
	const leastBytes = 256 << 10
	return x.k*x.n*x.kernels.b.size >= leastBytes && x.n >= 2*panelStreams*x.kernels.tileCols()
}

func (e *streamedPanels) reserve(p *plan) {
	k := p.kernels
	e.aRow, e.sumsRow = k.lineBytes(k.words(p.slices.longest())), k.lineBytes(op.RoundUp(p.cols.longest(), k.tileCols()))
	e.aBuffer, e.sums = p.scratch.take(p.m*e.aRow), p.scratch.take(p.m*e.sumsRow)
}

func (w *work) multiplyByPanelRows(e *streamedPanels) {
	k := w.plan.kernels
	a, sums := view{w.buffer(e.aBuffer), e.aRow, k.word}, view{w.buffer(e.sums), e.sumsRow, k.word}
	k.packLines(k.a, a.p, a.row, w.plan.rowsOfA(w.call, &w.cell, 0, w.depth))
	clear(unsafe.Slice((*byte)(sums.p), w.rows*sums.row))
	b, words, count := w.plan.prepackedPanels(w.call, e.panels, &w.cell, 0), k.words(w.depth), op.CeilDiv(w.cols, k.tileCols())
	streams := panelStreams / w.rows
	args := panelRow{aRow: a.row, sumsRow: sums.row, bApart: count / streams * b.stride, sumsApart: count / streams * b.step}
	inGroups(count, streams, 0, func(first, variant, groups int) {
		for panel := first; panel < first+groups; panel++ {
			for word := 0; word < words; word += k.depth {
				args.a, args.b = a.at(0, word), unsafe.Add(b.p, panel*b.stride+word*b.step)
				args.sums, args.steps = sums.at(0, panel*k.tileCols()), min(k.depth, words-word)
				k.panelRows[w.rows-1][variant](onStack(&args))
			}
		}
	})
	w.out.finish(k, sums, 0, w.rows, w.cols)
}
