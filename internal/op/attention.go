package op

import (
	"errors"
	"fmt"
)

// An Attention gives out = softmax(scale · q·kᵀ + bias + mask) · v for each head:
//
//	q    [Batch, Heads,   Queries, Dim]
//	k    [Batch, KVHeads, Keys,    Dim]
//	v    [Batch, KVHeads, Keys,    ValueDim]
//	out  [Batch, Heads,   Queries, ValueDim]
//
// No size is 0, and the first scalar is the scale. Head h reads the keys and values
// of head h / (Heads/KVHeads). A key is hidden from a query by the causal rule, by
// false or −Inf in the mask, or by a bias or a score of −Inf. Such a pair is left out of
// every sum, so that a NaN or an infinity on one side does not reach the other. A query
// that sees no key gives zeros, and a log-sum-exp of −Inf. Half types may round p
// and ds, below, to their own precision. Memory is linear in Queries and Keys.
//
// Backward, it overwrites dq, dk and dv from any out, lse and dout:
//
//	p  = exp(score − lse), or 0 where lse is −Inf
//	ds = p · (m ⊙ dout·vᵀ − Σ dout ⊙ out), where m is dropout's factor, or 1
//	dq = scale · ds·k    dk = scale · dsᵀ·q    dv = (m ⊙ p)ᵀ·dout
type Attention struct {
	Type                  DType
	Batch, Heads, KVHeads int
	Queries, Keys         int
	Dim, ValueDim         int
	Q, K, V, Out          HeadStrides
	// The gradients' strides are zero in a forward pass.
	OutGrad, QGrad, KGrad, VGrad HeadStrides
	// Causal lets query i see key j only if j ≤ i + Offset. The offset may be negative.
	Causal bool
	Offset int
	// MaskType is Invalid for no mask; Bool, where false hides a key; or Type or
	// its wide type, for values to add. The mask is [Batch, Heads, Queries, Keys],
	// and any of its strides may be 0.
	MaskType    DType
	MaskStrides [4]int
	// BiasType is Invalid for no bias, or else Type or its wide type. The bias is placed as the mask is.
	BiasType    DType
	BiasStrides [4]int
	// BiasGrad, unless it is zero, has a backward pass write the bias's gradient: a dense
	// [BiasGrad..., Keys] of the wide type. It is ds, summed over the axes that have the length 1 here.
	BiasGrad [3]int
	// Dropout multiplies each weight, after the softmax, by 0 or by the third scalar. It is 0 where a
	// Random of [Batch, Heads, Queries, Keys] from the state would be less than the second scalar,
	// which float32 must hold. The state is only read.
	Dropout bool
	// Plain follows the formula literally, so that no key is hidden and a row of −Inf gives NaN.
	// It is for a forward pass with no causal rule, bool mask, bias, dropout or log-sum-exp.
	Plain bool
	// Guarded has a plain pass replace weights of NaN by zeros. ScalesQueries has it multiply
	// Q by the second scalar before the product, and only the CPU is asked for that.
	Guarded, ScalesQueries bool
	// Watched has a guarded pass act as on an AlarmMet, if it replaces the weights of a query
	// while that query or a key is not finite. Only a GPU is asked for it.
	Watched bool
	// SaveLSE has a forward pass write each query's log Σ exp(score), to the
	// base e, as a dense [Batch, Heads, Queries] of the wide type.
	SaveLSE bool
	// SaveCorrection has it write Σ exp(score − lse) inverted, laid out alike, or 1 where lse is −Inf. That is 1 but
	// for the rounding of lse, which is large where a mask adds a huge number to a whole row. Gradients
	// are linear in p, so the caller makes up for it by multiplying each row of dout by its correction.
	SaveCorrection bool
	Backward       bool
	// Unordered allows sums whose order changes from run to run.
	Unordered  bool
	Misaligned OperandSet
}

// HeadStrides place a [batch, head, token, feature] operand whose last axis is
// dense. An input's may be 0. Outputs may interleave, but share no element.
type HeadStrides struct{ Batch, Head, Token int }

// At is the offset of a token's first feature.
func (s HeadStrides) At(batch, head, token int) int {
	return batch*s.Batch + head*s.Head + token*s.Token
}

// The operands of an Attention.
const (
	AttentionQ = iota
	AttentionK
	AttentionV
	AttentionMask
	AttentionOut
	AttentionLSE
	AttentionOutGrad
	AttentionQGrad
	AttentionKGrad
	AttentionVGrad
	AttentionBias
	AttentionBiasGrad
	AttentionState
	AttentionCorrection
	AttentionOperands
)

// Group is the number of query heads that share a head of keys and values.
func (d *Attention) Group() int { return d.Heads / d.KVHeads }

// HasBiasGrad reports whether the pass writes the gradient of the bias.
func (d *Attention) HasBiasGrad() bool { return d.BiasGrad != [3]int{} }

// Visible is the number of leading keys that the causal rule lets a query see.
func (d *Attention) Visible(query int) int {
	if !d.Causal {
		return d.Keys
	}
	return max(0, min(d.Keys, query+d.Offset+1))
}

// FamilyAttention is the family of every Attention.
var FamilyAttention = newFamily("attention")

