package gpu

import "github.com/tenon/tenon/internal/op"

// mostBlockCounters is the most counters that block_prepare.cu clears.
const mostBlockCounters = 256

// A blockInput is a stretch of the rows of a block product's A, in the form that a kernel reads.
type blockInput struct {
	top, rows   int
	t           op.DType
	stride      int  // a multiple of 8
	inLaneOrder bool // see block_prepare.cu
	// counters are cleared in the same pass. They need lane order, which always takes a pass.
	counters     ref
	counterCount int
}

// blockRows mirrors block_prepare.cu's Rows.
type blockRows struct {
	columns, stride, counters int32
	epsilon                   float32
}

// prepare returns the rows, normalised if d asks for it. They are in the workspace, unless A has their form.
func (in blockInput) prepare(b *builder, d *op.BlockProduct) ref {
	const threads, span, mostPieces = 256, 4096, 8
	a := operand(op.BlockA).plus(in.top * d.W.Columns * d.AType.Size())
	if !d.Normed && d.AType == in.t && in.stride == d.W.Columns && !in.inLaneOrder {
		return a
	}
	prepared, g := b.scratch(in.rows*in.stride*in.t.Size()), blocksOf(threads, threads*in.rows)
	if !d.Normed {
		g.blocks[1] = min(op.CeilDiv(in.stride, span), mostPieces)
	}
	run := 1 // of adjacent elements, in one load
	if d.W.Columns%8 == 0 {
		run = 8 >> (2 * oneIf(in.inLaneOrder))
	}
	g.leavesRoom = true
	k := kernel{"block_prepare.cu", "block_prepare", defines{"TA": d.AType, "TO": in.t, "IN_LANE_ORDER": in.inLaneOrder, "RUN": run}}
	b.launch(k, g, a, operandIf(d.Normed, op.BlockNorm), prepared, in.counters,
		blockRows{int32(d.W.Columns), int32(in.stride), int32(in.counterCount), d.Epsilon})
	b.passes = 2
	return prepared
}

// evenPiece returns a multiple of 128 that cuts a total into even pieces. It is at most the limit, if that is 128 or more.
func evenPiece(total, limit int) int {
	const multiple = 128
	return op.RoundUp(op.CeilDiv(total, op.CeilDiv(total, max(limit/multiple, 1)*multiple)), multiple)
}
