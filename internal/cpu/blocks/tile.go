package blocks

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

const (
	cacheLine = 64
	// bytesAhead is how much a worker prefetches in front of itself when it reads weights in order, over all its streams.
	bytesAhead = 4096
)

// A tile is a rectangle of C, with the memory that its worker computes it in.
type tile struct {
	call            *backend.Call
	worker          int
	row, rows       int // with any padding
	column, columns int // within a part
	// A tile of streamed parts may have several runs of columns, which are streamLength apart. Each has its own rows of sums.
	streams, streamLength int
}

// computeTile is the task that multiplies one tile and finishes it. Adjacent tiles share their weights.
func (p *product) computeTile(call *backend.Call, _, worker, index int) {
	columnTile, first := index/p.rowTiles, &p.parts[0]
	for i := 1; !p.Gated && i < len(p.parts) && columnTile >= p.parts[i].firstTile; i++ {
		first = &p.parts[i]
	}
	t := tile{call: call, worker: worker, row: index % p.rowTiles * p.tileRows, column: (columnTile - first.firstTile) * p.tileColumns}
	t.rows, t.columns = min(p.tileRows, p.paddedRows-t.row), min(p.tileColumns, first.streamLength-t.column)
	if t.streams, t.streamLength = p.streams, first.streamLength; t.columns <= 0 {
		t.column = p.streams * first.streamLength
		t.columns, t.streams = first.Rows-t.column, 1
	}
	sums := p.scratch(call, worker, p.sumsArea).Host()
	if p.multiply(&t, first, sums); p.Gated {
		p.multiply(&t, &p.parts[1], secondSums(sums))
	}
	for i := range t.streams {
		rows := rowwise.Rows{First: unsafe.Add(sums, i*t.rows*panel.TileRowBytes), Step: panel.TileRowBytes}
		p.finish(&t, first.firstRow+i*t.streamLength+t.column, rows, secondSums(rows.First))
	}
}

// secondSums returns where a gated product has its second part's sums.
func secondSums(sums unsafe.Pointer) unsafe.Pointer { return unsafe.Add(sums, 4*panel.TileColumns/2) }

// multiply sets the sums of a tile in one part.
func (p *product) multiply(t *tile, w *part, sums unsafe.Pointer) {
	count := op.CeilDiv(t.columns, p.width)
	for row := range t.rows * t.streams {
		clear(unsafe.Slice((*float32)(unsafe.Add(sums, row*panel.TileRowBytes)), count*p.width))
	}
	first := t.call.Args[op.BlockW].Add(w.offset + t.column/p.width*w.panelBytes).Host()
	if w.streamed {
		p.stream(t, w, first, sums, count)
		return
	}

	// A piece is one panel's columns in one slab. Few rows take the pieces in the order of memory, and many take them slab by slab.
	depth := w.input.depth
	slabs, slabBytes := op.CeilDiv(p.W.Columns, depth), depth/w.blockLength*w.blockBytes
	for i, slab := 0, 0; i < count && slab < slabs; {
		offset, bytes, column := i*w.panelBytes+slab*slabBytes, min(slabBytes, w.panelBytes-slab*slabBytes), slab*depth
		x := arguments{w: unsafe.Add(first, offset), out: unsafe.Add(sums, 4*i*p.width), blocks: bytes / w.blockBytes, chunks: w.layout.Chunks}
		if p.M <= fewRows {
			if slab++; slab == slabs {
				i, slab = i+1, 0
			}
		} else if i++; i == count {
			i, slab = 0, slab+1
		}
		x.ahead = uintptr(first) + uintptr(i*w.panelBytes+slab*slabBytes)
		if p.M <= fewRows {
			x.ahead = uintptr(x.w) + uintptr(max(bytes, bytesAhead))
		}
		p.multiplyPiece(t, w, &x, column, bytes)
	}
}

// stream adds the products of the rows and so many panels of each of the tile's streams. The slabs of one strip follow one another.
func (p *product) stream(t *tile, w *part, first, sums unsafe.Pointer, count int) {
	x := arguments{
		blocks: w.blocks, chunks: w.layout.Chunks, rows: p.M, aStep: p.M * w.input.recordBytes,
		streams: t.streams, wStep: t.streamLength / p.width * w.panelBytes, outStep: t.rows * panel.TileRowBytes, aheadStep: bytesAhead / t.streams,
	}
	x.a, _ = w.input.slab(t.call, 0)
	for i := range count {
		x.w, x.out = unsafe.Add(first, i*w.panelBytes), unsafe.Add(sums, 4*i*p.width)
		switch {
		case p.M > 1:
			w.streamRows(x)
		case w.input.round != nil:
			w.stream(x)
		default:
			streamFloats(w, x)
		}
	}
}

func streamFloats(w *part, x arguments) {
	if x.blocks = w.blocks / panel.StreamQuads; x.blocks > 0 {
		w.stream(x)
	}
	if done := x.blocks * panel.StreamQuads; done < w.blocks {
		x.w, x.a, x.blocks = unsafe.Add(x.w, done*w.blockBytes), unsafe.Add(x.a, done*panel.FloatRecordBytes), w.blocks-done
		w.streamQuad(x)
	}
}

// multiplyPiece adds the products of a piece, which x describes, and the tile's rows. Meanwhile it prefetches as many bytes as the piece has.
func (p *product) multiplyPiece(t *tile, w *part, x *arguments, column, bytes int) {
	in := w.input
	records := x.blocks * w.blockLength / in.recordLength
	whole, rest := t.rows/in.stripRows, t.rows%in.stripRows
	steps := records * (whole + min(rest, 1))
	x.aheadCount = op.CeilDiv(bytes, cacheLine*steps)
	x.aheadStep = op.CeilDiv(bytes, x.aheadCount*steps)

	if !w.Format.IsFloat() {
		p.widenPiece(t, w, x)
	}
	slab, rowBytes := in.slab(t.call, column)
	x.a, x.aStep = unsafe.Add(slab, t.row*rowBytes), in.stripRows*rowBytes
	if x.strips = whole; whole > 0 {
		w.products[len(w.products)-1](*x)
	}
	if x.strips = 1; rest > 0 {
		x.a, x.out = unsafe.Add(x.a, whole*x.aStep), unsafe.Add(x.out, whole*in.stripRows*panel.TileRowBytes)
		x.ahead += uintptr(whole * records * x.aheadCount * x.aheadStep)
		if rest == 1 {
			w.oneExactRow(*x)
		} else {
			w.products[rest/2-1](*x)
		}
	}
}

// widenPiece widens a piece of codes into the worker's memory, and makes x describe the result.
func (p *product) widenPiece(t *tile, w *part, x *arguments) {
	widened, floats := p.scratch(t.call, t.worker, p.widenedArea).Host(), p.scratch(t.call, t.worker, p.floatArea).Host()
	from := arguments{w: x.w, out: widened, blocks: x.blocks, chunks: x.chunks}
	x.w, x.blocks, x.shift = widened, x.blocks*x.chunks, w.lowestCode
	switch {
	case w.input.round != nil:
		from.bias, from.shift = uint32(w.bias)*0x01010101, w.shift
		w.widen(from)
		return
	case w.widenExactly != nil:
		if w.widenExactly(from); p.M == 1 {
			return
		}
		from = *x
	}
	from.out = floats
	w.toFloats(from)
	x.w, x.blocks = floats, x.blocks*panel.ChunkQuads
}
