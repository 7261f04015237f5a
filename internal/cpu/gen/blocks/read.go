package main

import (
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
)

// A reader writes the steps that read the panel at atWeights.
type reader struct {
	*kernel
	panel.Layout
	// signed gives fields that span a byte as int8. Otherwise they are their codes plus 128.
	signed bool
	units  []line // by factor, if a block's chunks share them in registers; otherwise they are at atUnits
	start  int    // of the current chunk, from atWeights
}

func newReader(k *kernel, l panel.Layout, signed bool) *reader {
	r := &reader{kernel: k, Layout: l, signed: signed}
	if l.Nonlinear {
		r.table()
	}
	return r
}

// anyChunks stands for a number of chunks in a block that the kernel takes from its argument.
const anyChunks = -1

// spansByte reports whether a layout's codes need all of a byte.
func spansByte(l panel.Layout) bool { return l.Bits >= 8 || l.Nonlinear }

// lowestCode is the code that a reader's unsigned field 0 stands for.
func lowestCode(l panel.Layout) int {
	if l.Nonlinear {
		return -128
	}
	return l.LowestCode
}

func (r *reader) table() int {
	var codes []byte
	for _, code := range blockformat.NonlinearCodes {
		if !r.signed {
			code ^= -128
		}
		codes = append(codes, byte(code))
	}
	return r.patternRegister(string(codes))
}

// chunks is the number of chunks in a block, as repeat takes it.
func (r *reader) chunks() any {
	if r.Chunks == anyChunks {
		return "chunks"
	}
	return r.Chunks
}

// eachChunk runs body for every chunk of the argument's blocks.
func (r *reader) eachChunk(body func()) {
	r.repeat("blocks", func() {
		if r.Chunks == 1 {
			r.start = r.FirstChunk()
			body()
			r.advance(atWeights, r.BlockBytes())
			return
		}
		for f := range panel.Factor(r.Factors()) {
			r.units = append(r.units, r.loadUnits(atWeights, 0, f))
		}
		r.advance(atWeights, r.FirstChunk())
		r.repeat(r.chunks(), func() {
			body()
			r.advance(atWeights, r.ChunkBytes())
		})
		r.releaseLines(r.units...)
		r.units = nil
	})
}

func (r *reader) loadUnits(block pointer, set int, f panel.Factor) line {
	units := r.takeLine()
	for half, v := range units {
		at := memory(block, r.Units(set, f)+r.halves[half]*r.Width/2*r.UnitBytes())
		if r.WideUnits {
			r.load(v, at)
		} else {
			r.loadHalves(v, at)
		}
	}
	return units
}

// factor returns new registers with a group's scales or minima.
func (r *reader) factor(group int, f panel.Factor) line {
	if r.Chunks == 1 {
		return r.loadUnits(atWeights, group, f)
	}
	var units line
	if r.units != nil {
		units = r.units[f]
	} else if units = r.loadUnits(atUnits, 0, f); r.MultipleBits == 0 {
		return units
	} else {
		defer r.releaseLines(units)
	}
	result := r.takeLine()
	for half, v := range result {
		if r.MultipleBits == 0 {
			r.load(v, register(units[half]))
			continue
		}
		r.loadBytes(v, memory(atWeights, r.Multiples(group, f)+r.halves[half]*r.Width/2))
		if r.MultipleBits == 4 {
			if f == panel.Minimum {
				r.shift(lanesRight, v, register(v), 4)
			}
			r.do(and, v, v, r.pattern(lanes(15)))
		}
		r.toFloat(v)
		r.do(multiply, v, v, register(units[half]))
	}
	return result
}

// vector is the address of half of one of the chunk's lines.
func (r *reader) vector(line, half int) operand {
	return memory(atWeights, r.start+line*r.LineBytes()+r.halves[half]*r.vectorBytes)
}

// loadLine returns new registers with one of the chunk's lines.
func (r *reader) loadLine(index int) line {
	result := r.takeLine()
	for half, v := range result {
		r.load(v, r.vector(index, half))
	}
	return result
}

