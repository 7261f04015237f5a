package blockformat

import (
	"encoding/binary"

	"github.com/x448/float16"
)

func half(data []byte) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(data)).Float32()
}

// addFields adds fields of the given width in bits to codes, each shifted left by shift. The data is read in
// stripes of stripe bytes: first the lowest field of each byte of a stripe, then the next field of each, and so on.
func addFields(codes []int8, data []byte, width, stripe, shift int) {
	mask := byte(1<<width - 1)
	for ; len(codes) > 0; data = data[stripe:] {
		for bit := 0; bit < 8; bit += width {
			for i, packed := range data[:stripe] {
				codes[i] += int8(packed >> bit & mask << shift)
			}
			codes = codes[stripe:]
		}
	}
}

// setFields sets each code to offset plus its field, which is read as in addFields.
func setFields(codes []int8, data []byte, width, stripe int, offset int8) {
	for i := range codes {
		codes[i] = offset
	}
	addFields(codes, data, width, stripe, 0)
}

func (b *Block) setScales(unit float32, multiples []int8) {
	for group, multiple := range multiples {
		b.Scales[group] = unit * float32(multiple)
	}
}

func unpackQ40(b *Block, data []byte) {
	b.Scales[0] = half(data)
	setFields(b.Codes[:32], data[2:], 4, 16, -8)
}

func unpackQ41(b *Block, data []byte) {
	b.Scales[0], b.Minima[0] = half(data), half(data[2:])
	setFields(b.Codes[:32], data[4:], 4, 16, 0)
}

func unpackQ50(b *Block, data []byte) {
	b.Scales[0] = half(data)
	setFields(b.Codes[:32], data[6:], 4, 16, -16)
	addFields(b.Codes[:32], data[2:], 1, 1, 4)
}

func unpackQ51(b *Block, data []byte) {
	b.Scales[0], b.Minima[0] = half(data), half(data[2:])
	setFields(b.Codes[:32], data[8:], 4, 16, 0)
	addFields(b.Codes[:32], data[4:], 1, 1, 4)
}

func unpackQ80(b *Block, data []byte) {
	b.Scales[0] = half(data)
	for i, code := range data[2:34] {
		b.Codes[i] = int8(code)
	}
}

func unpackQ2K(b *Block, data []byte) {
	scaleUnit, minimumUnit := half(data[80:]), half(data[82:])
	for group, packed := range data[:16] {
		b.Scales[group], b.Minima[group] = scaleUnit*float32(packed&15), -(minimumUnit * float32(packed>>4))
	}
	setFields(b.Codes[:], data[16:], 2, 32, 0)
}

func unpackQ3K(b *Block, data []byte) {
	var multiples [16]int8
	setFields(multiples[:], data[96:], 4, 8, -32)
	addFields(multiples[:], data[104:], 2, 4, 4)
	b.setScales(half(data[108:]), multiples[:])
	setFields(b.Codes[:], data[32:], 2, 32, -4)
	addFields(b.Codes[:], data, 1, 32, 2)
}

// setSixBitScales reads the 16 bytes that start a block of Q4_K or Q5_K. The first four groups have their scales and
// minima in the low 6 bits of 8 bytes. The others have their top 2 bits above those, and their low 4 bits in 4 more bytes.
func (b *Block) setSixBitScales(data []byte) {
	scaleUnit, minimumUnit := half(data), half(data[2:])
	for i := range 4 {
		scale, minimum, low := data[4+i], data[8+i], data[12+i]
		b.Scales[i], b.Scales[4+i] = scaleUnit*float32(scale&63), scaleUnit*float32(scale>>6<<4|low&15)
		b.Minima[i], b.Minima[4+i] = -(minimumUnit * float32(minimum&63)), -(minimumUnit * float32(minimum>>6<<4|low>>4))
	}
}

func unpackQ4K(b *Block, data []byte) {
	b.setSixBitScales(data)
	setFields(b.Codes[:], data[16:], 4, 32, 0)
}

func unpackQ5K(b *Block, data []byte) {
	b.setSixBitScales(data)
	setFields(b.Codes[:], data[48:], 4, 32, 0)
	addFields(b.Codes[:], data[16:], 1, 32, 4)
}

func unpackQ6K(b *Block, data []byte) {
	unit := half(data[208:])
	for group, multiple := range data[192:208] {
		b.Scales[group] = unit * float32(int8(multiple))
	}
	setFields(b.Codes[:], data, 4, 64, -32)
	addFields(b.Codes[:], data[128:], 2, 32, 4)
}

// nonlinearCodes are the codes that the 4-bit fields of IQ4_NL and IQ4_XS stand for.
var nonlinearCodes = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

func setNonlinear(codes []int8, data []byte) {
	setFields(codes, data, 4, 16, 0)
	for i, field := range codes {
		codes[i] = nonlinearCodes[field]
	}
}

func unpackIQ4NL(b *Block, data []byte) {
	b.Scales[0] = half(data)
	setNonlinear(b.Codes[:32], data[2:])
}

func unpackIQ4XS(b *Block, data []byte) {
	var multiples [8]int8
	setFields(multiples[:], data[4:], 4, 1, -32)
	addFields(multiples[:], data[2:], 2, 1, 4)
	b.setScales(half(data), multiples[:])
	setNonlinear(b.Codes[:], data[8:])
}
