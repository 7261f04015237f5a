package main

import "github.com/tenon/tenon/internal/cpu/blocks/panel"

// The kernels here multiply a few rows by weights that come straight from memory. They read several
// distant panels by turns, because a core's prefetchers fetch more from several streams than from one.

// eachStream runs body with atWeights and atUnits in each panel, and atFirstOut at that panel's rows of the tile.
// They start from atFirstWeights and atFirstUnits. Body reads so many bytes, and as many are prefetched.
func (k *kernel) eachStream(bytes int, hasUnits bool, body func()) {
	const cacheLine = 64
	k.get(atFirstOut, "out")
	if k.copyPointer(atWeights, atFirstWeights); hasUnits {
		k.copyPointer(atUnits, atFirstUnits)
	}
	k.repeat("streams", func() {
		k.copyPointer(atInput, atWeights) // It is free until the first row.
		k.advanceByField(atInput, "aheadStep")
		for offset := 0; offset < bytes; offset += cacheLine {
			k.prefetch(memory(atInput, offset), true)
		}
		body()
		if k.advanceByField(atWeights, "wStep"); hasUnits {
			k.advanceByField(atUnits, "wStep")
		}
		k.advanceByField(atFirstOut, "outStep")
	})
	k.advance(atFirstWeights, bytes)
}

func (k *kernel) startRows() {
	k.copyPointer(atInput, atFirstInput)
	k.copyPointer(atOut, atFirstOut)
}

// streamCodes writes the kernel for one row, or else for any number.
func (k *kernel) streamCodes(l panel.Layout, m method, oneRow bool) {
	p := codeProduct{reader: newReader(k, l, k.isARM), method: m, rows: 1, span: l.GroupLength}
	body := p.multiplyChunkByEachRow
	if oneRow {
		body = func() {
			k.startRows()
			p.multiplyChunk()
		}
	}
	k.get(atFirstWeights, "w")
	k.get(atFirstInput, "a")
	k.repeat("blocks", func() {
		if l.Chunks == 1 {
			p.start = l.FirstChunk()
			k.eachStream(l.BlockBytes(), false, body)
			k.advanceByField(atFirstInput, "aStep")
			return
		}
		k.copyPointer(atFirstUnits, atFirstWeights)
		k.advance(atFirstWeights, l.FirstChunk())
		k.repeat(p.chunks(), func() {
			k.eachStream(l.ChunkBytes(), true, body)
			k.advanceByField(atFirstInput, "aStep")
		})
	})
}

// multiplyChunkByEachRow unpacks as much of a chunk as half the registers hold, multiplies that by every row, and goes on to the next piece.
func (p *codeProduct) multiplyChunkByEachRow() {
	room, vectorsPerQuad, passes := 8, 1, [][]int{bothHalves}
	if p.isRoomy() {
		room = 16
	}
	if p.arithmetic == byWordPairs {
		vectorsPerQuad = 2
	}
	if 2*vectorsPerQuad*p.span/panel.QuadLength > room {
		passes = [][]int{{0}, {1}}
	}
	p.span = min(p.span, room/vectorsPerQuad*panel.QuadLength)
	for span := range panel.ChunkLength / p.span {
		for _, p.halves = range passes {
			p.multiplySpanByEachRow(span)
		}
	}
}

func (p *codeProduct) multiplySpanByEachRow(span int) {
	scales, minima := p.factors(span * p.span / p.GroupLength)
	quads, weights, offsets := p.span/panel.QuadLength, map[int][]line{}, map[int][]int{}
	for quad := span * quads; quad < (span+1)*quads; quad++ {
		p.eachOperand(quad, func(w line, offset int) {
			weights[quad], offsets[quad] = append(weights[quad], w), append(offsets[quad], offset)
		})
	}
	p.startRows()
	p.repeat("rows", func() {
		sums := p.sumSpan(span, func(quad int, use func(line, int)) {
			for i, w := range weights[quad] {
				use(w, offsets[quad][i])
			}
		})
		p.scaleSpan(span, sums, scales, minima)
		p.releaseLines(sums...)
		p.advance(atInput, p.recordBytes())
		p.advance(atOut, panel.TileRowBytes)
	})
	for _, lines := range weights {
		p.releaseLines(lines...)
	}
	p.releaseLines(scales, minima)
}

// streamFloats is for one row. It takes some quads from each panel at a turn, and counts turns in place of blocks.
func (k *kernel) streamFloats(l panel.Layout, quads int) {
	r := newReader(k, l, false)
	k.get(atFirstWeights, "w")
	k.get(atFirstInput, "a")
	k.repeat("blocks", func() {
		k.eachStream(quads*l.BlockBytes(), false, func() {
			k.startRows()
			totals, element := k.takeLines(2), k.take()
			k.zeroLines(totals)
			for i := range quads * panel.QuadLength {
				r.start = i / panel.QuadLength * l.BlockBytes()
				weights, a := r.floatColumn(i%panel.QuadLength), k.element(element, memory(atInput, 0), i)
				for half, total := range totals[i%len(totals)] {
					k.do(multiplyAdd, total, weights[half], a)
				}
				k.releaseLines(weights)
			}
			k.addToTile(1, totals)
		})
		k.advance(atFirstInput, quads*panel.FloatRecordBytes)
	})
}
