package blockformat

import (
	"encoding/binary"

	"github.com/x448/float16"
)

func half(data []byte) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(data)).Float32()
}

// eachByte has a 1 in each byte of a word, for work on eight fields at once.
const eachByte = 0x0101010101010101

// addStripes adds parts of the given width in bits to fields, each shifted left by shift. The data is read in stripes
// of stripe bytes, a multiple of 8: first the lowest part of each byte of a stripe, then the next part of each, and so on.
func addStripes(fields []uint8, data []byte, width, stripe, shift int) {
	mask := uint64(1<<width-1) * eachByte
	for ; len(fields) > 0; data = data[stripe:] {
		for bit := 0; bit < 8; bit += width {
			for i := 0; i < stripe; i += 8 {
				parts := binary.LittleEndian.Uint64(data[i:]) >> (bit & 7) & mask << (shift & 7)
				binary.LittleEndian.PutUint64(fields[i:], binary.LittleEndian.Uint64(fields[i:])|parts)
			}
			fields = fields[stripe:]
		}
	}
}

// setStripes sets the fields to the parts that addStripes reads.
func setStripes(fields []uint8, data []byte, width, stripe int) {
	clear(fields)
	addStripes(fields, data, width, stripe, 0)
}

// addFifthBits gives each of 32 fields its fifth bit, from four bytes that hold those in order.
func addFifthBits(fields []uint8, data []byte) {
	for i, bits := range data[:4] {
		// Byte j keeps bit j alone, and the sum carries that to the byte's top bit.
		tops := (uint64(bits)*eachByte&0x8040201008040201 + 0x7f*eachByte) & (0x80 * eachByte)
		binary.LittleEndian.PutUint64(fields[8*i:], binary.LittleEndian.Uint64(fields[8*i:])|tops>>3)
	}
}

// setUnits gives a block of one group its scale and its minimum.
func (b *Block) setUnits(scale, minimum float32) {
	b.ScaleUnit, b.MinimumUnit, b.ScaleMultiples[0], b.MinimumMultiples[0] = scale, minimum, 1, 1
}

func unpackQ40(b *Block, data []byte) {
	b.setUnits(half(data), 0)
	setStripes(b.Fields[:32], data[2:], 4, 16)
}

func unpackQ41(b *Block, data []byte) {
	b.setUnits(half(data), half(data[2:]))
	setStripes(b.Fields[:32], data[4:], 4, 16)
}

func unpackQ50(b *Block, data []byte) {
	b.setUnits(half(data), 0)
	setStripes(b.Fields[:32], data[6:], 4, 16)
	addFifthBits(b.Fields[:], data[2:])
}

func unpackQ51(b *Block, data []byte) {
	b.setUnits(half(data), half(data[2:]))
	setStripes(b.Fields[:32], data[8:], 4, 16)
	addFifthBits(b.Fields[:], data[4:])
}

func unpackQ80(b *Block, data []byte) {
	b.setUnits(half(data), 0)
	for i := 0; i < 32; i += 8 {
		binary.LittleEndian.PutUint64(b.Fields[i:], binary.LittleEndian.Uint64(data[2+i:])^0x80*eachByte)
	}
}

func unpackQ2K(b *Block, data []byte) {
	b.ScaleUnit, b.MinimumUnit = half(data[80:]), -half(data[82:])
	for group, packed := range data[:16] {
		b.ScaleMultiples[group], b.MinimumMultiples[group] = int8(packed&15), int8(packed>>4)
	}
	setStripes(b.Fields[:], data[16:], 2, 32)
}

func unpackQ3K(b *Block, data []byte) {
	b.ScaleUnit = half(data[108:])
	for group := range 16 {
		low, high := data[96+group%8]>>(group/8*4)&15, data[104+group%4]>>(group/4*2)&3
		b.ScaleMultiples[group] = int8(high<<4|low) - 32
	}
	setStripes(b.Fields[:], data[32:], 2, 32)
	addStripes(b.Fields[:], data, 1, 32, 2)
}

// setSixBitScales reads the 16 bytes that start a block of Q4_K or Q5_K. The first four groups have their scales and
// minima in the low 6 bits of 8 bytes. The others have their top 2 bits above those, and their low 4 bits in 4 more bytes.
func (b *Block) setSixBitScales(data []byte) {
	b.ScaleUnit, b.MinimumUnit = half(data), -half(data[2:])
	for i := range 4 {
		scale, minimum, low := data[4+i], data[8+i], data[12+i]
		b.ScaleMultiples[i], b.ScaleMultiples[4+i] = int8(scale&63), int8(scale>>6<<4|low&15)
		b.MinimumMultiples[i], b.MinimumMultiples[4+i] = int8(minimum&63), int8(minimum>>6<<4|low>>4)
	}
}

func unpackQ4K(b *Block, data []byte) {
	b.setSixBitScales(data)
	setStripes(b.Fields[:], data[16:], 4, 32)
}

func unpackQ5K(b *Block, data []byte) {
	b.setSixBitScales(data)
	setStripes(b.Fields[:], data[48:], 4, 32)
	addStripes(b.Fields[:], data[16:], 1, 32, 4)
}

func unpackQ6K(b *Block, data []byte) {
	b.ScaleUnit = half(data[208:])
	for group, multiple := range data[192:208] {
		b.ScaleMultiples[group] = int8(multiple)
	}
	setStripes(b.Fields[:], data, 4, 64)
	addStripes(b.Fields[:], data[128:], 2, 32, 4)
}

func unpackIQ4XS(b *Block, data []byte) {
	b.ScaleUnit = half(data)
	for group := range 8 {
		low, high := data[4+group/2]>>(group%2*4)&15, data[2+group/4]>>(group%4*2)&3
		b.ScaleMultiples[group] = int8(high<<4|low) - 32
	}
	setStripes(b.Fields[:], data[8:], 4, 16)
}
