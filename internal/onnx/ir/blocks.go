package ir

import (
	"encoding/binary"
	"io"
	"math"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

// The operators that passes make of constant weights which are quantised by blocks. Each has one input, and its weights in [Node.Blocks].
const (
	// BlockProduct multiplies its input by the transposed weights. With the attribute "rounded", it may round that input.
	BlockProduct = "MatMul+DequantizeLinear"
	// BlockGather picks rows of the weights by its input, as the type in the attribute "to".
	// With the attribute "zeros", an index that is out of range gives zeros, and no error.
	BlockGather = "Gather+DequantizeLinear"
)

// A Grid is a matrix of numbers as a file stores it. Its bytes may lie in a mapped file: see [file.Read].
type Grid struct {
	Data                []byte
	Type                tenon.DType // Int8, Uint8 or a float type
	Bits                int         // of an integer
	RowStep, ColumnStep int         // in elements
}

// code returns an integer, shifted so that the least of its type is 0.
func (g *Grid) code(row, column int) byte {
	bit := (row*g.RowStep + column*g.ColumnStep) * g.Bits
	return (g.Data[bit/8]>>(bit%8) ^ g.signBit()) & byte(1<<g.Bits-1)
}

func (g *Grid) signBit() byte {
	if g.Type == tenon.Int8 {
		return 1 << (g.Bits - 1)
	}
	return 0
}

// number returns an element. An integer is shifted as by code.
func (g *Grid) number(row, column int) float32 {
	at := (row*g.RowStep + column*g.ColumnStep) * g.Type.Size()
	switch g.Type {
	case tenon.Int8, tenon.Uint8:
		return float32(g.code(row, column))
	case tenon.Float32:
		return math.Float32frombits(binary.LittleEndian.Uint32(g.Data[at:]))
	}
	return tenon.Values[float32](tenon.Array{Type: g.Type, Data: g.Data[at:][:g.Type.Size()]})[0]
}

// BlockWeights are a matrix whose rows are cut into blocks. A weight is its block's scale times the difference of its code and its block's zero point.
type BlockWeights struct {
	Rows, Columns, Length int // Length is that of a block.
	Codes, Scales, Zeros  Grid
	// Zero is the zero point of all blocks if Zeros has no data. It is shifted as the codes are, so that the least of those is 0.
	Zero int
}

// The lengths of the blocks of a [tenon.BlockMatrix] are the powers of two in this range.
const shortestBlock, longestBlock = 16, 256

// FitsBlockMatrix reports whether each block can be cut into blocks of a [tenon.BlockMatrix].
func (w *BlockWeights) FitsBlockMatrix() bool {
	return w.Rows > 0 && w.Columns > 0 && w.Scales.Type != tenon.Float64 && (w.Length%shortestBlock == 0 || w.Length >= w.Columns)
}

func (w *BlockWeights) zero(row, block int) float32 {
	if w.Zeros.Data == nil {
		return float32(w.Zero)
	}
	return w.Zeros.number(row, block)
}

// hasOnlyZero reports whether every block has that zero point.
func (w *BlockWeights) hasOnlyZero(zero float32) bool {
	for row := range w.Rows {
		for block := range op.CeilDiv(w.Columns, w.Length) {
			if w.zero(row, block) != zero {
				return false
			}
		}
	}
	return true
}

// BlockRows returns the weights as a part of a block matrix. Each row is converted when it is read.
func (w *BlockWeights) BlockRows() tenon.BlockRows {
	r := &blockReader{BlockWeights: w, bits: max(w.Codes.Bits, 4), length: min(w.Length&-w.Length, longestBlock)}
	if w.Length >= w.Columns { // Any length will do, so it takes one that leaves little unused.
		r.length = min(max(w.Columns&-w.Columns, 2*shortestBlock), longestBlock)
	}
	r.zeroPoints = !w.hasOnlyZero(float32(int(1) << (r.bits - 1)))
	return tenon.BlockRows{Format: tenon.UniformBlocks(r.bits, r.length, r.zeroPoints), Rows: w.Rows, Data: r}
}

// A blockReader gives rows in a format of [tenon.UniformBlocks].
type blockReader struct {
	*BlockWeights
	bits, length int
	zeroPoints   bool

	next         int // the row
	buffer, left []byte
}

func (r *blockReader) Read(p []byte) (int, error) {
	if len(r.left) == 0 {
		if r.next == r.Rows {
			return 0, io.EOF
		}
		r.buffer = r.appendRow(r.buffer[:0], r.next)
		r.left, r.next = r.buffer, r.next+1
	}
	n := copy(p, r.left)
	r.left = r.left[n:]
	return n, nil
}

func (r *blockReader) appendRow(to []byte, row int) []byte {
	for start := 0; start < r.Columns; start += r.length {
		to = binary.LittleEndian.AppendUint32(to, math.Float32bits(r.Scales.number(row, start/r.Length)))
		if r.zeroPoints {
			to = binary.LittleEndian.AppendUint32(to, math.Float32bits(r.zero(row, start/r.Length)))
		}
		size := r.length * r.bits / 8
		to = append(to, make([]byte, size)...)
		r.fillCodes(to[len(to)-size:], row, start, min(r.length, r.Columns-start))
	}
	return to
}

// fillCodes packs count codes of a row into bytes that are 0.
func (r *blockReader) fillCodes(to []byte, row, start, count int) {
	g, done := &r.Codes, 0
	if bit := (row*g.RowStep + start) * g.Bits; g.Bits == r.bits && g.ColumnStep == 1 && bit%8 == 0 {
		whole := to[:copy(to, g.Data[bit/8:][:count*g.Bits/8])]
		if signs := g.signBit() | g.signBit()<<(8-g.Bits); signs != 0 {
			for i := range whole {
				whole[i] ^= signs
			}
		}
		done = len(whole) * 8 / g.Bits
	}
	for i := done; i < count; i++ {
		to[i*r.bits/8] |= g.code(row, start+i) << (i * r.bits % 8)
	}
}

// AreBlocksInOrder reports whether the g_idx of a MatMulNBits puts each of the columns in the block where it lies anyway.
func AreBlocksInOrder(groups []int, columns, length int) bool {
	for column, block := range groups[:min(columns, len(groups))] {
		if block != column/length {
			return false
		}
	}
	return len(groups) >= columns
}