// Family implements Desc.
func (Attention) Family() Family { return FamilyAttention }

// Operands implements Desc.
func (d Attention) Operands() []Operand {
	layout := func(t DType, s HeadStrides, heads, tokens, dim int) Layout {
		return Layout{Type: t, Rank: 4, Shape: Dims{d.Batch, heads, tokens, dim}, Strides: Dims{s.Batch, s.Head, s.Token, 1}}
	}
	pairs := func(t DType, strides [4]int) Layout {
		l := Dense(t, d.Batch, d.Heads, d.Queries, d.Keys)
		copy(l.Strides[:], strides[:])
		return l
	}
	wide, b := d.Type.Wide(), d.BiasGrad
	result, grad := Out, typeIf(d.Backward, d.Type)
	if d.Backward {
		result = In
	}
	return []Operand{
		AttentionQ:       operand("q", In, layout(d.Type, d.Q, d.Heads, d.Queries, d.Dim)),
		AttentionK:       operand("k", In, layout(d.Type, d.K, d.KVHeads, d.Keys, d.Dim)),
		AttentionV:       operand("v", In, layout(d.Type, d.V, d.KVHeads, d.Keys, d.ValueDim)),
		AttentionMask:    operand("mask", In, pairs(d.MaskType, d.MaskStrides)),
		AttentionOut:     operand("out", result, layout(d.Type, d.Out, d.Heads, d.Queries, d.ValueDim)),
		AttentionLSE:     operand("lse", result, Dense(typeIf(d.SaveLSE || d.Backward, wide), d.Batch, d.Heads, d.Queries)),
		AttentionOutGrad: operand("dout", In, layout(grad, d.OutGrad, d.Heads, d.Queries, d.ValueDim)),
		AttentionQGrad:   operand("dq", Out, layout(grad, d.QGrad, d.Heads, d.Queries, d.Dim)),
		AttentionKGrad:   operand("dk", Out, layout(grad, d.KGrad, d.KVHeads, d.Keys, d.Dim)),
		AttentionVGrad:   operand("dv", Out, layout(grad, d.VGrad, d.KVHeads, d.Keys, d.ValueDim)),

		AttentionBias:       operand("bias", In, pairs(d.BiasType, d.BiasStrides)),
		AttentionBiasGrad:   operand("dbias", Out, Dense(typeIf(d.HasBiasGrad(), wide), b[0], b[1], b[2], d.Keys)),
		AttentionState:      operand("state", In, Dense(typeIf(d.Dropout, Uint64), 2)),
		AttentionCorrection: operand("correction", Out, Dense(typeIf(d.SaveCorrection, wide), d.Batch, d.Heads, d.Queries)),
	}
}

// Validate implements Desc.
func (d Attention) Validate() error {
	if err := needFloat(d.Type); err != nil {
		return err
	}
	if m := d.MaskType; m != Invalid && m != Bool && m != d.Type && m != d.Type.Wide() {
		return typeErrorf("the mask must be bool or %v, not %v", orWide(d.Type), m)
	}
	if b := d.BiasType; b != Invalid && b != d.Type && b != d.Type.Wide() {
		return typeErrorf("the bias must be %v, not %v", orWide(d.Type), b)
	}
	if d.HasBiasGrad() && (!d.Backward || d.BiasType == Invalid) || d.SaveCorrection && !d.SaveLSE {
		return errors.New("only a backward pass with a bias gives its gradient, and only a log-sum-exp has a correction")
	}
	if d.Heads != d.KVHeads && (d.KVHeads == 0 || d.Heads%d.KVHeads != 0) {
		return fmt.Errorf("q's %d heads must be a multiple of k's and v's %d", d.Heads, d.KVHeads)
	}
	if d.Plain && (d.Causal || d.MaskType == Bool || d.BiasType != Invalid || d.Dropout || d.Backward || d.SaveLSE) {
		return errors.New("a plain softmax cannot be causal, take a bool mask, a bias or dropout, or have a gradient")
	}
	if !d.Plain && (d.Guarded || d.ScalesQueries) || d.Watched && !d.Guarded {
		return errors.New("only a plain softmax can be guarded or scale its queries, and only a guarded one can be watched")
	}
	if d.Offset != 0 && !d.Causal {
		return errors.New("only causal attention has an offset")
	}
	return nil
}

func (d Attention) String() string {
	return fmt.Sprintf("%v[%d %d %d %d] over [%d %d %d]", d.Type, d.Batch, d.Heads, d.Queries, d.Dim, d.KVHeads, d.Keys, d.ValueDim) +
		flag(d.Causal, "causal") + flag(d.Offset != 0, fmt.Sprint("offset ", d.Offset)) + flag(d.MaskType != Invalid, d.MaskType.String()+" mask") +
		flag(d.BiasType != Invalid, d.BiasType.String()+" bias") + flag(d.HasBiasGrad(), "bias-grad") + flag(d.Dropout, "dropout") +
		flag(d.Plain, "plain") + flag(d.Guarded, "guarded") + flag(d.Watched, "watched") + flag(d.ScalesQueries, "scaled-queries") +
		flag(d.Backward, "backward") + flag(d.Unordered, "unordered")
}
