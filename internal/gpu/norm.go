package gpu

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

func init() { register(algorithm("short-rows", planShortNorm), algorithm("rows", planNorm)) }

func planShortNorm(b *builder, d op.Norm) error {
	const vec, shortest, longest, threads = 8, 128, 1536, 128
	if d.Backward || !d.Type.IsHalf() || d.Misaligned != 0 || d.Length%vec != 0 || d.Length < shortest || d.Length > longest {
		return backend.Refuse("needs a forward pass over aligned rows of halves, whose length is a multiple of %d from %d to %d", vec, shortest, longest)
	}
	lanes := 32
	if d.Length <= 512 && d.Rows > 8*b.Multiprocessors { // This keeps more of many short rows in flight.
		lanes = 16
	}
	k := kernel{"norm_short.cu", "norm_short", defines{"T": d.Type, "W": d.WeightType, "LANES": lanes, "HELD": op.CeilDiv(d.Length, lanes*vec), "RMS": d.RMS}}
	g := blocksOf(threads, lanes*d.Rows)
	b.launch(k, g, operand(op.NormX), operandIf(d.Weight, op.NormWeight), operandIf(d.Bias, op.NormBias), operand(op.NormY),
		d.Rows, d.Length, scalar{0, op.Float32}, cFlag(g.blocks[0] <= b.Multiprocessors))
	return nil
}

const (
	normGradThreads = 512 // as many as have registers for the sums of a multiprocessor
	normLongLanes   = 256
)

// A normShape mirrors norm.cuh's Shape.
type normShape struct {
	pieces                     extent
	rows, length               int
	lanes, rms, wideWeights, _ int32
}

// A normPlan is a norm with its rows shared out.
type normPlan struct {
	op.Norm
	rowGroups
	shape  normShape
	merged ref // the moments of each row, if rows are in pieces
}

func (p *normPlan) kernel(file, name string) kernel { return kernel{file, name, p.defines} }
func (p *normPlan) weight() ref                     { return operandIf(p.Weight, op.NormWeight) }
func (p *normPlan) epsilon() scalar                 { return scalar{0, p.Type.Wide()} }

func planNorm(b *builder, d op.Norm) error {
	p := normPlan{Norm: d, rowGroups: newRowGroups(d.Type, d.Rows, d.Length, d.Misaligned&^(1<<op.NormWeightGrad|1<<op.NormBiasGrad))}
	p.defines["GRAD_THREADS"], p.defines["LONG_LANES"] = normGradThreads, normLongLanes
	if p.lanes*p.held < d.Length || d.Backward && p.lanes > normGradThreads {
		p.lanes = normLongLanes
	}
	pieces := op.CeilDiv(d.Length, p.lanes*p.held)
	p.shape = normShape{
		pieces: newExtent(pieces), rows: d.Rows, length: d.Length,
		lanes: int32(p.lanes), rms: cFlag(d.RMS), wideWeights: cFlag(d.WeightType != d.Type),
	}
	if pieces > 1 {
		p.measurePieces(b)
	}
	if d.Backward {
		p.backward(b)
		return nil
	}
	g := p.grid()
	g.blocks[0] *= pieces
	b.launch(p.kernel("norm.cu", "norm_forward"), g,
		operand(op.NormX), p.weight(), operandIf(d.Bias, op.NormBias), operand(op.NormY), p.merged, p.shape, p.epsilon())
	return nil
}

func (p *normPlan) measurePieces(b *builder) {
	momentsBytes, pieces := 4*p.Type.Wide().Size(), p.Rows*p.shape.pieces.size
	ofPieces := b.scratch(pieces * momentsBytes)
	p.merged = b.scratch(p.Rows * momentsBytes)
	b.launch(p.kernel("norm_long.cu", "norm_pieces"), blocksOf(p.lanes, pieces*p.lanes),
		operand(op.NormX), p.weight(), operandIf(p.Backward, op.NormY), ofPieces, p.shape)
	b.launch(p.kernel("norm_long.cu", "norm_merge"), blocksOf(p.lanes, p.Rows*p.lanes), ofPieces, p.merged, p.shape)
}

func (p *normPlan) backward(b *builder) {
	g, pieces := p.grid(), p.shape.pieces.size
	turns := g.blocks[0]
	sharers := min(max(b.Multiprocessors*normGradThreads/g.threads[0]/pieces, 1), turns)
	g.blocks[0] = sharers * pieces
	var shares ref
	if p.WeightGrad != op.Absent || p.BiasGrad != op.Absent {
		shares = b.scratch(sharers * 2 * p.Length * p.Type.Wide().Size())
	}
	b.launch(p.kernel("norm_grad.cu", "norm_grad"), g, operand(op.NormX), p.weight(), operand(op.NormY), operand(op.NormXGrad),
		shares, p.merged, p.shape, p.epsilon(), turns, sharers, cFlag(p.XGrad == op.InOut))
	if shares == (ref{}) {
		return
	}
	const sharesEach = 8
	down := min(1<<ceilLog2(op.CeilDiv(sharers, sharesEach)), 32)
	g = blocksOf(max(rowThreads/down, 32), p.Length)
	g.blocks[1], g.threads[1] = 2, down
	b.launch(p.kernel("norm_grad.cu", "norm_conclude"), g, shares,
		operandIf(p.WeightGrad != op.Absent, op.NormWeightGrad), operandIf(p.BiasGrad != op.Absent, op.NormBiasGrad),
		p.shape, sharers, cFlag(p.WeightGrad == op.InOut)|cFlag(p.BiasGrad == op.InOut)<<1)
}
