package tenon

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
)

// A BlockFormat names a way to store a row of weights. These have the names and the bytes that GGUF gives them:
//
//	F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS
//
// [UniformBlocks] gives the others.
type BlockFormat string

// UniformBlocks returns a format like those of ONNX's MatMulNBits, with codes of 4 or 8 bits in blocks of 16, 32,
// 64, 128 or 256. A block holds a float32 scale, a float32 zero point if zeroPoints is set, and then the unsigned codes in
// order, the first in the low bits. A weight is scale · (code − zero point), and the default zero point is 8 or 128.
func UniformBlocks(bits, length int, zeroPoints bool) BlockFormat {
	return BlockFormat(blockformat.UniformName(bits, length, zeroPoints))
}

// RowBytes returns the size of a row of so many weights, whose last block may be partly unused. It is 0 for an unknown format.
func (f BlockFormat) RowBytes(columns int) int {
	if format, known := blockformat.Named(string(f)); known {
		return format.RowBytes(columns)
	}
	return 0
}

// BlockRows is one part of a [BlockMatrix].
type BlockRows struct {
	Format BlockFormat
	Rows   int
	// Data gives the rows, one after another. No more than their bytes are read.
	Data io.Reader
	// From, if set, is the format of Data, whose weights are rounded to Format as they load.
	// Format must then be Q4_0, Q8_0, F32, F16 or BF16, unless it is From.
	From BlockFormat
}

// A BlockMatrix is a constant matrix of weights, [Rows, Columns], for [Scope.BlockLinear] and [Scope.BlockGather]. The device
// holds it once, in the form that its kernels read, which takes about as many bytes as the format does.
//
// It is like a tensor from [Scope.Keep]: once the Do that made it has ended, any number of scopes may use it at once.
type BlockMatrix struct {
	shape  op.BlockMatrix
	packed *Tensor
}

// NewBlockMatrix reads a matrix from one to three parts, which lie one above the other and may differ in format. Join
// the weights that share an input, such as attention's three projections, so that one product serves them.
//
// The rows are packed as they are read, so loading takes little more memory than the result. That lives until
// [BlockMatrix.Free] or [Device.Close]. Data that ends early or fails is an [ErrArgument], which wraps the reader's error.
func NewBlockMatrix(s *Scope, columns int, parts ...BlockRows) *BlockMatrix {
	defer s.takeTurn().end()
	s.begin("NewBlockMatrix")
	s.notWhileCapturing("a block matrix cannot be made during capture")
	s.notWhileRecomputing()
	if len(parts) == 0 || len(parts) > op.MaxBlockParts {
		s.fail(ErrArgument, "a block matrix has 1 to %d parts, not %d", op.MaxBlockParts, len(parts))
	}
	w, loaders := &BlockMatrix{shape: op.BlockMatrix{Columns: columns}}, make([]blockLoader, len(parts))
	for i, part := range parts {
		loaders[i] = s.newBlockLoader(part, columns)
		w.shape.Parts[i] = loaders[i].BlockPart
	}
	offsets, bytes := backend.BlockOffsets(s.run.device.info.Blocks, w.shape)
	block, err := s.run.memory.GetExact(bytes)
	s.check(err)
	mem := s.newStorage()
	mem.block, mem.ptr, mem.bytes = block, block.Ptr, bytes
	w.packed = s.own(&Tensor{layout: op.Dense(op.Uint8, bytes), mem: mem})
	for i := range loaders {
		loaders[i].load(s, w.packed.ptr().Add(offsets[i]))
	}
	s.check(s.run.sync())
	mem.immutable = true
	s.keep(w.packed)
	s.noteLeft()
	return w
}

// Rows returns the number of rows in all parts.
func (w *BlockMatrix) Rows() int { return w.shape.Rows() }

// Columns returns the length of a row.
func (w *BlockMatrix) Columns() int { return w.shape.Columns }

// Bytes returns the memory that the matrix takes on its device.
func (w *BlockMatrix) Bytes() int { return w.packed.Len() }

// String spells each part's format and shape, as in "Q4_K[512 256]+Q6_K[64 256]".
func (w *BlockMatrix) String() string { return w.shape.String() }

// Free ends the matrix's life, as [Tensor.Free] ends a kept tensor's.
func (w *BlockMatrix) Free() {
	if w != nil {
		w.packed.Free()
	}
}

