package gpu

import (
	"cmp"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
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
	boxes bool // the copy engine brings the keys and the values of a forward pass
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
		return attentionShapes{true, attentionShape{2, 1, 64, 4, false, true, false}, attentionShape{2, 1, 64, 4, false, true, false}, attentionShape{2, 1, 64, 4, false, false, false}}
	case wgmma:
		return attentionShapes{true, attentionShape{2, 2, 64, 4, false, true, false}, attentionShape{1, 3, 64, 3, false, true, false}, attentionShape{1, 2, 64, 4, false, true, false}}
	case wide:
		return attentionShapes{false, attentionShape{1, 2, 64, 2, true, true, false}, attentionShape{1, 2, 32, 2, false, true, false}, attentionShape{1, 2, 32, 2, false, true, false}}
	default:
		return attentionShapes{false, attentionShape{1, 3, 64, 2, true, true, false}, attentionShape{1, 2, 64, 2, true, true, false}, attentionShape{1, 2, 64, 2, true, true, false}}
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
	shapes := chooseAttentionShapes(&d, b.Arch == 90)
	if shapes.wgmma && paddedDim(&d) < attentionWidest {
		shapes.forward = narrowForwardShape(b.device, &d, shapes.forward)
	}
	return shapes.plan(b, d)
}

// narrowForwardShape adapts Hopper's usual shape for heads of up to 64. Blocks of one team spread a small problem
// further, and leave registers for a longer step or for a mask. In a large problem the copies cost the most.
func narrowForwardShape(dev *device, d *op.Attention, usual attentionShape) attentionShape {
	operands := d.Operands()
	mask, _ := addends(d)
	switch teams := d.Batch * d.Heads * op.CeilDiv(d.Queries, attentionTeamRows); {
	case d.Dropout || d.MaskType != op.Invalid && d.BiasType != op.Invalid:
		return usual
	case teams <= 2*dev.Multiprocessors && (mask.strides.Token == 0 || maskInPairs(d)): // Other masks would be slow to compile.
		return attentionShape{teams: 1, blocks: 2, step: 128, stages: 3}
	case teams <= 3*dev.Multiprocessors || maskInPairs(d):
		return attentionShape{teams: 1, blocks: 3, step: 64, stages: 4}
	case operands[op.AttentionK].RepeatsElements() || operands[op.AttentionV].RepeatsElements():
		return usual
	}
	return attentionShape{teams: 2, blocks: 2, step: 64, stages: 5, boxes: true}
}

// maskInPairs reports whether a forward pass has a mask for each query, whose keys can be read two at a time.
func maskInPairs(d *op.Attention) bool {
	mask, _ := addends(d)
	s := mask.strides
	return !d.Backward && mask.dtype != op.Invalid && s.Token != 0 && d.Queries > 1 && mask.keyStride == 1 &&
		(s.Batch|s.Head|s.Token|d.Keys)%2 == 0 && !d.Misaligned.Has(mask.at.index)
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
		launch("attention_forward", s.forward, false, append(attentionOutputs(&d), s.forward.tokenBoxes(&d, op.AttentionK), s.forward.tokenBoxes(&d, op.AttentionV))...)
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

// tokenBoxes describes the keys or the values to the copy engine, if the kernel uses that.
func (s attentionShape) tokenBoxes(d *op.Attention, tensor int) any {
	if !s.boxes {
		return unusedMap
	}
	o := d.Operands()[tensor]
	boxes := &driver.Lattice{
		Sizes: [5]uint64{1, 1, 1, 1, 1}, Strides: [4]uint64{16, 16, 16, 16},
		Box: [5]uint32{uint32(paddedDim(d)), uint32(s.step), 1, 1, 1}, Steps: [5]uint32{1, 1, 1, 1, 1},
	}
	for i := range o.Rank {
		if boxes.Sizes[i] = uint64(o.Shape[3-i]); i > 0 && o.Shape[3-i] > 1 {
			boxes.Strides[i-1] = uint64(o.Strides[3-i] * d.Type.Size())
		}
	}
	return tensorMap{operand(tensor), boxes}
}

func (s attentionShape) rows() int { return s.teams * attentionTeamRows }

func (s attentionShape) sharedBytes(d *op.Attention, withNotes bool) int {
	tokens := 2*s.stages*s.step + s.rows()*(1+oneIf(d.Backward))
	return tokens*paddedDim(d)*d.Type.Size() + oneIf(withNotes)*s.stages*2*s.step*op.Float32.Size() + oneIf(s.boxes)*s.stages*16
}

func (s attentionShape) defines(d *op.Attention, wgmma bool) defines {
	mask, bias := addends(d)
	masked, maskType := mask.dtype != op.Invalid, op.Uint8
	if mask.dtype.IsFloat() {
		maskType = mask.dtype
	}
	return defines{
		"T": d.Type, "DIM": paddedDim(d), "WGMMA": wgmma,
		"TEAMS": s.teams, "RESIDENT": s.blocks, "STEP": s.step, "STAGES": s.stages, "HELD": s.held, "EARLY": s.early, "BOXES": s.boxes,
		"MASKED": masked, "MASK": maskType, "BY_KEY": masked && (mask.strides.Token == 0 || d.Queries == 1), "IN_PAIRS": wgmma && s.teams == 1 && maskInPairs(d),
		"BIASED": bias.dtype != op.Invalid, "BIAS": cmp.Or(bias.dtype, d.Type), "DROPOUT": d.Dropout, "PLAIN": d.Plain,
	}
}
