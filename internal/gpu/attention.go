package gpu

import (
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(algorithm("tensor-cores", planTensorAttention), algorithm("tiled", planTiledAttention))
}

// attentionProblem mirrors attention.cuh's Problem.
type attentionProblem struct {
	q, k, v, out, dout, dq, dk, dv             op.HeadStrides
	mask                                       [4]int
	heads, group, queries, keys, dim, valueDim int32
	diagonal, noteStride, plain, _             int32
}

func newAttentionProblem(d *op.Attention) (attentionProblem, error) {
	const limit = 1 << 29
	if max(d.Batch*d.Heads, d.Group()*d.Queries, d.Keys, d.Dim, d.ValueDim) > limit {
		return attentionProblem{}, backend.Refuse("needs at most 2²⁹ heads, tokens and features")
	}
	diagonal := d.Keys
	if d.Causal {
		diagonal = min(max(d.Offset, -d.Queries), d.Keys)
	}
	return attentionProblem{
		q: d.Q, k: d.K, v: d.V, out: d.Out, dout: d.OutGrad, dq: d.QGrad, dk: d.KGrad, dv: d.VGrad, mask: d.MaskStrides,
		heads: int32(d.Heads), group: int32(d.Group()), queries: int32(d.Queries), keys: int32(d.Keys),
		dim: int32(d.Dim), valueDim: int32(d.ValueDim), diagonal: int32(diagonal), plain: cFlag(d.Plain),
	}, nil
}

// attentionSchedule mirrors attention.cuh's Schedule.
type attentionSchedule struct {
	sectionBlocks, section, lastSection, heads divisor
	last, tiles                                uint32
}

// attentionL2Share is how many times the L2 cache holds the tokens of the heads that run together.
const attentionL2Share = 3

// scheduleAttention gives each block so many queries of a head, or so many keys.
func (b *builder) scheduleAttention(d *op.Attention, ownsKeys bool, rows, threads int) (attentionSchedule, grid) {
	heads, tiles, walked := d.Heads, op.CeilDiv(d.Queries, rows), op.CeilDiv(d.Keys, d.Group())
	if ownsKeys {
		heads, tiles, walked = d.KVHeads, op.CeilDiv(d.Keys, rows), d.Queries*d.Group()
	}
	owners, section := d.Batch*heads, 1
	if d.Causal {
		fit := max(b.L2Bytes/attentionL2Share/(walked*(d.Dim+d.ValueDim)*d.Type.Size()), 1)
		section = op.CeilDiv(owners, op.CeilDiv(owners, fit))
	}
	last := (owners - 1) / section
	return attentionSchedule{
		sectionBlocks: newDivisor(min(section*tiles, math.MaxInt32)), section: newDivisor(section), lastSection: newDivisor(owners - last*section),
		heads: newDivisor(heads), last: uint32(last), tiles: uint32(tiles),
	}, grid{blocks: [3]int{owners * tiles}, threads: [3]int{threads}}
}

// attentionInputs are the first arguments of every kernel that makes scores.
func attentionInputs(d *op.Attention, rest ...any) []any {
	mask := operandIf(d.MaskType != op.Invalid, op.AttentionMask)
	return append([]any{operand(op.AttentionQ), operand(op.AttentionK), operand(op.AttentionV), mask}, rest...)
}

// maskKind gives attention_tiled.cu's MaskKind.
func maskKind(d *op.Attention) int {
	switch d.MaskType {
	case op.Invalid:
		return 0
	case op.Bool:
		return 1
	case d.Type.Wide():
		return 3
	default:
		return 2
	}
}

func planTiledAttention(b *builder, d op.Attention) error {
	const threads, lanes = 128, 16
	p, err := newAttentionProblem(&d)
	if err != nil {
		return err
	}
	named := func(name string) kernel {
		return kernel{"attention_tiled.cu", name, defines{"T": d.Type, "BACKWARD": d.Backward}}
	}
	wide := d.Type.Wide()
	tile := lanes * op.VectorBytes / wide.Size()
	launch := func(name string, ownsKeys bool, features int, tensors ...any) {
		schedule, g := b.scheduleAttention(&d, ownsKeys, tile, threads)
		g.blocks[1] = op.CeilDiv(features, tile)
		b.launch(named(name), g, append(attentionInputs(&d, tensors...), p, schedule, scalar{0, wide}, maskKind(&d))...)
	}
	if !d.Backward {
		launch("attention_forward", false, d.ValueDim, operand(op.AttentionOut), operandIf(d.SaveLSE, op.AttentionLSE))
		return nil
	}
	lse, grad, deltas := operand(op.AttentionLSE), operand(op.AttentionOutGrad), b.scratch(d.Batch*d.Heads*d.Queries*wide.Size())
	schedule, g := b.scheduleAttention(&d, false, threads/lanes, threads)
	b.launch(named("attention_deltas"), g, operand(op.AttentionOut), grad, deltas, p, schedule)
	launch("attention_queries", false, d.Dim, lse, grad, deltas, operand(op.AttentionQGrad))
	launch("attention_keys", true, max(d.Dim, d.ValueDim), lse, grad, deltas, operand(op.AttentionKGrad), operand(op.AttentionVGrad))
	return nil
}
