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
	return memory(atOut, row*panel.TileRowBytes+half*k.vectorBytes)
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
	// Few rows get several totals each, so that no multiplication waits for the one before it.
	sets := max(4/rows, 1)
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

// A codeProduct multiplies strips of rounded rows by a panel of codes. Each group's products are summed as integers, and then scaled.
type codeProduct struct {
	*reader
	method
	rows   int
	totals []line // by row, or nil if they stay in the tile for lack of registers
}

func (k *kernel) multiplyCodes(l panel.Layout, m method, rows int) {
	p := codeProduct{reader: newReader(k, l, k.isARM), method: m, rows: rows}
	const otherRegisters = 8
	if 4*rows+otherRegisters <= k.registers {
		p.totals = k.takeLines(rows)
	}
	k.eachStrip(rows, p.totals, func() {
		p.eachChunk(func() {
			k.prefetchAsAsked()
			p.multiplyChunk()
			k.advance(atInput, rows*m.recordBytes())
		})
	})
}

func (p *codeProduct) multiplyChunk() {
	for group := range p.Groups() {
		sums := p.sumGroup(group)
		p.scaleGroup(group, sums)
		p.releaseLines(sums...)
	}
}

// record is the address of a field of a row's record.
func (p *codeProduct) record(row, offset int) operand {
	return memory(atInput, row*p.recordBytes()+offset)
}

// groupField is the address of a group's entry in a field that has one for the chunk and one for each half.
func (p *codeProduct) groupField(row, field, group int) operand {
	return p.record(row, field+4*(p.Groups()-1+group))
}

// sumGroup returns, for each row, new registers with the integer sums of a group's products.
func (p *codeProduct) sumGroup(group int) []line {
	sums, elements := p.takeLines(p.rows), p.takeForElements(p.rows)
	started := p.centred || p.arithmetic == byQuads
	for row, sum := range sums {
		for _, v := range sum {
			if p.centred {
				p.broadcast(v, p.groupField(row, panel.RecordStarts, group))
			} else if started {
				p.zero(v)
			}
		}
	}
	quads := p.GroupLength / panel.QuadLength
	for quad := group * quads; quad < (group+1)*quads; quad++ {
		p.eachOperand(quad, func(weights line, offset int) {
			for row, sum := range sums {
				a := p.element(elements[row], p.record(row, offset), quad)
				p.addProducts(sum, weights, a, started)
			}
			started = true
			p.releaseLines(weights)
		})
	}
	p.release(elements...)
	return sums
}

// eachOperand hands over new registers with a quad's weights, or with each half of them as words. The offset is that of their partners in a record.
func (p *codeProduct) eachOperand(quad int, use func(weights line, offset int)) {
	const even, odd = panel.RecordCodes, panel.RecordCodes + panel.ChunkLength
	switch {
	case p.arithmetic != byWordPairs:
		use(p.quad(quad), panel.RecordCodes)
	case p.Bits == 16:
		use(p.loadLine(2*quad), even)
		use(p.loadLine(2*quad+1), odd)
	default:
		fields, low := p.quad(quad), p.takeLine()
		for half, v := range fields {
			p.do(and, low[half], v, p.pattern(lanes(0x00ff00ff)))
			p.shift(wordsRight, v, register(v), 8)
		}
		use(low, even)
		use(fields, odd)
	}
}

// addProducts adds to a row's sums, or sets them if they have not been started. On x86 it may overwrite a.
func (p *codeProduct) addProducts(sum, weights line, a operand, started bool) {
	product, add := multiplyBytePairs, addWords
	switch p.arithmetic {
	case byQuads:
		product = dotQuads
	case byWordPairs:
		product, add = multiplyWordPairs, addLanes
	}
	if product == dotQuads || !started {
		for half, v := range sum {
			p.do(product, v, weights[half], a)
		}
		return
	}
	// Zen shares the work among its pipes better if both multiplications come before the additions.
	products := line{p.take(), a.register}
	for half, v := range products {
		p.do(product, v, weights[half], a)
	}
	for half, v := range sum {
		p.do(add, v, v, register(products[half]))
	}
	p.release(products[0])
}

// scaleGroup adds a group's sums to the totals, with the weights' scales and minima and the rows' scales.
func (p *codeProduct) scaleGroup(group int, sums []line) {
	scales, spare := p.factor(group, panel.Scale), p.take()
	var minima line
	if p.HasMinima {
		minima = p.factor(group, panel.Minimum)
		defer p.releaseLines(minima)
	}
	for row, sum := range sums {
		var codeSum operand
		if p.HasMinima || p.remainder != 0 {
			codeSum = p.element(spare, p.groupField(row, panel.RecordSums, group), onlyElement)
		}
		for half, v := range sum {
			if p.arithmetic == byBytePairs {
				p.do(multiplyWordPairs, v, v, p.pattern(lanes(0x00010001)))
			}
			if p.toFloat(v); p.remainder != 0 {
				p.addMultiple(v, codeSum, float32(p.remainder))
			}
			if p.do(multiply, v, v, register(scales[half])); p.HasMinima {
				p.do(multiplyAdd, v, minima[half], codeSum)
			}
		}
		rowScale := p.element(spare, p.record(row, panel.RecordScale), onlyElement)
		for half, v := range sum {
			if p.totals != nil {
				p.do(multiplyAdd, p.totals[row][half], v, rowScale)
			} else if p.isARM {
				total := p.take()
				p.load(total, p.inTile(row, half))
				p.do(multiplyAdd, total, v, rowScale)
				p.store(p.inTile(row, half), total)
				p.release(total)
			} else {
				p.do(scaleAdd, v, rowScale.register, p.inTile(row, half))
				p.store(p.inTile(row, half), v)
			}
		}
	}
	p.release(spare, scales[0], scales[1])
}

// addMultiple adds a constant times an element. Arm needs the element last, and x86 the constant, which may be in memory.
func (p *codeProduct) addMultiple(to int, element operand, constant float32) {
	if p.isARM {
		p.do(multiplyAdd, to, p.patternRegister(floats(constant)), element)
	} else {
		p.do(multiplyAdd, to, element.register, p.pattern(floats(constant)))
	}
}
