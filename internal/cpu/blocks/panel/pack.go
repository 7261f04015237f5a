package panel

import (
	"encoding/binary"
	"math"
	"math/bits"
	"unsafe"

	"github.com/x448/float16"

	"github.com/tenon/tenon/internal/blockformat"
)

var little = binary.LittleEndian

// Mask has the piece's bits, as they lie in a field, in each of four bytes.
func (p Piece) Mask() uint32 { return (1<<(p.Bits&15) - 1) << (p.To & 7) * 0x01010101 }

// mostWidth and mostChunks bound a layout's Width and Chunks.
const mostWidth, mostChunks = 32, 8

// A packer writes one panel at a time. It first spreads a block's fields out, with a line
// for each quad, so that their bits can then move into place for several rows at once.
type packer struct {
	Layout
	format   *blockformat.Spec
	rowBytes int
	block    blockformat.Block
	quads    [mostChunks][ChunkQuads]spreadLine
	lines    [8]spreadLine
}

// A spreadLine has the lanes of two rows in each element.
type spreadLine [mostWidth / 2]uint64

func (l *spreadLine) lanes() *[mostWidth]uint32 { return (*[mostWidth]uint32)(unsafe.Pointer(l)) }
func (l *spreadLine) bytes() []byte             { return (*[4 * mostWidth]byte)(unsafe.Pointer(l))[:] }

// Pack writes the panels of count rows in a format, which are as files hold them. Rows of zeros fill the last panel.
func Pack(packed, rows []byte, f blockformat.Format, width, count, columns int) {
	p := &packer{Layout: Of(f, width), format: f.Spec(), rowBytes: f.RowBytes(columns)}
	size := p.Bytes(columns)
	for first := 0; first < count; first += width {
		panel, data := packed[first/width*size:][:size], rows[first*p.rowBytes:min(first+width, count)*p.rowBytes]
		if clear(panel); f.IsFloat() {
			p.packFloats(panel, data)
			continue
		}
		if len(data) < width*p.rowBytes || p.UnitSets() > 1 { // Padding must not depend on the panel before.
			clear(p.quads[:p.Chunks])
		}
		for blockBytes, offset := p.BlockBytes(), 0; len(panel) > 0; panel, offset = panel[blockBytes:], offset+p.UnitSets()*p.format.Bytes {
			p.packBlock(panel, data, offset)
		}
	}
}

func (p *packer) packFloats(panel, rows []byte) {
	for row := range len(rows) / p.rowBytes {
		data := rows[row*p.rowBytes:][:p.rowBytes]
		if p.Float == blockformat.F16 {
			for from, to := 0, 2*row; from < len(data); from, to = from+2, to+2*p.Width {
				*(*[2]byte)(panel[to:]) = [2]byte(data[from:])
			}
			continue
		}
		from, to := 0, 4*row
		for line := p.LineBytes(); from+4 <= len(data); from, to = from+4, to+line {
			*(*[4]byte)(panel[to:]) = [4]byte(data[from:])
		}
		if from < len(data) {
			copy(panel[to:], data[from:])
		}
	}
}

// packBlock writes one block, from an offset in each of the rows. It takes two of a format's blocks if those have 16 values.
func (p *packer) packBlock(block, rows []byte, offset int) {
	b, count, sets := &p.block, len(rows)/p.rowBytes, p.UnitSets()
	for set := 0; set < sets && offset < p.rowBytes; set, offset = set+1, offset+p.format.Bytes {
		scales, minima := block[p.Units(set, Scale):], block[p.Units(set, Minimum):]
		for row := range count {
			p.format.Unpack(b, rows[row*p.rowBytes+offset:])
			if p.setUnit(scales, row, b.ScaleUnit); p.HasMinima {
				p.setUnit(minima, row, b.MinimumUnit)
			}
			if p.MultipleBits > 0 {
				p.setMultiples(block, row)
			}
			if sets > 1 {
				spread((*[4]spreadLine)(p.quads[0][4*set:]), row, (*[16]byte)(b.Fields[:]))
				continue
			}
			for i := range p.quads[:p.Chunks] {
				quads, fields := &p.quads[i], b.Fields[i*ChunkLength:][:ChunkLength]
				spread((*[4]spreadLine)(quads[:4]), row, (*[16]byte)(fields[:16]))
				spread((*[4]spreadLine)(quads[4:]), row, (*[16]byte)(fields[16:]))
			}
		}
	}
	// Half a block past the columns keeps the fields of the block before, with scales of 0.
	for i := range p.Chunks {
		p.packChunk(block[p.FirstChunk()+i*p.ChunkBytes():], &p.quads[i])
	}
}

func spread(quads *[4]spreadLine, row int, fields *[16]byte) {
	row &= mostWidth - 1
	quads[0].lanes()[row], quads[1].lanes()[row] = little.Uint32(fields[0:]), little.Uint32(fields[4:])
	quads[2].lanes()[row], quads[3].lanes()[row] = little.Uint32(fields[8:]), little.Uint32(fields[12:])
}

func (p *packer) packChunk(chunk []byte, quads *[ChunkQuads]spreadLine) {
	lines, pairs, lineBytes := quads, (p.Width+1)/2, p.LineBytes()
	if p.Bits < 8 {
		lines = &p.lines
		for _, piece := range p.Pieces() {
			from, to := quads[piece.Quad][:pairs], lines[piece.Line][:pairs]
			if piece.From == 0 { // This is the line's first piece, and a whole field.
				copy(to, from)
				continue
			}
			mask, turn := uint64(piece.Mask())*(1<<32+1), piece.From-piece.To
			for i, fields := range from {
				to[i] |= bits.RotateLeft64(fields&mask, turn)
			}
		}
	}
	for i := range p.Bits {
		copy(chunk[i*lineBytes:][:lineBytes], lines[i].bytes())
	}
}

func (p *packer) setMultiples(block []byte, row int) {
	b, groups, chunkBytes := &p.block, p.Groups(), p.ChunkBytes()
	for group := range groups {
		scales, minima := block[p.FirstChunk()+p.Multiples(group, Scale)+row:], p.Multiples(0, Minimum)-p.Multiples(0, Scale)
		for i, at := group, 0; i < p.Chunks*groups; i, at = i+groups, at+chunkBytes {
			if scales[at] = byte(b.ScaleMultiples[i&15]); p.HasMinima {
				scales[at+minima] |= byte(b.MinimumMultiples[i&15]) << (p.MultipleBits & 7)
			}
		}
	}
}

func (p *packer) setUnit(units []byte, row int, unit float32) {
	if p.WideUnits {
		little.PutUint32(units[4*row:], math.Float32bits(unit))
	} else {
		little.PutUint16(units[2*row:], float16.Fromfloat32(unit).Bits())
	}
}
