package panel

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/tenon/tenon/internal/blockformat"
)

var little = binary.LittleEndian

// Mask has the piece's bits, as they lie in a field, in each of four bytes.
func (p Piece) Mask() uint32 { return (1<<(p.Bits&15) - 1) << (p.To & 7) * 0x01010101 }

// Pack writes the panels of rows in a format, which is as files hold it. Rows of zeros fill the last panel.
func Pack(packed, rows []byte, f blockformat.Format, width, count, columns int) {
	l, rowBytes := Of(f, width), f.RowBytes(columns)
	size := l.Bytes(columns)
	for row := range count {
		panel, data := packed[row/width*size:][:size], rows[row*rowBytes:][:rowBytes]
		if row%width == 0 {
			clear(panel)
		}
		if f.IsFloat() {
			l.packFloats(panel, data, row%width)
		} else {
			l.packCodes(panel, data, f.Spec(), row%width)
		}
	}
}

func (l *Layout) packFloats(panel, data []byte, row int) {
	if l.Float == blockformat.F16 {
		for from, to := 0, 2*row; from < len(data); from, to = from+2, to+2*l.Width {
			*(*[2]byte)(panel[to:]) = [2]byte(data[from:])
		}
		return
	}
	from, to := 0, 4*row
	for line := l.LineBytes(); from+4 <= len(data); from, to = from+4, to+line {
		*(*[4]byte)(panel[to:]) = [4]byte(data[from:])
	}
	if from < len(data) {
		copy(panel[to:], data[from:])
	}
}

func (l *Layout) packCodes(panel, data []byte, s *blockformat.Spec, row int) {
	var b blockformat.Block
	sets, factors, groups := l.UnitSets(), l.Factors(), l.Groups()
	blockBytes, firstChunk, chunkBytes := l.BlockBytes(), l.FirstChunk(), l.ChunkBytes()
	for ; len(panel) > 0; panel = panel[blockBytes:] {
		// Two of a format's blocks of 16 make one here. The first one's fields move up, so the second is read first.
		for set := sets - 1; set >= 0; set-- {
			if set*s.Bytes >= len(data) {
				continue
			}
			s.Unpack(&b, data[set*s.Bytes:])
			if set > 0 {
				copy(b.Fields[s.Length:], b.Fields[:s.Length])
			}
			if l.setUnit(panel[l.Units(set, Scale):], row, b.ScaleUnit); factors > 1 {
				l.setUnit(panel[l.Units(set, Minimum):], row, b.MinimumUnit)
			}
		}
		data = data[min(sets*s.Bytes, len(data)):]
		for i := range l.Chunks {
			chunk := panel[firstChunk+i*chunkBytes:]
			l.packFields(chunk[4*row:], (*[ChunkLength]byte)(b.Fields[i*ChunkLength:]))
			for group := 0; l.MultipleBits > 0 && group < groups; group++ {
				if chunk[l.Multiples(group, Scale)+row] = byte(b.ScaleMultiples[i*groups+group]); factors > 1 {
					chunk[l.Multiples(group, Minimum)+row] |= byte(b.MinimumMultiples[i*groups+group]) << (l.MultipleBits % 8)
				}
			}
		}
	}
}

func (l *Layout) setUnit(units []byte, row int, unit float32) {
	if l.WideUnits {
		little.PutUint32(units[4*row:], math.Float32bits(unit))
	} else {
		little.PutUint16(units[2*row:], float16.Fromfloat32(unit).Bits())
	}
}

// packFields writes one row's lane of each line of a chunk. The two commonest sizes go faster without the pieces.
func (l *Layout) packFields(lanes []byte, fields *[ChunkLength]byte) {
	line := l.LineBytes()
	switch l.Bits {
	case 4:
		for i := range 4 {
			both := little.Uint64(fields[8*i:])
			little.PutUint32(lanes[i*line:], uint32(both|both>>28))
		}
	case 8:
		for i := range 8 {
			*(*[4]byte)(lanes[i*line:]) = [4]byte(fields[4*i:])
		}
	default:
		var words [8]uint32
		for _, p := range l.Pieces() {
			words[p.Line&7] |= little.Uint32(fields[p.Quad&7*4:]) & p.Mask() >> (p.To & 7) << (p.From & 7)
		}
		for i, word := range words[:l.Bits] {
			little.PutUint32(lanes[i*line:], word)
		}
	}
}