// quad returns new registers with a quad's fields.
func (r *reader) quad(index int) line {
	result := r.takeLine()
	for half, v := range result {
		for _, p := range r.Pieces() {
			if p.Quad == index && p.To == 0 {
				r.piece(v, p, half)
			} else if p.Quad == index {
				more := r.take()
				r.piece(more, p, half)
				r.do(or, v, v, register(more))
				r.release(more)
			}
		}
		if r.Nonlinear {
			r.do(lookUp, v, r.table(), register(v))
		} else if r.signed && r.Bits == 8 && r.LowestCode != 0 {
			r.do(addBytes, v, v, r.pattern(lanes(0x80808080)))
		}
	}
	return result
}

func (r *reader) piece(to int, p panel.Piece, half int) {
	from := r.vector(p.Line, half)
	if p.Bits == 8 {
		r.load(to, from)
		return
	}
	// Only Arm shifts bytes one by one, so that a shift can clear all the other bits.
	if r.isARM && p.To == 0 && p.From+p.Bits == 8 {
		r.shift(bytesRight, to, from, p.From)
		return
	}
	mask := r.pattern(lanes(p.Mask()))
	switch {
	case p.From > p.To:
		r.shift(bytesRight, to, from, p.From-p.To)
	case p.From < p.To:
		r.shift(bytesLeft, to, from, p.To-p.From)
	case mask.kind == isRegister:
		r.do(and, to, mask.register, from)
		return
	default:
		r.load(to, from)
	}
	r.do(and, to, to, mask)
}

// eachFloatQuad runs body for every quad of a panel of floats, or of a widened one of bytes.
// Body's argument returns new registers with the values of one of the quad's columns.
func (r *reader) eachFloatQuad(body func(column func(int) line)) {
	if r.Float != 0 {
		r.repeat("blocks", func() {
			body(r.floatColumn)
			r.advance(atWeights, r.BlockBytes())
		})
		return
	}
	r.repeat("blocks", func() {
		r.copyPointer(atUnits, atWeights)
		r.advance(atWeights, r.FirstChunk())
		r.repeat(r.Groups(), func() {
			scales, bases := r.loadUnits(atUnits, 0, panel.Scale), r.loadBases()
			lowest := r.take()
			r.loadField(lowest, "shift")
			for half, v := range bases {
				r.do(multiplyAdd, v, scales[half], register(lowest))
			}
			r.release(lowest)
			r.repeat(r.GroupLength/panel.QuadLength, func() {
				fields := r.loadLine(0)
				body(func(index int) line { return r.byteColumn(fields, index, scales, bases) })
				r.releaseLines(fields)
				r.advance(atWeights, r.LineBytes())
			})
			r.releaseLines(scales, bases)
			r.advance(atUnits, r.Units(1, panel.Scale))
		})
	})
}

// loadBases returns new registers with the minima at atUnits, or with zeros.
func (r *reader) loadBases() line {
	if r.HasMinima {
		return r.loadUnits(atUnits, 0, panel.Minimum)
	}
	zeros := r.takeLines(1)
	r.zeroLines(zeros)
	return zeros[0]
}

func (r *reader) floatColumn(index int) line {
	result := r.takeLine()
	for half, v := range result {
		switch {
		case r.Float == blockformat.F32:
			r.load(v, r.vector(index, half))
		case r.Float == blockformat.F16:
			r.loadHalves(v, memory(atWeights, r.start+(2*index+half)*r.vectorBytes/2))
		case index%2 == 0:
			r.shift(lanesLeft, v, r.vector(index/2, half), 16)
		default:
			r.do(and, v, r.patternRegister(lanes(0xffff0000)), r.vector(index/2, half))
		}
	}
	return result
}

// byteColumn widens one byte of each lane. The bases are the values of the field 0.
func (r *reader) byteColumn(fields line, index int, scales, bases line) line {
	var picks []byte
	for lane := range 4 {
		picks = append(picks, byte(4*lane+index), 128, 128, 128)
	}
	result := r.takeLine()
	for half, v := range result {
		switch index {
		case 0:
			r.do(and, v, fields[half], r.pattern(lanes(255)))
		case 3:
			r.shift(lanesRight, v, register(fields[half]), 24)
		default:
			r.do(lookUp, v, fields[half], r.pattern(string(picks)))
		}
		r.toFloat(v)
		r.do(scaleAdd, v, scales[half], register(bases[half]))
	}
	return result
}
