package main

import "github.com/tenon/tenon/internal/cpu/blocks/panel"

// eachStrip runs body, which adds up the products of the panel and one strip, for each strip. The totals start at 0, and are then added
// to the tile. Without totals, body adds to the tile itself.
func (k *kernel) eachStrip(rows int, totals []line, body func()) {
	k.get(atStrip, "a")
	k.get(atOut, "out")
	k.get(atAhead, "ahead")
	k.repeat("strips", func() {
		k.get(atWeights, "w")
		k.copyPointer(atInput, atStrip)
		k.zeroLines(totals)
		body()
		k.addToTile(rows, totals)
		k.advanceByField(atStrip, "aStep")
		k.advance(atOut, rows*panel.TileRowBytes)
	})
}

// addToTile adds totals to some rows of the tile. Row i has the totals i, i + rows and so on.
func (k *kernel) addToTile(rows int, totals []line) {
	for i := len(totals) - 1; i >= 0; i-- {
		for half, v := range totals[i] {
			if i >= rows {
				k.do(addFloats, totals[i-rows][half], totals[i-rows][half], register(v))
			} else {
				k.do(addFloats, v, v, k.inTile(i, half))
				k.store(k.inTile(i, half), v)
			}
		}
	}
}

func (k *kernel) inTile(row, half int) operand {
	return memory(atOut, row*panel.TileRowBytes+k.halves[half]*k.vectorBytes)
}

// prefetchAsAsked prefetches what the argument asks for each record.
func (k *kernel) prefetchAsAsked() {
	k.repeat("aheadCount", func() {
		k.prefetch(memory(atAhead, 0), false)
		k.advanceByField(atAhead, "aheadStep")
	})
}

// multiplyFloats multiplies strips of floats by a panel of floats, or by a widened one of bytes.
func (k *kernel) multiplyFloats(l panel.Layout, rows int) {
	// Few rows get two totals each, so that no multiplication waits for the one before it.
	sets := 1
	if rows <= 2 {
		sets = 2
	}
	totals, elements := k.takeLines(sets*rows), k.takeForElements(rows)
	k.eachStrip(rows, totals, func() {
		newReader(k, l, false).eachFloatQuad(func(column func(int) line) {
			k.prefetchAsAsked()
			for i := range panel.QuadLength {
				weights := column(i)
				for row := range rows {
					a := k.element(elements[row], memory(atInput, row*panel.FloatRecordBytes), i)
					for half, total := range totals[i%sets*rows+row] {
						k.do(multiplyAdd, total, weights[half], a)
					}
				}
				k.releaseLines(weights)
			}
			k.advance(atInput, rows*panel.FloatRecordBytes)
		})
	})
}
