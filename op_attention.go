package tenon

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

const attentionOptions = optCausal | optMask | optBias | optDropout | optAlpha | optAlgorithm | optPlainSoftmax |
	optGuardedSoftmax | optScaleQueries | optCheckOverflow

// PlainSoftmax makes attention give just what a product, an addition, [Scope.Softmax]
// and another product would. Nothing is hidden: a query whose scores are all −Inf
// gives NaN, and so does a NaN in any key or value. It cannot be combined with
// [Causal], a [Bool] mask, [Bias] or [Dropout], and has no gradient.
func PlainSoftmax() Option { return option{name: optPlainSoftmax} }

// GuardedSoftmax is [PlainSoftmax] with weights that would be NaN replaced by zeros, as in PyTorch's exports.
// A query with a score of NaN or +Inf, or with only −Inf, then gives zeros in each column whose values are all finite.
func GuardedSoftmax() Option { return option{name: optGuardedSoftmax} }

// CheckOverflow keeps [GuardedSoftmax] from hiding an overflow of float16. If the guard replaces the weights of a query while
// that query or a key holds an infinity or a NaN, the scope ends with [ErrOverflow], on a GPU at the next wait. The CPU does
// so even if the guard replaces nothing. The check is that of a fuse kernel's WithOverflowCheck, and stops when that one does.
// It needs GuardedSoftmax, and does nothing for other types.
func CheckOverflow() Option { return option{name: optCheckOverflow} }

// ScaleQueries has attention multiply q by a factor before the product, where [Alpha] may come after it. That matters
// only if the unscaled product would overflow. It needs [PlainSoftmax] or [GuardedSoftmax], and saves a pass on the CPU.
func ScaleQueries(factor float64) Option {
	return option{optScaleQueries, func(s *settings) { s.queryScale = factor }}
}

// Dropout has attention zero each of its weights, after the softmax, with the probability p, and divide
// the rest by 1 − p. It drops the weights that [Scope.Dropout] would drop in a tensor of [Batch, Heads,
// Queries, Keys], and moves the state on alike, but stores no mask: the backward pass draws it again.
// The state comes from [Scope.RandomState]. It may be nil if p is 0.
func Dropout(p float64, state *Tensor) Option {
	return option{optDropout, func(s *settings) { s.dropout, s.randomState = p, state }}
}

// Attention returns softmax(q·kᵀ / √Dim + bias) · v for each head. It never stores the
// scores, so its memory grows with the number of tokens and not with their square.
//
//	q       [Batch, Heads,   Queries, Dim]
//	k       [Batch, KVHeads, Keys,    Dim]
//	v       [Batch, KVHeads, Keys,    ValueDim]
//	result  [Batch, Heads,   Queries, ValueDim]
//
// All have one float type. Heads is a multiple of KVHeads, and neighbouring heads share their
// keys and values. Views with a dense last axis need no copy, and the result's axes lie in
// memory in the order of q's.
//
// The option [Bias] gives the bias, which broadcasts to [Batch, Heads, Queries, Keys]. It has q's type or,
// if that is a half type, may be [Float32]. q, k, v and the bias get gradients.
//
// [Causal], a [Mask] and a bias of −Inf hide keys from queries, and may be combined. A key and its value
// have no effect on a query from which they are hidden, even if they hold NaN, as the unused part of a
// cache may. A query that sees no key gives zeros.
//
// It also takes [Dropout], [PlainSoftmax], [GuardedSoftmax], [CheckOverflow], [ScaleQueries], [Algorithm], and [Alpha] in place of 1 / √Dim.
func (s *Scope) Attention(q, k, v *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Attention", q, k, v)
	o := s.readOptions(options, attentionOptions)
	s.needRank(q, "q", "[Batch, Heads, Queries, Dim]", 4)
	s.needRank(k, "k", "[Batch, KVHeads, Keys, Dim]", 4)
	s.needRank(v, "v", "[Batch, KVHeads, Keys, ValueDim]", 4)
	s.sameType(q, k, v)
	switch {
	case k.Dim(0) != q.Dim(0) || k.Dim(3) != q.Dim(3):
		s.fail(ErrShape, "k must have q's batch of %d and head size of %d", q.Dim(0), q.Dim(3))
	case [3]int(v.layout.Shape[:3]) != [3]int(k.layout.Shape[:3]):
		s.fail(ErrShape, "v's shape must start as k's does, with %v", k.Shape()[:3])
	case q.Dim(3) == 0: // Every score is 0, as it is with one more feature that is 0.
		q, k = s.withZeroFeature(q), s.withZeroFeature(k)
	}
	q, k, v = s.denseFeatures(q), s.denseFeatures(k), s.denseFeatures(v)
	a := s.newAttention(o, q, k, v, s.tracks(q, k, v, o.bias))
	l := q.layout
	l.Shape[3] = v.Dim(3)
	y := s.empty(featuresLast(l))
	a.forward(s, y)
	if n := s.track(y, q, k, v, a.bias); n != nil {
		a.save(n)
		apart := !sharesMemory(q, k, v) && !sharesMemory(k, v)
		n.backward = func(s *Scope, dy *Tensor) {
			if a.idle() {
				s.giveZeros(n.inputs...)
				return
			}
			dq, giveQ := s.wholeGradient(n.inputs[0], featuresLast(a.q.layout), apart)
			dk, giveK := s.wholeGradient(n.inputs[1], featuresLast(a.k.layout), apart)
			dv, giveV := s.wholeGradient(n.inputs[2], featuresLast(a.v.layout), apart)
			giveBias := a.backward(s, dy, dq, dk, dv, n.inputs[3])
			giveQ()
			giveK()
			giveV()
			giveBias()
		}
	}
	return s.end(m, y)
}

