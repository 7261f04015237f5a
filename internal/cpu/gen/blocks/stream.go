package main

import "github.com/tenon/tenon/internal/cpu/blocks/panel"

// The kernels here multiply one row by weights that come straight from memory. They read several
// distant panels by turns, because a core's prefetchers fetch more from several streams than from one.

// eachStream runs body with atWeights and atUnits in each panel, and atOut at that panel's row of the tile.
// They start from atFirstWeights and atFirstUnits. Body reads so many bytes, and as many are prefetched.
func (k *kernel) eachStream(bytes int, hasUnits bool, body func()) {
	const cacheLine = 64
	k.get(atOut, "out")
	if k.copyPointer(atWeights, atFirstWeights); hasUnits {
		k.copyPointer(atUnits, atFirstUnits)
	}
	k.repeat("streams", func() {
		k.copyPointer(atAhead, atWeights)
		k.advanceByField(atAhead, "aheadStep")
		for offset := 0; offset < bytes; offset += cacheLine {
			k.prefetch(memory(atAhead, offset), true)
		}
		body()
		if k.advanceByField(atWeights, "wStep"); hasUnits {
			k.advanceByField(atUnits, "wStep")
		}
		k.advance(atOut, panel.TileRowBytes)
	})
}

func (k *kernel) streamCodes(l panel.Layout, m method) {
	p := codeProduct{reader: newReader(k, l, k.isARM), method: m, rows: 1}
	k.get(atFirstWeights, "w")
	k.get(atInput, "a")
	k.repeat("blocks", func() {
		if l.Chunks == 1 {
			p.start = l.FirstChunk()
			k.eachStream(l.BlockBytes(), false, p.multiplyChunk)
			k.advance(atFirstWeights, l.BlockBytes())
			k.advance(atInput, m.recordBytes())
			return
		}
		k.copyPointer(atFirstUnits, atFirstWeights)
		k.advance(atFirstWeights, l.FirstChunk())
		k.repeat(p.chunks(), func() {
			k.eachStream(l.ChunkBytes(), true, p.multiplyChunk)
			k.advance(atFirstWeights, l.ChunkBytes())
			k.advance(atInput, m.recordBytes())
		})
	})
}

// streamFloats takes some quads from each panel at a turn, and counts turns in place of blocks.
func (k *kernel) streamFloats(l panel.Layout, quads int) {
	r := newReader(k, l, false)
	k.get(atFirstWeights, "w")
	k.get(atInput, "a")
	k.repeat("blocks", func() {
		k.eachStream(quads*l.BlockBytes(), false, func() {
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
		k.advance(atFirstWeights, quads*l.BlockBytes())
		k.advance(atInput, quads*panel.FloatRecordBytes)
	})
}
