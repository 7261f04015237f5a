package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// blocksPerTotal is how many blocks' sums are added in turn before they move to
// a running total. Three short levels of sums lose far less than two long ones.
const blocksPerTotal = 64

// keptColumns says which columns of B a worker holds packed. It is zero for none.
type keptColumns struct {
	matrix  uintptr
	j, k    int
	present bool
}

func (t *tiled) keptFor(scratch backend.Ptr) *keptColumns {
	return (*keptColumns)(scratch.Add(t.kept).Host())
}

// A pass is one block of K over a cell.
type pass struct {
	index       int
	start       int // in the cell's slice
	depth       int
	first, last bool
}

func (w *work) multiplyByTiles() {
	p, t := w.plan, w.plan.tiled
	if w.depth == 0 {
		w.runStrips(&strip{}, &pass{first: true, last: true}, &block{lines: w.rows}, 0, p.kernels.span(w.cols))
		return
	}
	packed := false
	if t.source == kept {
		held, wanted := t.keptFor(w.scratch), keptColumns{uintptr(p.view(w.call, &p.b, w.batch).p), w.j, w.k, true}
		packed, *held = *held == wanted, wanted
	}
	var s strip
	for at := (pass{first: true}); !at.last; at.index, at.start, at.first = at.index+1, at.start+t.depth, false {
		at.depth, at.last = min(t.depth, w.depth-at.start), at.start+t.depth >= w.depth
		if t.fetches {
			w.foresee(&at, packed)
		}
		w.multiplyBlock(&s, &at, w.panelsOfB(&at, packed))
	}
}

// panelsOfB returns a block of B, which it packs unless that is done.
func (w *work) panelsOfB(at *pass, packed bool) panels {
	p, t, k := w.plan, w.plan.tiled, w.plan.kernels
	b := t.panels
	switch t.source {
	case inPlace:
		return panels{p: p.columnsOfB(w.call, &w.cell, at.start, at.depth).p, step: p.b.row, stride: len(k.tiles[0]) * k.vectorBytes}
	case prepacked:
		return p.prepackedPanels(w.call, b, &w.cell, at.start)
	case kept:
		b.p = w.buffer(t.bBuffer + at.index*t.blockBytes)
	default:
		b.p = w.buffer(t.bBuffer)
	}
	if !packed {
		k.packPanels(b, p.columnsOfB(w.call, &w.cell, at.start, at.depth), w.buffer(t.staging))
		k.writeOffsets(b, k.words(at.depth), w.cols)
	}
	return b
}

// prepackedPanels returns the panels of the layout b at a cell's columns, from start on in its slice.
func (p *plan) prepackedPanels(call *backend.Call, b panels, c *cell, start int) panels {
	k := p.kernels
	b.p = call.Args[op.MatMulB].Add(c.j/k.tileCols()*b.stride + (c.k+start)/k.group*b.step).Host()
	return b
}

func (w *work) multiplyBlock(s *strip, at *pass, b panels) {
	p, t, k := w.plan, w.plan.tiled, w.plan.kernels
	s.b, s.bStep, s.bPanel, s.bAhead, s.steps, s.offsets = b.p, b.step, b.stride, t.bAhead, at.depth, nil
	if k.group > 1 {
		s.steps = k.words(at.depth)
	}
	if k.offset && (t.source != prepacked || w.k+at.start == 0) { // Prepacked offsets are for all of K.
		s.offsets = unsafe.Add(b.p, b.offsetRow)
	}
	if p.sum == op.SumB && w.i == 0 {
		k.sumColumns(w.buffer(t.blockSums), b, s.steps, w.cols)
		w.addToTotals(w.buffer(t.blockSums), w.j, w.cols, at.first)
	}
	a, cols := p.rowsOfA(w.call, &w.cell, at.start, at.depth), k.span(w.cols)
	if t.fetches {
		w.outlook.band = block{a.view, t.band, a.depth}.fetcher(p.sizeInA())
	}
	s.trickleFrom, s.trickleStep = 0, 0
	var words block // A copy of a struct would wait for the last strip's stores, so it is changed in place.
	for i := 0; i < w.rows; i += words.lines {
		if t.fetches {
			w.aimFetchers(s, &a, i)
		}
		if words.lines = k.stripRows(w.rows-i, t.band); t.feed == asItIs {
			words.p, words.row, words.col = unsafe.Add(a.p, i*a.row), a.row, a.col*k.group
		} else {
			words.view = w.packBand(block{a.from(i, 0), words.lines, at.depth}, s.steps)
		}
		w.runStrips(s, at, &words, i, cols)
		s.trickleFrom += s.trickleStep * (s.steps / roundSteps)
	}
}

// packBand returns a band of A as a matrix of words.
func (w *work) packBand(a block, words int) view {
	t, k := w.plan.tiled, w.plan.kernels
	to := view{w.buffer(t.aBuffer), k.lineBytes(words), k.word}
	switch t.feed {
	case copiedRows:
		k.packLines(k.a, to.p, to.row, a)
	case turnedRows:
		k.turn(k.a, to.p, to.row, block{a.transposed(), a.depth, a.lines}, w.buffer(t.staging))
	default:
		to.row, to.col = k.word, t.band*k.word
		k.weave(k.a, to.p, to.col, a, 2*weaveRows*a.col)
	}
	return to
}

// runStrips multiplies the words of a, which are the cell's rows from first on, by the block of B in s.
func (w *work) runStrips(s *strip, at *pass, a *block, first int, cols span) {
	p, t, k := w.plan, w.plan.tiled, w.plan.kernels
	s.aRow, s.aStep = a.row, a.col
	for line := 0; line < a.lines; {
		i, rows := first+line, k.stripRows(a.lines-line, k.tileRows())
		s.a, s.flags = unsafe.Add(a.p, line*a.row), 0
		line += rows
		if s.offsets != nil {
			s.flags = removeOffset
		}
		if at.first && at.last && w.out.general == nil {
			w.out.aim(s, i)
			k.run(s, rows, cols)
		} else {
			w.runThroughMemory(s, at, i, rows, cols)
		}
		if p.sum == op.SumA && w.j == 0 && s.steps > 0 {
			sums := w.buffer(t.blockSums)
			k.run(&strip{a: s.a, aRow: a.row, aStep: a.col, b: k.ones, steps: s.steps, c: sums, cRow: k.word}, rows, k.span(1))
			w.addToTotals(sums, w.i+i, rows, at.first)
		}
	}
}

// runThroughMemory runs a strip whose sums meet those of other blocks, or a general epilogue.
func (w *work) runThroughMemory(s *strip, at *pass, i, rows int, cols span) {
	t, k := w.plan.tiled, w.plan.kernels
	row := i * t.sumsRow
	if at.first && at.last {
		row = 0
	}
	s.partial, s.partialRow = w.buffer(t.partial+row), t.sumsRow
	s.c, s.cRow = s.partial, t.sumsRow
	if at.index%blocksPerTotal != 0 {
		s.flags |= addPartial
	}
	switch hasTotal := at.index >= blocksPerTotal; {
	case at.last && !hasTotal && w.out.general == nil:
		w.out.aim(s, i)
		k.run(s, rows, cols)
		return
	case at.last && hasTotal, !at.last && at.index%blocksPerTotal == blocksPerTotal-1:
		if s.c = w.buffer(t.total + row); hasTotal {
			s.flags |= addOld
		}
	}
	k.run(s, rows, cols)
	if at.last {
		w.out.finish(k, view{s.c, t.sumsRow, k.word}, i, rows, w.cols)
	}
}
