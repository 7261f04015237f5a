package matmul

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// tiled computes cells with the tile kernels. It cuts a cell's slice of K into
// blocks, and runs strips of A, one after the other, past each block of B.
type tiled struct {
	source source
	feed   feed
	depth  int // elements of K in a block
	band   int // rows of A that are packed at a time
	bAhead int
	// fetches says that the operands are too large to be found in L2.
	fetches         bool
	columnsStayInL2 bool   // whether all the blocks of B in a cell do
	panels          panels // the layout of packed B, without its address

	// Offsets in a worker's scratch memory.
	aBuffer, bBuffer, staging, partial, total, blockSums, kept int
	blockBytes, sumsRow                                        int
}

// A source is where the kernels find B.
type source uint8

const (
	inPlace   source = iota
	prepacked        // once, for all calls
	repacked         // by each cell, a block at a time
	kept             // by a worker, for all its cells in the same columns
)

// A feed is how the kernels get A.
type feed uint8

const (
	asItIs feed = iota
	copiedRows
	turnedRows // transposed into rows
	wovenRows  // in a panel
)

// What it costs, in ticks, to bring a word from memory, and to pack it.
const (
	fetchTicks = 0.15
	packTicks  = 0.4
)

// restartTicks is lost each time that a stream from memory breaks off.
const restartTicks = 100

// sliceUnit keeps slices of K at whole vectors of words, in every format.
const sliceUnit = 64

func (x *product) newGrid(slices, rowUnit, colUnit int) grid {
	g := grid{batches: x.matrices(), rows: newAxis(x.m, rowUnit, 1), cols: newAxis(x.n, colUnit, 1)}
	// Two units or more leave the last slice at least one.
	g.slices = newAxis(x.k, sliceUnit, min(slices, x.k/(2*sliceUnit)))
	return g
}

// newTiled starts a plan whose blocks are at most words deep.
func newTiled(x *product, from source, a feed, slices, words int) *plan {
	k := x.kernels
	t := &tiled{source: from, feed: a, band: k.tileRows()}
	p := &plan{product: x, engine: t, tiled: t, grid: x.newGrid(slices, k.tileRows(), max(k.tileCols(), 8))} // A mask's byte has 8 columns.
	all := max(k.words(p.slices.longest()), 1)
	t.depth = min(op.RoundUp(op.CeilDiv(all, op.CeilDiv(all, words)), min(k.lanes(), words)), all) * k.group
	t.fetches = x.matrices()*(x.m+x.n)*x.k*k.a.size > 2*k.blockBytes
	if t.feed >= turnedRows {
		t.band = packedBand
		if x.m >= 16*packedBand {
			p.rows = newAxis(x.m, packedBand, 1)
		}
	}
	return p
}

// packedBand is a multiple of every tile's rows and every vector's lanes.
const packedBand = 48

func (x *product) chooseFeed() feed {
	k := x.kernels
	adjacent := x.a.rowsAdjacent()
	switch {
	case k.a.native && adjacent && x.k%k.group == 0:
		return asItIs
	case k.group == 1 && k.a.native && (x.m <= k.tileRows() || x.k*x.a.col <= 64<<10):
		return asItIs // Its strides cannot crowd it out of the cache.
	case adjacent || x.a.row != k.a.size || x.m == 1:
		return copiedRows
	case k.group == 1:
		return turnedRows
	default:
		return wovenRows
	}
}

func (p *plan) tileCosts() costs {
	k := p.kernels
	word := 1 / float64(k.group)
	c := costs{product: word / float64(k.lanes()), row: fetchTicks * word, col: fetchTicks * word, lanes: k.lanes()}
	if p.tiled.feed != asItIs {
		c.row = packTicks * word
	}
	if p.tiled.source >= repacked {
		c.col = packTicks * word
	}
	return c
}

// planBlocked is the general product, on packed blocks of B that stay in the L2 cache.
func planBlocked(x *product, slices, threads int) (*plan, error) {
	return planBlocks(x, x.chooseFeed(), slices, threads), nil
}

func planBlocks(x *product, a feed, slices, threads int) *plan {
	k, from := x.kernels, repacked
	if x.canPrepack() {
		from = prepacked
	}
	p := newTiled(x, from, a, slices, k.blockDepth())
	t := p.tiled
	const mostCols, mostRows, keptBlocks = 1024, 1024, 8
	p.cols = p.cols.cutTo(min(k.blockBytes/(k.words(t.depth)*k.word), mostCols))
	if t.depth < p.slices.longest() {
		p.rows = p.rows.cutTo(mostRows)
	}
	c := p.tileCosts()
	p.spread(c, threads)
	columnBytes := k.words(p.slices.longest()) * k.word * p.cols.longest()
	t.columnsStayInL2 = columnBytes <= 2*k.blockBytes
	if from == repacked && columnBytes <= keptBlocks*k.blockBytes {
		t.source = kept
	}
	// Where a cell need not pack its own B, smaller cells let a fast worker help a slow one.
	if rows := 48; t.source != repacked {
		if !t.columnsStayInL2 {
			rows = 192 // Each cell has to fetch B from beyond L2.
		}
		p.refineRows(c, rows)
	}
	if t.source == kept && p.rows.parts == 1 && (p.batches == 1 || x.b.batch != op.Dims{}) {
		t.source = repacked
	}
	p.groupCells(c)
	return p
}

