// Package panel defines the memory that the block product's kernels read and write. Both the
// kernels' generator and their callers follow it.
//
// Weights are held in panels of a few rows, with one row in each 32-bit lane of two vectors. So a
// kernel never adds across a vector. Those two vectors are a line, and a panel is a run of blocks:
//
//	block: units, then one or more chunks
//	units: for each row the unit of its scales, then for each row that of its minima
//	chunk: lines with the fields of 32 columns, then for each group the rows' multiples
//
// A quad is the fields of four adjacent columns, one in each byte of a lane. A chunk's eight quads share as many
// lines as a field has bits. A block of floats is four columns, one after another; bfloat16 pairs two in a lane.
package panel

import "github.com/tenon/tenon/internal/blockformat"

// The columns in a chunk and in a quad, and the quads in a chunk.
const (
	ChunkLength = 32
	QuadLength  = 4
	ChunkQuads  = ChunkLength / QuadLength
)

// A Layout is the form of a panel. Several formats may share one.
type Layout struct {
	Width int // rows in a panel
	// Float is the format of plain floats, which have none of the other fields.
	Float blockformat.Format
	// These are as in blockformat.Spec. Widened panels may also have 16 bits.
	Bits, LowestCode                int
	Nonlinear, HasMinima, WideUnits bool
	// GroupLength is 16 or 32. A format's longer groups become several chunks under the same units.
	GroupLength int
	// MultipleBits is 8, or 0 without multiples, or 4 if a scale's has the minimum's above it in one byte.
	MultipleBits int
	Chunks       int // in a block
}

// Of returns the layout of a format.
func Of(f blockformat.Format, width int) Layout {
	if f.IsFloat() {
		return Layout{Width: width, Float: f}
	}
	s := f.Spec()
	l := Layout{
		Width: width, Bits: s.Bits, LowestCode: s.LowestCode, Nonlinear: s.Nonlinear, HasMinima: s.HasMinima, WideUnits: s.WideUnits,
		GroupLength: min(s.GroupLength, ChunkLength), Chunks: max(s.Length/ChunkLength, 1),
	}
	if f == blockformat.Q2K {
		l.MultipleBits = 4
	} else if s.Length > s.GroupLength {
		l.MultipleBits = 8
	}
	return l
}

// Widened returns the layout that has the same groups, each with a float32 scale and minimum, and fields of 8 or
// 16 bits. With 16, a quad takes two lines: its even columns, and then its odd ones.
func (l Layout) Widened(bits int) Layout {
	return Layout{Width: l.Width, Bits: bits, HasMinima: l.HasMinima, WideUnits: true, GroupLength: l.GroupLength, Chunks: 1}
}

// A Factor is one of the two numbers that turn a group's codes into values.
type Factor int

// The factors.
const (
	Scale Factor = iota
	Minimum
)

// Factors is how many of them the layout has.
func (l *Layout) Factors() int {
	if l.HasMinima {
		return 2
	}
	return 1
}

// Groups is the number of groups in a chunk.
func (l *Layout) Groups() int { return ChunkLength / l.GroupLength }

// UnitSets is how many times a block has units: once, or without multiples once for each group of a chunk.
func (l *Layout) UnitSets() int {
	if l.MultipleBits > 0 {
		return 1
	}
	return l.Groups()
}

// UnitBytes is the size of one row's unit.
func (l *Layout) UnitBytes() int {
	if l.WideUnits {
		return 4
	}
	return 2
}

// Units returns where in a block the rows' units lie.
func (l *Layout) Units(set int, f Factor) int {
	return (set*l.Factors() + int(f)) * l.Width * l.UnitBytes()
}

// FirstChunk returns where in a block the chunks start.
func (l *Layout) FirstChunk() int { return l.Units(l.UnitSets(), Scale) }

// LineBytes is the size of a line.
func (l *Layout) LineBytes() int { return 4 * l.Width }

// Multiples returns where in a chunk the rows' multiples lie.
func (l *Layout) Multiples(group int, f Factor) int {
	return l.Bits*l.LineBytes() + (group*l.Factors()+int(f))*l.MultipleBits/8*l.Width
}

// ChunkBytes is the size of a chunk.
func (l *Layout) ChunkBytes() int { return l.Multiples(l.Groups(), Scale) }

// BlockLength is the number of columns in a block.
func (l *Layout) BlockLength() int {
	if l.Float != 0 {
		return QuadLength
	}
	return l.Chunks * ChunkLength
}

// BlockBytes is the size of a block.
func (l *Layout) BlockBytes() int {
	if l.Float != 0 {
		return l.Width * l.Float.RowBytes(QuadLength)
	}
	return l.FirstChunk() + l.Chunks*l.ChunkBytes()
}

// Bytes is the size of a panel. Zeros fill its last block.
func (l *Layout) Bytes(columns int) int {
	return (columns + l.BlockLength() - 1) / l.BlockLength() * l.BlockBytes()
}

// A Piece is some bits of a quad's fields. They start at bit From of each byte of a line, and at bit To of a field.
type Piece struct{ Quad, Line, From, To, Bits int }

// Pieces says where a chunk's quads lie, in their order. As many as fit lie whole, and the rest fill the bits left over.
func (l *Layout) Pieces() []Piece { return piecesByBits[l.Bits] }

var piecesByBits = func() (all [9][]Piece) {
	for bits := 1; bits <= 8; bits++ {
		whole := 8 / bits
		for quad := range whole * bits {
			all[bits] = append(all[bits], Piece{Quad: quad, Line: quad / whole, From: quad % whole * bits, Bits: bits})
		}
		quad, to := whole*bits, 0
		for line := range bits {
			for from := whole * bits; from < 8; {
				count := min(8-from, bits-to)
				all[bits] = append(all[bits], Piece{quad, line, from, to, count})
				if from, to = from+count, to+count; to == bits {
					quad, to = quad+1, 0
				}
			}
		}
	}
	return all
}()
