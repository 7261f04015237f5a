package gpu

import (
	"cmp"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// An attentionShape is a variant of a kernel built on attention_walk.cuh.
type attentionShape struct {
	teams, blocks int // in a block, and on a multiprocessor
	step, stages  int
	// held keeps the team's own tokens in registers. It is for mma alone: given a
	// wgmma operand that a loop never changes, CUDA 13.0 reuses its registers.
	held  bool
	early bool // the keys' kernel starts a product before the last has ended
}

// attentionShapes has the shapes for the three kernels.
type attentionShapes struct {
	wgmma                  bool
	forward, queries, keys attentionShape
}

const (
	attentionTeam     = 128
	attentionTeamRows = 64
	attentionWidest   = 128
)

// paddedDim is the head size of the kernels that serve d.
func paddedDim(d *op.Attention) int { return max(1<<ceilLog2(max(d.Dim, d.ValueDim)), 32) }

// chooseAttentionShapes keeps those for mma within the 99 KiB of shared memory that the smallest of their chips have.
func chooseAttentionShapes(d *op.Attention, wgmma bool) attentionShapes {
	switch wide := paddedDim(d) == attentionWidest; {
	case wgmma && wide:
		return attentionShapes{true, attentionShape{2, 1, 64, 4, false, true}, attentionShape{2, 1, 64, 4, false, true}, attentionShape{2, 1, 64, 4, false, false}}
	case wgmma:
		return attentionShapes{true, attentionShape{2, 2, 64, 4, false, true}, attentionShape{1, 3, 64, 3, false, true}, attentionShape{1, 2, 64, 4, false, true}}
	case wide:
		return attentionShapes{false, attentionShape{1, 2, 64, 2, true, true}, attentionShape{1, 2, 32, 2, false, true}, attentionShape{1, 2, 32, 2, false, true}}
	default:
		return attentionShapes{false, attentionShape{1, 3, 64, 2, true, true}, attentionShape{1, 2, 64, 2, true, true}, attentionShape{1, 2, 64, 2, true, true}}
	}
}

// tensorAttentionRefusal says why the kernels for tensor cores cannot take d, if they cannot.
func tensorAttentionRefusal(arch int, d *op.Attention) error {
	const (
		chunk        = 8
		widestStride = 1 << 23 // A tile's offsets have 32 bits.
		anyAlignment = 1<<op.AttentionMask | 1<<op.AttentionLSE |
			1<<op.AttentionBias | 1<<op.AttentionBiasGrad | 1<<op.AttentionState | 1<<op.AttentionCorrection
	)
	switch {
	case arch < 80:
		return backend.Refuse("needs sm_80")
	case !d.Type.IsHalf():
		return backend.Refuse("needs float16 or bfloat16")
	case d.Dim%chunk != 0 || d.ValueDim%chunk != 0 || paddedDim(d) > attentionWidest:
		return backend.Refuse("needs head sizes that are multiples of %d, up to %d", chunk, attentionWidest)
	case max(d.MaskStrides[2], d.MaskStrides[3], d.BiasStrides[2], d.BiasStrides[3]) > math.MaxInt32:
		return backend.Refuse("needs the strides of the mask and the bias to be below 2³¹")
	}
	for i, o := range d.Operands() {
		if o.Role == op.Absent || op.OperandSet(anyAlignment).Has(i) {
			continue
		}
		for axis, stride := range o.Strides[:3] {
			if d.Misaligned.Has(i) || o.Shape[axis] > 1 && (stride%chunk != 0 || axis == 2 && stride > widestStride) {
				return backend.Refuse("needs the tokens of %s to be aligned to 16 bytes, and at most 2²³ elements apart", o.Name)
			}
		}
	}
	return nil
}

func planTensorAttention(b *builder, d op.Attention) error {
	return chooseAttentionShapes(&d, b.Arch == 90).plan(b, d)
}

func (s attentionShapes) plan(b *builder, d op.Attention) error {
	if err := tensorAttentionRefusal(b.Arch, &d); err != nil {
		return err
	}
	p, err := newAttentionProblem(&d)
	if err != nil {
		return err
	}
	p.noteStride = int32(op.RoundUp(d.Queries, s.queries.rows()))
	launch := func(name string, shape attentionShape, ownsKeys bool, tensors ...any) {
		schedule, g := b.scheduleAttention(&d, ownsKeys, shape.rows(), shape.teams*attentionTeam)
		g.sharedBytes = shape.sharedBytes(&d, ownsKeys)
		k := kernel{name + ".cu", name, shape.defines(&d, s.wgmma)}
		b.launch(k, g, attentionArguments(&d, append(tensors, p, schedule)...)...)
	}
	if !d.Backward {
		launch("attention_forward", s.forward, false, attentionOutputs(&d)...)
		return nil
	}
	grad, notes := operand(op.AttentionOutGrad), b.scratch(d.Batch*d.Heads*2*int(p.noteStride)*op.Float32.Size())
	launch("attention_queries", s.queries, false, operand(op.AttentionOut), operand(op.AttentionLSE), grad, notes, operand(op.AttentionQGrad))
	launch("attention_keys", s.keys, true, operand(op.AttentionLSE), grad, notes, operand(op.AttentionKGrad), operand(op.AttentionVGrad))
	if t := (tiledAttention{b, &d, p}); d.HasBiasGrad() {
		t.sumBiasGradient(t.sumDeltas())
	}
	return nil
}

func (s attentionShape) rows() int { return s.teams * attentionTeamRows }

func (s attentionShape) sharedBytes(d *op.Attention, withNotes bool) int {
	tokens := 2*s.stages*s.step + s.rows()*(1+oneIf(d.Backward))
	return tokens*paddedDim(d)*d.Type.Size() + oneIf(withNotes)*s.stages*2*s.step*op.Float32.Size()
}

func (s attentionShape) defines(d *op.Attention, wgmma bool) defines {
	mask, bias := addends(d)
	masked, maskType := mask.dtype != op.Invalid, op.Uint8
	if mask.dtype.IsFloat() {
		maskType = mask.dtype
	}
	return defines{
		"T": d.Type, "DIM": paddedDim(d), "WGMMA": wgmma,
		"TEAMS": s.teams, "RESIDENT": s.blocks, "STEP": s.step, "STAGES": s.stages, "HELD": s.held, "EARLY": s.early,
		"MASKED": masked, "MASK": maskType, "BY_KEY": masked && (mask.strides.Token == 0 || d.Queries == 1),
		"BIASED": bias.dtype != op.Invalid, "BIAS": cmp.Or(bias.dtype, d.Type), "DROPOUT": d.Dropout,
	}
}
