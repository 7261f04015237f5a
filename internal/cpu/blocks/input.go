package blocks

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// An input is A in the records that one kind of kernel reads. The parts that need the same kind share one.
//
// It is cut into slabs of depth columns, so that a tile's rows of one slab stay in the cache. A slab is a run of strips.
type input struct {
	round                     kernel // nil for floats
	recordLength, recordBytes int
	stripRows                 int
	// Zeros pad the columns to length. Some kernels take only an even number of rows, so the last row may come twice.
	length, rows int
	depth        int
	offset       int // in the workspace
}

// slab returns the address of a slab, from its first column, and the bytes that each row has in it.
func (in *input) slab(call *backend.Call, column int) (start unsafe.Pointer, rowBytes int) {
	start = call.Workspace.Add(in.offset + column/in.recordLength*in.recordBytes*in.rows).Host()
	return start, min(in.depth, in.length-column) / in.recordLength * in.recordBytes
}

// store writes a row's records from its padded values.
func (in *input) store(call *backend.Call, row int, values []float32) {
	firstRow := row - row%in.stripRows
	step := min(in.stripRows, in.rows-firstRow) * in.recordBytes
	for column := 0; column < in.length; column += in.depth {
		slab, rowBytes := in.slab(call, column)
		out, piece := unsafe.Add(slab, firstRow*rowBytes+(row-firstRow)*in.recordBytes), values[column:min(column+in.depth, in.length)]
		if in.round != nil {
			in.round(arguments{a: unsafe.Pointer(&piece[0]), out: out, blocks: len(piece) / panel.ChunkLength, aStep: step})
			continue
		}
		for i, quad := range unsafe.Slice((*floatRecord)(unsafe.Pointer(&piece[0])), len(piece)/panel.QuadLength) {
			*(*floatRecord)(unsafe.Add(out, i*step)) = quad
		}
	}
}

type floatRecord = [panel.QuadLength]float32

// A loader turns a row of A into float32 values, with the norm applied.
type loader struct {
	convert, sumSquares rowwise.Kernel
}

func newLoader(isa host.ISA, d *op.BlockProduct) loader {
	if !d.Normed {
		return loader{convert: rowwise.Copy(isa, d.AType, 1, op.Float32)}
	}
	convert, sum := rowwise.New(isa, op.Float32), rowwise.New(isa, op.Float32)
	normed, x := convert.Dense(d.AType).Mul(convert.PerRow()).Mul(convert.Wide()), sum.Dense(d.AType)
	return loader{convert.Keep(normed).Compile(), sum.Sum(x.Mul(x)).Compile()}
}

// prepareRows is the task that writes some rows of every input.
func (p *product) prepareRows(call *backend.Call, _, worker, tile int) {
	scratch := backend.Slice[float32](p.scratch(call, worker, p.rowArea), p.paddedLength)
	for row := tile * p.preparedRows; row < min((tile+1)*p.preparedRows, p.paddedRows); row++ {
		values := p.loadRow(call, min(row, p.M-1), scratch)
		for _, in := range p.inputs {
			if row < in.rows {
				in.store(call, row, values)
			}
		}
	}
}

// loadRow returns a row's padded values: in scratch, or in A itself if they need no change.
func (p *product) loadRow(call *backend.Call, row int, scratch []float32) []float32 {
	columns := p.W.Columns
	start := call.Args[op.BlockA].Add(row * columns * p.AType.Size())
	x := rowwise.Rows{First: start.Host()}
	switch {
	case p.Normed:
		factor := [1]float32{float32(1 / math.Sqrt(p.meanSquare(x.First)+float64(p.Epsilon)))}
		p.convert.Run(1, columns, x, rowwise.Of(factor[:], 0), rowwise.Rows{First: call.Args[op.BlockNorm].Host()}, rowwise.Of(scratch, 0))
	case p.AType == op.Float32 && columns == len(scratch):
		return backend.Slice[float32](start, columns)
	default:
		p.convert.Run(1, columns, x, rowwise.Of(scratch, 0))
	}
	clear(scratch[columns:])
	return scratch
}

func (p *product) meanSquare(row unsafe.Pointer) float64 {
	const segment = 4096 // A float32 sum of so many values is accurate.
	columns, size, total := p.W.Columns, p.AType.Size(), 0.0
	for column := 0; column < columns; column += segment {
		var sum [1]float32
		p.sumSquares.Run(1, min(segment, columns-column), rowwise.Rows{First: unsafe.Add(row, column*size)}, rowwise.Of(sum[:], 0))
		total += float64(sum[0])
	}
	// The squares of very large and very small values need float64.
	if math.IsInf(total, 0) || total+float64(p.Epsilon) < 1e-25 {
		total = 0
		for column := range columns {
			value := p.AType.Load(unsafe.Add(row, column*size))
			total += value * value
		}
	}
	return total / float64(columns)
}