// admitBlocks checks that the scope may use w.
func (s *Scope) admitBlocks(w *BlockMatrix) {
	if w == nil || w.packed == nil {
		s.fail(ErrArgument, "the block matrix is nil; make one with NewBlockMatrix")
	}
	s.admit(w.packed)
}

// A blockLoader reads one part in pieces, and packs several of those at a time.
type blockLoader struct {
	op.BlockPart
	from    blockformat.Format
	data    io.Reader
	columns int
	layout  backend.BlockLayout
}

// A blockPiece holds some rows on their way to the device. Its buffers are used again for later rows.
type blockPiece struct {
	rows                    int
	read, converted, packed []byte
	err                     error
}

// A piece has about blockPieceBytes, and those that are in hand at once have about blockLoadBytes.
const blockPieceBytes, blockLoadBytes = 512 << 10, 16 << 20

func (s *Scope) newBlockLoader(part BlockRows, columns int) blockLoader {
	named := func(name BlockFormat) blockformat.Format {
		f, known := blockformat.Named(string(name))
		if !known {
			s.fail(ErrType, "the block format %q is not supported", name)
		}
		return f
	}
	to, from := named(part.Format), named(cmp.Or(part.From, part.Format))
	switch {
	case part.Rows < 1 || columns < 1:
		s.fail(ErrShape, "a part needs at least one row and one column, not %d and %d", part.Rows, columns)
	case part.Data == nil:
		s.fail(ErrArgument, "a part's data is nil")
	case to != from && !slices.Contains(blockformat.Targets, to):
		s.fail(ErrType, "weights can be rounded to %v, but not to %v", blockformat.Targets, to)
	}
	s.checkSize(op.Float64, []int{part.Rows, columns, backend.BlockPanelRows})
	return blockLoader{op.BlockPart{Format: to, Rows: part.Rows}, from, part.Data, columns, s.run.device.info.Blocks}
}

func (l *blockLoader) load(s *Scope, to backend.Ptr) {
	info, rowBytes := &s.run.device.info, l.from.RowBytes(l.columns)
	pieceRows := op.RoundUp(op.CeilDiv(blockPieceBytes, rowBytes), backend.BlockPanelRows)
	pieces := make([]blockPiece, min(cmp.Or(info.Threads, runtime.GOMAXPROCS(0)), op.CeilDiv(blockLoadBytes, pieceRows*rowBytes)))
	for row := 0; row < l.Rows; {
		if s.run.isCancelled() {
			s.failCancelled()
		}
		count := 0
		for ; count < len(pieces) && row < l.Rows; count++ {
			p := &pieces[count]
			p.rows = min(pieceRows, l.Rows-row)
			p.read = resized(p.read, p.rows*rowBytes)
			if n, err := io.ReadFull(l.data, p.read); err != nil {
				s.fail(ErrArgument, "reading row %d of %d: %w", row+n/rowBytes, l.Rows, err)
			}
			row += p.rows
		}
		var packing sync.WaitGroup
		for i := range count {
			packing.Go(func() { pieces[i].err = l.pack(&pieces[i]) })
		}
		packing.Wait()
		for _, p := range pieces[:count] {
			if p.err != nil {
				s.fail(ErrArgument, "%w", p.err)
			}
			s.check(s.run.stream.Upload(to, p.packed))
			to = to.Add(len(p.packed))
		}
	}
}

func (l *blockLoader) pack(p *blockPiece) error {
	rows, part := p.read, op.BlockPart{Format: l.Format, Rows: p.rows}
	if l.from != l.Format {
		values, fromBytes, toBytes := make([]float32, l.columns), l.from.RowBytes(l.columns), l.Format.RowBytes(l.columns)
		p.converted = resized(p.converted, p.rows*toBytes)
		for row := range p.rows {
			l.from.Widen(values, p.read[row*fromBytes:])
			if err := l.Format.Quantize(p.converted[row*toBytes:], values); err != nil {
				return fmt.Errorf("rounding the weights: %w", err)
			}
		}
		rows = p.converted
	}
	p.packed = resized(p.packed, l.layout.Bytes(part, l.columns))
	l.layout.Pack(p.packed, rows, part, l.columns)
	return nil
}

// resized returns a slice of the given length with any content, in buffer's memory if that has room.
func resized(buffer []byte, length int) []byte { return slices.Grow(buffer[:0], length)[:length] }
