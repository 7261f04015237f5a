package main

import "github.com/tenon/tenon/internal/cpu/blocks/panel"

// A codeProduct multiplies strips of rounded rows by a panel of codes. Each group's products are summed as integers, and then scaled.
type codeProduct struct {
	*reader
	method
	rows int
	// span is how many columns are summed as integers: a group, or half of one.
	span   int
	totals []line // by row, or nil if they stay in the tile for lack of registers
}

func (k *kernel) multiplyCodes(l panel.Layout, m method, rows int) {
	p := codeProduct{reader: newReader(k, l, k.isARM), method: m, rows: rows, span: l.GroupLength}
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
		sums := p.sumSpan(group, func(quad int, use func(weights line, offset int)) {
			p.eachOperand(quad, func(weights line, offset int) {
				use(weights, offset)
				p.releaseLines(weights)
			})
		})
		scales, minima := p.factors(group)
		p.scaleSpan(group, sums, scales, minima)
		p.releaseLines(append(sums, scales, minima)...)
	}
}

// factors returns new registers with a group's scales and any minima.
func (p *codeProduct) factors(group int) (scales, minima line) {
	if scales = p.factor(group, panel.Scale); p.HasMinima {
		minima = p.factor(group, panel.Minimum)
	}
	return scales, minima
}

// record is the address of a field of a row's record.
func (p *codeProduct) record(row, offset int) operand {
	return memory(atInput, row*p.recordBytes()+offset)
}

// spanField is the address of a span's entry in a field that has one for the chunk and one for each half.
func (p *codeProduct) spanField(row, field, span int) operand {
	return p.record(row, field+4*(panel.ChunkLength/p.span-1+span))
}

// sumSpan returns, for each row, new registers with the integer sums of a span's products. The weights come from a function like eachOperand.
func (p *codeProduct) sumSpan(span int, eachOperand func(quad int, use func(weights line, offset int))) []line {
	sums, elements := p.takeLines(p.rows), p.takeForElements(p.rows)
	started := p.centred || p.arithmetic == byQuads
	for row, sum := range sums {
		for _, v := range sum {
			if p.centred {
				p.broadcast(v, p.spanField(row, panel.RecordStarts, span))
			} else if started {
				p.zero(v)
			}
		}
	}
	quads := p.span / panel.QuadLength
	for quad := span * quads; quad < (span+1)*quads; quad++ {
		eachOperand(quad, func(weights line, offset int) {
			for row, sum := range sums {
				a := p.element(elements[row], p.record(row, offset), quad)
				p.addProducts(sum, weights, a, started)
			}
			started = true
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
	spare := p.take()
	products := line{spare, a.register}[2-len(sum):]
	for half, v := range products {
		p.do(product, v, weights[half], a)
	}
	for half, v := range sum {
		p.do(add, v, v, register(products[half]))
	}
	p.release(spare)
}

// scaleSpan adds a span's sums to the totals, with the weights' scales and minima and the rows' scales.
func (p *codeProduct) scaleSpan(span int, sums []line, scales, minima line) {
	spare := p.take()
	for row, sum := range sums {
		var codeSum operand
		if p.HasMinima || p.remainder != 0 {
			codeSum = p.element(spare, p.spanField(row, panel.RecordSums, span), onlyElement)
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
	p.release(spare)
}

// addMultiple adds a constant times an element. Arm needs the element last, and x86 the constant, which may be in memory.
func (p *codeProduct) addMultiple(to int, element operand, constant float32) {
	if p.isARM {
		p.do(multiplyAdd, to, p.patternRegister(floats(constant)), element)
	} else {
		p.do(multiplyAdd, to, element.register, p.pattern(floats(constant)))
	}
}
