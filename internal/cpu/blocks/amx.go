package blocks

import (
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/amx"
	"github.com/tenon/tenon/internal/cpu/blocks/panel"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

const (
	// leastAMXRows is where widening the weights to bfloat16 starts to pay.
	leastAMXRows = 64
	// A group is the outputs of one part that lie side by side in the sums. It is a multiple of every panel's width.
	groupOutputs = 2 * amx.Side
)

// An amxProduct rounds A and the weights to bfloat16, and multiplies them on the matrix unit. Integer tiles
// would be slower, as their sums would have to leave the unit to be scaled after every 32 columns.
//
// The sums have each part in turn, padded to whole groups. A gated product's two parts alternate, group by group.
type amxProduct struct {
	*product
	firstSums []int // the column of the sums where each part starts
	steps     int
	round     rowwise.Kernel
	// The workspace has the multiplication's memory, then A in tiles, then an area for each worker.
	inputAt, workersAt, workerBytes int
}

func planAMX(m *host.Machine, kernels *kernelSet, d op.BlockProduct) (*backend.Plan, error) {
	switch {
	case !d.Rounded:
		return nil, backend.Refuse("needs an input that may be rounded")
	case slices.ContainsFunc(d.W.Used(), func(part op.BlockPart) bool { return kernels.formats[part.Format].toTiles == nil }):
		return nil, backend.Refuse("needs quantised weights")
	case d.M == 0 || d.N() == 0 || d.W.Columns == 0:
		return nil, backend.Refuse("needs operands that are not empty")
	}
	p := &amxProduct{product: newProduct(m, kernels, d), steps: op.CeilDiv(d.W.Columns, panel.ChunkLength), round: rowwise.Copy(m.ISA, op.Float32, 1, op.BFloat16)}
	x := amx.Product{
		Type: op.BFloat16, Batches: 1, M: d.M, K: d.W.Columns, A: roundedRows{p}, B: widenedWeights{p},
		Finish: p.finishBlock, Result: p.result, ResultSize: d.CType.Size(),
	}
	for _, w := range p.parts {
		p.firstSums, x.N = append(p.firstSums, x.N), x.N+op.RoundUp(w.Rows, groupOutputs)
		x.StepUnit = max(x.StepUnit, w.layout.Chunks)
	}
	if d.Gated {
		x.ColumnUnit = 2 * groupOutputs
	}
	planned := x.Plan(m)
	workspace, widest := space(planned.Workspace()), panel.Layout{Width: p.width, HasMinima: true, GroupLength: panel.ChunkLength / 2}.Widened(8)
	p.inputAt, p.workerBytes = workspace.take(amx.Room(d.M, p.steps)), op.RoundUp(max(4*p.paddedLength, widest.Bytes(floatDepth)), 2*cacheLine)
	p.workersAt = workspace.take(m.Threads * p.workerBytes)
	p.preparedRows = op.CeilDiv(leastPreparedValues, p.paddedLength)
	prepare, leastRows := host.Task(p.roundRows), leastAMXRows
	if m.Threads > 4 && x.N < 256*m.Threads { // Each thread then fetches all of A, twice as large as in bytes, for few outputs.
		leastRows *= 4
	}
	return &backend.Plan{
		Workspace: int(workspace), Passes: 1, Packing: backend.BlockPacking(p.panels, d.W, op.BlockW), Reluctant: d.M < leastRows || !x.Pays(),
		Run: func(s backend.Stream, call *backend.Call) error {
			host.For(s, op.CeilDiv(d.M, p.preparedRows), prepare, call, 0)
			return planned.Run(s, call)
		},
	}, nil
}

func (p *amxProduct) workerArea(call *backend.Call, worker int) backend.Ptr {
	return call.Workspace.Add(p.workersAt + worker*p.workerBytes)
}

func (p *amxProduct) inputTiles(call *backend.Call) amx.Tiles {
	return amx.InStrips(call.Workspace.Add(p.inputAt).Host(), p.steps)
}

// roundRows is the task that writes some rows of A into their tiles.
func (p *amxProduct) roundRows(call *backend.Call, _, worker, task int) {
	scratch, tiles := backend.Slice[float32](p.workerArea(call, worker), p.paddedLength), p.inputTiles(call)
	for row := task * p.preparedRows; row < min((task+1)*p.preparedRows, p.M); row++ {
		to := rowwise.Rows{First: unsafe.Add(tiles.From(row-row%amx.Side, 0).First, row%amx.Side*tiles.Row), Step: tiles.Step}
		p.round.Run(p.steps, panel.ChunkLength, rowwise.Of(p.loadRow(call, row, scratch), panel.ChunkLength), to)
	}
}

// roundedRows is A as an amx.Source.
type roundedRows struct{ *amxProduct }

func (a roundedRows) Load(p amx.Piece, _ unsafe.Pointer) amx.Tiles {
	return a.inputTiles(p.Call).From(p.Line, p.Start/panel.ChunkLength)
}

func (a roundedRows) Region(p amx.Piece) amx.Region {
	return a.Load(p, nil).Region(p.Lines, op.CeilDiv(p.Depth, panel.ChunkLength))
}

func (roundedRows) Cycles() int { return 0 }

// locate returns the part and the output that a column of the sums belongs to. The output may lie in the part's padding.
func (p *amxProduct) locate(column int) (w *part, output int) {
	if p.Gated {
		return &p.parts[column/groupOutputs%2], column/(2*groupOutputs)*groupOutputs + column%groupOutputs
	}
	i := len(p.parts) - 1
	for p.firstSums[i] > column {
		i--
	}
	return &p.parts[i], column - p.firstSums[i]
}

// stored returns the block of a panel that has an output's weight for a column.
func (p *amxProduct) stored(call *backend.Call, w *part, output, column int) unsafe.Pointer {
	return call.Args[op.BlockW].Add(w.offset + output/p.width*w.panelBytes + column/w.blockLength*w.blockBytes).Host()
}

// widenedWeights is B as an amx.Source.
type widenedWeights struct{ *amxProduct }

func (b widenedWeights) Load(p amx.Piece, room unsafe.Pointer) amx.Tiles {
	tiles, bytes := amx.InStrips(room, op.CeilDiv(p.Depth, panel.ChunkLength)), b.workerArea(p.Call, p.Worker).Host()
	secondHalf := tiles.Strip
	if b.width == amx.Side {
		secondHalf = amx.StepBytes / 2
	}
	for line := 0; line < p.Lines; line += b.width {
		w, output := b.locate(p.Line + line)
		for done := 0; done < p.Depth && output < w.Rows; done += floatDepth {
			depth := min(floatDepth, p.Depth-done)
			w.widenExactly(arguments{w: b.stored(p.Call, w, output, p.Start+done), out: bytes, blocks: op.CeilDiv(depth, w.blockLength), chunks: w.layout.Chunks})
			w.toTiles(arguments{
				w: bytes, blocks: op.CeilDiv(depth, panel.ChunkLength), shift: w.lowestCode,
				out: tiles.From(line, done/panel.ChunkLength).First, outStep: secondHalf,
			})
		}
	}
	return tiles
}

// Region leaves out any panels that belong to another part than the first.
func (b widenedWeights) Region(p amx.Piece) amx.Region {
	w, output := b.locate(p.Line)
	r := amx.Region{First: uintptr(b.stored(p.Call, w, output, p.Start)), Bytes: op.CeilDiv(p.Depth, w.blockLength) * w.blockBytes}
	if r.Rows, r.Row = op.CeilDiv(min(p.Lines, w.Rows-output), b.width), w.panelBytes; b.Gated {
		r.Rows, r.Row = 2, b.parts[1].offset-w.offset
	}
	return r
}

// Cycles is less than widening takes, as a tile's codes are quicker to fetch than the tile would be.
func (widenedWeights) Cycles() int { return 90 }

func (p *amxProduct) result(b amx.Block) amx.Region {
	w, output := p.locate(b.Column)
	if b.Column = w.firstRow + output; p.Gated {
		b.Columns /= 2
	}
	size := p.CType.Size()
	return amx.Region{First: uintptr(b.Call.Args[op.BlockC].Add((b.Row*p.N() + b.Column) * size).Host()), Rows: b.Rows, Bytes: b.Columns * size, Row: p.N() * size}
}

func (p *amxProduct) finishBlock(b amx.Block) {
	t := tile{call: b.Call, row: b.Row, rows: b.Rows}
	for done := 0; done < b.Columns; {
		w, output := p.locate(b.Column + done)
		sums := rowwise.Rows{First: b.Sums.From(0, done).First, Step: b.Sums.Row}
		if t.columns = min(b.Columns-done, w.Rows-output); p.Gated {
			t.columns, done = min(t.columns, groupOutputs), done+groupOutputs
		}
		p.finish(&t, w.firstRow+output, sums, unsafe.Add(sums.First, 4*groupOutputs))
		done += op.RoundUp(t.columns, groupOutputs)
	}
}
