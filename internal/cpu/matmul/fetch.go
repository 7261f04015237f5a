package matmul

import "github.com/tenon/tenon/internal/op"

// A fetcher is rows of bytes that a tile kernel prefetches into L2 as it works,
// so that the next strip of A and the next block of B cost no waiting.
type fetcher struct {
	at, end             uintptr // in the current row
	width, stride, rows int
}

// fetchedPerStep is the bytes that a fetcher covers, on average, in a step of a full tile.
const fetchedPerStep = 32

// roundSteps is how many steps a tile kernel unrolls.
const roundSteps = 8

func newFetcher(start uintptr, width, stride, rows int) fetcher {
	if stride <= width {
		width, rows = (rows-1)*stride+width, 1
	}
	if start%cacheLine != 0 || stride%cacheLine != 0 {
		width += cacheLine - 1
	}
	return fetcher{start, start + uintptr(width), width, stride, rows}
}

// fetcher covers a block whose elements are adjacent in one direction, and no other block.
func (b block) fetcher(size int) fetcher {
	switch size {
	case b.col:
		return newFetcher(uintptr(b.p), b.depth*size, b.row, b.lines)
	case b.row:
		return newFetcher(uintptr(b.p), b.lines*size, b.col, b.depth)
	default:
		return fetcher{}
	}
}

// sizeInA is the bytes of an element of rowsOfA.
func (p *plan) sizeInA() int {
	if p.sharedA != nil {
		return p.kernels.a.packed
	}
	return p.kernels.a.size
}

// An outlook is what the pass after this one will read first.
type outlook struct {
	a, b fetcher
	band fetcher // the first band of A in this pass
	// from is the row at which to start on b: any sooner, and it would crowd the cache for longer.
	from int
	// trickleStep, if not 0, has the kernels prefetch b two vectors at a time. A fetcher's bursts would stall them while B comes from memory.
	trickleStep int
}

// foresee assumes that this worker will also get the next cell, as it mostly does.
func (w *work) foresee(at *pass, packed bool) {
	p, t, k := w.plan, w.plan.tiled, w.plan.kernels
	next, start := w.cell, at.start+t.depth
	w.outlook = outlook{}
	if at.last {
		if w.index+1 == p.cells() {
			return
		}
		next, start = p.cell(w.index+1), 0
		packed = next.j == w.j && next.k == w.k && (next.batch == w.batch || p.b.batch == op.Dims{})
	}
	depth := min(t.depth, next.depth-start)
	a := p.rowsOfA(w.call, &next, start, depth)
	a.lines = min(a.lines, t.band)
	w.outlook.a = a.fetcher(p.sizeInA())
	switch {
	case packed && t.source != repacked && t.columnsStayInL2:
		return
	case t.source == prepacked:
		b := p.prepackedPanels(w.call, p.tiled.panels, &next, start)
		w.outlook.b = newFetcher(uintptr(b.p), k.words(depth)*b.step, b.stride, op.CeilDiv(next.cols, k.tileCols()))
	case t.source == kept && packed:
		w.outlook.b = newFetcher(uintptr(w.buffer(t.bBuffer+start/t.depth*t.blockBytes)), t.blockBytes, 0, 1)
	default:
		w.outlook.b = p.columnsOfB(w.call, &next, start, depth).fetcher(k.b.size)
	}
	const mostStrips = 24
	if strips := min(w.rows/t.band, mostStrips); t.source == prepacked && k.trickles && k.group == 1 && t.band == k.tileRows() &&
		next.cols <= w.cols+k.tileCols() && w.cols >= k.tileCols() && strips*2*k.vectorBytes >= roundSteps*t.panels.step {
		w.outlook.from, w.outlook.trickleStep = w.rows-strips*t.band, op.CeilDiv(roundSteps*t.panels.step, strips)
		return
	}
	perStrip := fetchedPerStep * k.words(at.depth) * max(w.cols/k.tileCols(), 1)
	strips := 3*w.outlook.b.rows*w.outlook.b.width/(2*perStrip) + 2
	w.outlook.from = w.rows - strips*k.tileRows()
}

// aimFetchers is called before the band of a that starts at row i. It runs for
// every strip, so it only moves the fetcher of the first band along.
func (w *work) aimFetchers(s *strip, a *block, i int) {
	t := w.plan.tiled
	switch left := a.lines - i - t.band; {
	case left <= 0:
		s.nextA = w.outlook.a
	case left < t.band:
		s.nextA = block{a.from(i+t.band, 0), left, a.depth}.fetcher(w.plan.sizeInA())
	default:
		f, ahead := &w.outlook.band, uintptr((i+t.band)*a.row)
		s.nextA.at, s.nextA.end, s.nextA.width, s.nextA.stride, s.nextA.rows = f.at+ahead, f.end+ahead, f.width, f.stride, f.rows
	}
	if i+t.band > w.outlook.from && w.outlook.b.rows > 0 {
		if s.trickleStep = w.outlook.trickleStep; s.trickleStep > 0 {
			s.trickleFrom = int(w.outlook.b.at - uintptr(s.b))
		} else {
			s.nextB = w.outlook.b
		}
		w.outlook.b = fetcher{}
	}
}
