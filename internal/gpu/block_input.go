package gpu

import "github.com/tenon/tenon/internal/op"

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
	floatType, outType, columns, stride int32
	inLaneOrder, counters               int32
	epsilon                             float32
}

// prepare returns the rows, normalised if d asks for it. They are in the workspace, unless A has their form.
func (in blockInput) prepare(b *builder, d *op.BlockProduct) ref {
	const threads, mostPieces = 512, 8
	a := operand(op.BlockA).plus(in.top * d.W.Columns * d.AType.Size())
	if !d.Normed && d.AType == in.t && in.stride == d.W.Columns && !in.inLaneOrder {
		return a
	}
	prepared, g := b.scratch(in.rows*in.stride*in.t.Size()), blocksOf(threads, threads*in.rows)
	if !d.Normed {
		g.blocks[1] = min(op.CeilDiv(in.stride, 8*threads), mostPieces)
	}
	b.launch(kernel{file: "block_prepare.cu", name: "block_prepare"}, g, a, operandIf(d.Normed, op.BlockNorm), prepared, in.counters,
		blockRows{floatTypes[d.AType], floatTypes[in.t], int32(d.W.Columns), int32(in.stride), cFlag(in.inLaneOrder), int32(in.counterCount), d.Epsilon})
	b.passes = 2
	return prepared
}

// evenPiece returns a multiple of 128 that cuts a total into even pieces. It is at most the limit, if that is 128 or more.
func evenPiece(total, limit int) int {
	const multiple = 128
	return op.RoundUp(op.CeilDiv(total, op.CeilDiv(total, max(limit/multiple, 1)*multiple)), multiple)
}
