package main

import "github.com/tenon/tenon/internal/cpu/blocks/panel"

// widen writes a panel in its widened layout of so many bits.
func (k *kernel) widen(l panel.Layout, bits int) {
	r, out := newReader(k, l, false), l.Widened(bits)
	bias, shift := k.take(), k.take()
	k.loadField(bias, "bias")
	k.loadField(shift, "shift")
	k.get(atWeights, "w")
	k.get(atOut, "out")
	r.eachChunk(func() {
		for group := range l.Groups() {
			scales := r.factor(group, panel.Scale)
			if k.storeLine(out.Units(group, panel.Scale), scales); l.HasMinima {
				minima := r.factor(group, panel.Minimum)
				for half, v := range minima {
					k.do(multiplyAdd, v, scales[half], register(shift))
				}
				k.storeLine(out.Units(group, panel.Minimum), minima)
				k.releaseLines(minima)
			}
			k.releaseLines(scales)
		}
		for quad := range panel.ChunkQuads {
			fields, offset := r.quad(quad), out.FirstChunk()+quad*bits/8*out.LineBytes()
			for _, v := range fields {
				k.do(addBytes, v, v, register(bias))
			}
			if bits == 16 {
				even := k.takeLine()
				for half, v := range fields {
					k.shift(wordsLeft, even[half], register(v), 8)
					k.shift(signedWordsRight, even[half], register(even[half]), 8)
					k.shift(signedWordsRight, v, register(v), 8)
				}
				k.storeLine(offset, even)
				k.releaseLines(even)
				offset += out.LineBytes()
			}
			k.storeLine(offset, fields)
			k.releaseLines(fields)
		}
		k.advance(atOut, out.BlockBytes())
	})
}

// toFloats writes a widened panel of bytes as one of float32.
func (k *kernel) toFloats(l panel.Layout) {
	k.get(atWeights, "w")
	k.get(atOut, "out")
	newReader(k, l, false).eachFloatQuad(func(column func(int) line) {
		for i := range panel.QuadLength {
			values := column(i)
			k.storeLine(i*l.LineBytes(), values)
			k.releaseLines(values)
		}
		k.advance(atOut, panel.QuadLength*l.LineBytes())
	})
}

// toTiles writes a widened panel of bytes as AMX's tiles of bfloat16, in which a lane has two columns and a row has 64 bytes.
func (k *kernel) toTiles(l panel.Layout) {
	const rowBytes = 64
	halves := [...]pointer{atOut, atStrip}
	k.get(atWeights, "w")
	k.get(atOut, "out")
	k.copyPointer(atStrip, atOut)
	k.advanceByField(atStrip, "outStep")
	newReader(k, l, false).eachFloatQuad(func(column func(int) line) {
		for pair := range panel.QuadLength / 2 {
			even, odd := column(2*pair), column(2*pair+1)
			for half, p := range halves {
				k.addHalfPlace(even[half])
				k.addHalfPlace(odd[half])
				k.shift(lanesRight, even[half], register(even[half]), 16)
				k.do(and, odd[half], odd[half], k.pattern(lanes(0xffff0000)))
				k.do(or, odd[half], odd[half], register(even[half]))
				k.store(memory(p, pair*rowBytes), odd[half])
			}
			k.releaseLines(even, odd)
		}
		for _, p := range halves {
			k.advance(p, panel.QuadLength/2*rowBytes)
		}
	})
}

// addHalfPlace adds half of bfloat16's last place, so that dropping the low bits rounds to nearest. Adding to the bits would lose some NaNs.
func (k *kernel) addHalfPlace(v int) {
	power := k.take()
	k.do(and, power, v, k.pattern(lanes(0xff800000)))
	k.do(multiplyAdd, v, power, k.pattern(floats(1./256)))
	k.release(power)
}

func (k *kernel) storeLine(offset int, values line) {
	for half, v := range values {
		k.store(memory(atOut, offset+half*k.vectorBytes), v)
	}
}