// SelfAttention is [Scope.Attention] on the result of one projection, which it
// neither splits nor copies, in either pass. Each token of qkv, [Batch, Tokens,
// 3·heads·Dim], holds the queries of all heads, then the keys, then the values.
// The result is [Batch, Tokens, heads·Dim].
//
// It takes Attention's options, and a mask or a bias broadcasts to [Batch, heads, Tokens, Tokens]. With [Groups],
// there are only that many heads of keys and of values, so a token has (heads + 2·groups)·Dim features.
func (s *Scope) SelfAttention(qkv *Tensor, heads int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("SelfAttention", qkv)
	o := s.readOptions(options, attentionOptions|optGroups)
	s.needRank(qkv, "qkv", "[Batch, Tokens, 3·heads·Dim]", 3)
	groups, features := heads, qkv.Dim(2)
	if o.has(optGroups) {
		groups = o.groups
	}
	if heads < 1 || groups < 1 || max(heads, groups) > math.MaxInt32/3 || features%(heads+2*groups) != 0 {
		s.fail(ErrShape, "qkv's %d features do not divide into %d heads of queries and %d each of keys and values", features, heads, groups)
	}
	dim := features / (heads + 2*groups)
	split := func(s *Scope, t *Tensor) (q, k, v *Tensor) {
		return s.headsOf(t, 0, heads, dim), s.headsOf(t, heads, groups, dim), s.headsOf(t, heads+groups, groups, dim)
	}
	qkv = s.denseFeatures(qkv)
	q, k, v := split(s, qkv)
	a := s.newAttention(o, q, k, v, s.tracks(qkv, o.bias))
	y := s.empty(op.Dense(qkv.layout.Type, qkv.Dim(0), qkv.Dim(1), heads*dim))
	a.forward(s, s.headsOf(y, 0, heads, dim))
	if n := s.track(y, qkv, a.bias); n != nil {
		a.save(n)
		l := featuresLast(qkv.layout)
		n.backward = func(s *Scope, dy *Tensor) {
			if a.idle() {
				s.giveZeros(n.inputs...)
				return
			}
			grad, give := s.wholeGradient(n.inputs[0], l, true)
			dq, dk, dv := split(s, grad)
			giveBias := a.backward(s, s.headsOf(s.denseFeatures(dy), 0, heads, dim), dq, dk, dv, n.inputs[1])
			give()
			giveBias()
		}
	}
	return s.end(m, y)
}

// headsOf returns some heads of a [batch, token, feature] tensor as [batch, head, token, feature], off the tape.
func (s *Scope) headsOf(t *Tensor, first, heads, dim int) *Tensor {
	l := &t.layout
	view := s.alias(t, op.Layout{
		Type: l.Type, Rank: 4, Shape: op.Dims{l.Shape[0], heads, l.Shape[1], dim}, Strides: op.Dims{l.Strides[0], dim, l.Strides[1], 1},
	})
	view.offset += first * dim * l.Type.Size()
	return view
}

func (s *Scope) withZeroFeature(t *Tensor) *Tensor {
	return s.concat([]*Tensor{t, s.full(op.Dense(t.layout.Type, t.Dim(0), t.Dim(1), t.Dim(2), 1), 0)}, 3)
}

// denseFeatures returns t with a dense last axis.
func (s *Scope) denseFeatures(t *Tensor) *Tensor {
	if last := t.Rank() - 1; t.layout.Shape[last] == 1 || t.layout.Strides[last] == 1 {
		return t
	}
	return s.contiguous(t)
}

// featuresLast returns a layout with no gaps, whose other axes lie in l's order.
func featuresLast(l op.Layout) op.Layout {
	l.Strides[l.Rank-1] = 0
	return l.Packed(l.Type)
}

// wholeGradient returns memory with the layout l, for a kernel that overwrites
// it, and a function that then hands it to the target. If direct is set and it
// can, that is the gradient's own memory.
func (s *Scope) wholeGradient(t target, l op.Layout, direct bool) (grad *Tensor, give func()) {
	if !t.wanted() || !direct || !t.layout.SamePlaces(&l) {
		grad = s.empty(l)
		return grad, func() { s.give(t, grad) }
	}
	buffer, accumulate := s.gradBuffer(t)
	if !accumulate {
		return buffer, func() {}
	}
	grad = s.empty(l)
	return grad, func() { s.addInto(buffer, grad) }
}