// refineRows cuts each part of the rows into pieces of about the given height, or less on many threads.
func (p *plan) refineRows(c costs, rows int) {
	if p.threads > 1 {
		finer := 1 + p.threads/8 // The more cores, the likelier that one is slow.
		pieces := min(p.rows.longest()*min(finer, 3)/rows, int(p.cellTicks(c))*min(finer, 2)/(8*taskTicks))
		p.rows = p.rows.cut(p.rows.parts * max(pieces, 1))
	}
}

// planSmall reads both operands where they are.
func planSmall(x *product, slices, threads int) (*plan, error) {
	k := x.kernels
	switch {
	case !k.readsInPlace():
		return nil, backend.Refuse("needs float32 or float64")
	case !x.b.rowsAdjacent():
		return nil, backend.Refuse("needs the elements of B's rows adjacent")
	case x.k*x.n*k.word > k.blockBytes*slices:
		return nil, backend.Refuse("needs a B of at most %s", backend.FormatBytes(k.blockBytes))
	}
	p := newTiled(x, inPlace, x.chooseFeed(), slices, k.depth)
	const mostCols, mostRows = 1024, 256
	if p.cols = p.cols.cutTo(mostCols); p.tiled.depth < p.slices.longest() {
		p.rows = p.rows.cutTo(mostRows)
	}
	c := p.tileCosts()
	p.spread(c, threads)
	p.refineRows(c, packedBand)
	p.groupCells(c)
	return p, nil
}

const mostStreamedRows = 32

// planStreamed reads B once, a few long rows at a time, and keeps the sums of A's few rows in cache.
func planStreamed(x *product, slices, threads int) (*plan, error) {
	k, from := x.kernels, repacked
	if k.readsInPlace() {
		from = inPlace
	}
	const longestSlice = 1 << 18 // Its many shallow blocks would lose accuracy beyond this.
	switch {
	case x.m > mostStreamedRows:
		return nil, backend.Refuse("needs at most %d rows or columns", mostStreamedRows)
	case !x.b.rowsAdjacent():
		return nil, backend.Refuse("needs the larger operand adjacent across K")
	case x.k > longestSlice*slices:
		return nil, backend.Refuse("needs K of at most %d", longestSlice)
	}
	// Memory serves few streams best. From a cache more will do, and the sums are loaded and stored less often.
	const cachedBytes = 8 << 20
	cols, streams := min(4096, x.n), 8
	if x.m > 4 && x.matrices()*x.k*x.n*x.b.col <= cachedBytes {
		streams = 32
	}
	words := min(max(16<<10/(cols*k.word)/16*16, streams), k.depth)
	p := newTiled(x, from, x.chooseFeed(), slices, words)
	p.rows, p.tiled.fetches = newAxis(x.m, x.m, 1), false
	p.cols = p.cols.cutTo(max(cols, p.cols.unit) + p.cols.unit - 1)
	c := p.tileCosts()
	c.restart = restartTicks
	p.spread(c, threads)
	p.groupCells(c)
	if from == inPlace {
		p.tiled.bAhead = 256
		if p.cols.longest()*k.word <= 4*p.tiled.bAhead {
			p.tiled.bAhead = min(words, 16) * x.b.row
		}
	}
	return p, nil
}

func (t *tiled) reserve(p *plan) {
	k, scratch := p.kernels, &p.scratch
	words, blocks := k.words(t.depth), op.CeilDiv(p.slices.longest(), t.depth)
	rows, cols := p.rows.longest(), p.cols.longest()
	switch t.source {
	case prepacked:
		t.panels = k.layPanels(k.words(p.k), p.n)
	case repacked, kept:
		t.panels = k.layPanels(words, p.n)
		t.blockBytes = op.CeilDiv(cols, k.tileCols()) * t.panels.stride
		if t.source == kept {
			t.kept = scratch.take(cacheLine)
			t.bBuffer = scratch.take(blocks * t.blockBytes)
		} else {
			t.bBuffer = scratch.take(t.blockBytes)
		}
	}
	if t.feed == asItIs && !t.fetches {
		t.band = max(rows, 1)
	}
	if t.source != inPlace {
		t.bAhead = 8 * t.panels.step
	}
	if t.feed != asItIs {
		t.aBuffer = scratch.take(t.band * k.lineBytes(words))
	}
	if t.source >= repacked || t.feed == turnedRows {
		t.staging = scratch.take(k.stagingBytes(max(words, packedBand)))
	}
	t.sumsRow = k.lineBytes(cols)
	switch {
	case blocks > 1:
		t.partial = scratch.take(rows * t.sumsRow)
	case p.epilogue.general != nil:
		t.partial = scratch.take(k.tileRows() * t.sumsRow)
	}
	if blocks > blocksPerTotal {
		t.total = scratch.take(rows * t.sumsRow)
	}
	if p.sum != op.SumNone {
		t.blockSums = scratch.take(max(k.tileRows(), cols) * k.word)
	}
}
