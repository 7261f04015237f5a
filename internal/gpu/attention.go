package gpu

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(algorithm("tensor-cores", planTensorAttention), algorithm("tiled", planTiledAttention))
}

// attentionProblem mirrors attention.cuh's Problem.
type attentionProblem struct {
	q, k, v, out, dout, dq, dk, dv             op.HeadStrides
	mask, bias                                 op.HeadStrides
	maskKey, biasKey                           int
	heads, group, queries, keys, dim, valueDim int32
	diagonal, noteStride, plain, guarded       int32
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
	mask, bias := addends(d)
	return attentionProblem{
		q: d.Q, k: d.K, v: d.V, out: d.Out, dout: d.OutGrad, dq: d.QGrad, dk: d.KGrad, dv: d.VGrad,
		mask: mask.strides, bias: bias.strides, maskKey: mask.keyStride, biasKey: bias.keyStride,
		heads: int32(d.Heads), group: int32(d.Group()), queries: int32(d.Queries), keys: int32(d.Keys),
		dim: int32(d.Dim), valueDim: int32(d.ValueDim), diagonal: int32(diagonal), plain: cFlag(d.Plain), guarded: cFlag(d.Guarded),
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

// An addend is the mask or the bias. It has no type if it is absent.
type addend struct {
	dtype     op.DType
	at        ref
	strides   op.HeadStrides
	keyStride int
}

// addends returns the mask and the bias as the kernels see them: a bias without a mask takes the mask's place.
func addends(d *op.Attention) (mask, bias addend) {
	place := func(operand int, t op.DType, s [4]int) addend {
		return addend{t, operandIf(t != op.Invalid, operand), op.HeadStrides{Batch: s[0], Head: s[1], Token: s[2]}, s[3]}
	}
	mask, bias = place(op.AttentionMask, d.MaskType, d.MaskStrides), place(op.AttentionBias, d.BiasType, d.BiasStrides)
	if mask.dtype == op.Invalid {
		return bias, mask
	}
	return mask, bias
}

// attentionArguments puts a kernel's own arguments between those of every kernel that makes scores.
func attentionArguments(d *op.Attention, own ...any) []any {
	mask, bias := addends(d)
	wide := d.Type.Wide()
	last := []any{scalar{0, wide}, ref{}, float32(0), scalar{0, wide}} // Without dropout, its three are not read.
	if d.Dropout {
		last = []any{scalar{0, wide}, operand(op.AttentionState), scalar{1, op.Float32}, scalar{2, wide}}
	}
	return slices.Concat([]any{operand(op.AttentionQ), operand(op.AttentionK), operand(op.AttentionV), mask.at, bias.at}, own, last)
}

// attentionOutputs are what a forward kernel writes.
func attentionOutputs(d *op.Attention) []any {
	var fault ref
	if d.Watched {
		fault = faultFlag
	}
	return []any{operand(op.AttentionOut), operandIf(d.SaveLSE, op.AttentionLSE), operandIf(d.SaveCorrection, op.AttentionCorrection), fault}
}

// A tiledAttention adds the kernels of attention_tiled.cu to a plan.
type tiledAttention struct {
	*builder
	d       *op.Attention
	problem attentionProblem
}

const tiledAttentionThreads, tiledAttentionLanes = 128, 16

func (t tiledAttention) tile() int {
	return tiledAttentionLanes * op.VectorBytes / t.d.Type.Wide().Size()
}

func (t tiledAttention) named(name string) kernel {
	_, bias := addends(t.d)
	return kernel{"attention_tiled.cu", name, defines{
		"T": t.d.Type, "BACKWARD": t.d.Backward, "BIASED": bias.dtype != op.Invalid, "BIAS_GRADIENT": t.d.HasBiasGrad(), "DROPOUT": t.d.Dropout,
	}}
}

// launchScoring adds a kernel that makes scores.
func (t tiledAttention) launchScoring(name string, g grid, own ...any) {
	kinds := map[op.DType]int{op.Invalid: 0, op.Bool: 1, t.d.Type: 2} // the kernels' MaskKind
	kinds[t.d.Type.Wide()] = 3
	mask, bias := addends(t.d)
	t.launch(t.named(name), g, append(attentionArguments(t.d, own...), kinds[mask.dtype], kinds[bias.dtype])...)
}

// launchWalk adds a kernel whose blocks own some queries or some keys, and write so many features of each.
func (t tiledAttention) launchWalk(name string, ownsKeys bool, features int, tensors ...any) {
	schedule, g := t.scheduleAttention(t.d, ownsKeys, t.tile(), tiledAttentionThreads)
	g.blocks[1] = op.CeilDiv(features, t.tile())
	t.launchScoring(name, g, append(tensors, t.problem, schedule)...)
}

// sumDeltas leaves each query's Σ dout ⊙ out in the workspace.
func (t tiledAttention) sumDeltas() ref {
	d := t.d
	deltas := t.scratch(d.Batch * d.Heads * d.Queries * d.Type.Wide().Size())
	schedule, g := t.scheduleAttention(d, false, tiledAttentionThreads/tiledAttentionLanes, tiledAttentionThreads)
	t.launch(t.named("attention_deltas"), g, operand(op.AttentionOut), operand(op.AttentionOutGrad), deltas, t.problem, schedule)
	return deltas
}

func (t tiledAttention) sumBiasGradient(deltas ref) {
	shape := t.d.BiasGrad
	blocks := shape[0] * shape[1] * op.CeilDiv(shape[2], t.tile()) * op.CeilDiv(t.d.Keys, t.tile())
	t.launchScoring("attention_bias", grid{blocks: [3]int{blocks}, threads: [3]int{tiledAttentionThreads}},
		operand(op.AttentionLSE), operand(op.AttentionOutGrad), deltas, operand(op.AttentionBiasGrad),
		t.problem, [3]int32{int32(shape[0]), int32(shape[1]), int32(shape[2])}, t.d.Batch)
}

func planTiledAttention(b *builder, d op.Attention) error {
	p, err := newAttentionProblem(&d)
	if err != nil {
		return err
	}
	t := tiledAttention{b, &d, p}
	if !d.Backward {
		t.launchWalk("attention_forward", false, d.ValueDim, attentionOutputs(&d)...)
		return nil
	}
	lse, grad, deltas := operand(op.AttentionLSE), operand(op.AttentionOutGrad), t.sumDeltas()
	t.launchWalk("attention_queries", false, d.Dim, lse, grad, deltas, operand(op.AttentionQGrad))
	t.launchWalk("attention_keys", true, max(d.Dim, d.ValueDim), lse, grad, deltas, operand(op.AttentionKGrad), operand(op.AttentionVGrad))
	if d.HasBiasGrad() {
		t.sumBiasGradient(deltas)
	}
	return nil
}
