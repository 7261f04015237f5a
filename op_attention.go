package tenon

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

const attentionOptions = optCausal | optMask | optAlpha | optAlgorithm | optPlainSoftmax

// PlainSoftmax makes attention give just what a product, an addition, [Scope.Softmax]
// and another product would. Nothing is hidden: a query whose scores are all −Inf
// gives NaN, and so does a NaN in any key or value. It cannot be combined with
// [Causal] or a [Bool] mask, and has no gradient.
func PlainSoftmax() Option { return option{name: optPlainSoftmax} }

// Attention returns softmax(q·kᵀ / √Dim) · v for each head, without ever
// storing the scores:
//
//	q       [Batch, Heads,   Queries, Dim]
//	k       [Batch, KVHeads, Keys,    Dim]
//	v       [Batch, KVHeads, Keys,    ValueDim]
//	result  [Batch, Heads,   Queries, ValueDim]
//
// Heads is a multiple of KVHeads, and neighbouring heads share their keys and
// values. Views with a dense last axis are used as they are, and the result's
// axes lie in memory as q's do. A query that sees no key gives zeros. A key and
// its value have no effect on a query from which they are hidden, even if they
// hold NaN, as the unused part of a cache may.
//
// It takes [Causal], [Mask], [PlainSoftmax], [Algorithm], and [Alpha] in place of 1 / √Dim.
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
	a := s.newAttention(o, q, k, v, s.tracks(q, k, v))
	l := q.layout
	l.Shape[3] = v.Dim(3)
	y := s.empty(featuresLast(l))
	a.forward(s, y)
	if n := s.track(y, q, k, v); n != nil {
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
			a.backward(s, dy, dq, dk, dv)
			giveQ()
			giveK()
			giveV()
		}
	}
	return s.end(m, y)
}

// SelfAttention is [Scope.Attention] on the result of one projection, which it
// neither splits nor copies, in either pass. Each token of qkv, [Batch, Tokens,
// 3·heads·Dim], holds the queries of all heads, then the keys, then the values.
// The result is [Batch, Tokens, heads·Dim].
//
// With [Groups], there are only that many heads of keys and of values.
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
	a := s.newAttention(o, q, k, v, s.tracks(qkv))
	y := s.empty(op.Dense(qkv.layout.Type, qkv.Dim(0), qkv.Dim(1), heads*dim))
	a.forward(s, s.headsOf(y, 0, heads, dim))
	if n := s.track(y, qkv); n != nil {
		a.save(n)
		l := featuresLast(qkv.layout)
		n.backward = func(s *Scope, dy *Tensor) {
			grad, give := s.wholeGradient(n.inputs[0], l, true)
			if dq, dk, dv := split(s, grad); !a.idle() {
				a.backward(s, s.headsOf(s.denseFeatures(dy), 0, heads, dim), dq, dk, dv)
			}
			give()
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

// An attention is a checked call, whose tensors have four axes and dense features.
type attention struct {
	op.Attention
	q, k, v, mask, out, lse *Tensor
	scale                   float64
	algorithm               string
}

func (s *Scope) newAttention(o *settings, q, k, v *Tensor, tracked bool) *attention {
	a := &attention{q: q, k: k, v: v, mask: o.mask, scale: o.alpha, algorithm: o.algorithm, Attention: op.Attention{
		Type: q.layout.Type, Batch: q.Dim(0), Heads: q.Dim(1), KVHeads: k.Dim(1), Queries: q.Dim(2), Keys: k.Dim(2), Dim: q.Dim(3), ValueDim: v.Dim(3),
		Q: headStrides(q), K: headStrides(k), V: headStrides(v), SaveLSE: tracked, Plain: o.has(optPlainSoftmax),
	}}
	if a.Plain && (o.has(optCausal) || a.mask != nil && a.mask.layout.Type == op.Bool) {
		s.fail(ErrArgument, "PlainSoftmax hides no key, so it takes neither Causal nor a bool mask")
	}
	if a.Plain && tracked {
		s.fail(ErrGradient, "PlainSoftmax has no gradient; leave it out, or use Infer")
	}
	if !o.has(optAlpha) {
		a.scale = 1 / math.Sqrt(float64(a.Dim))
	}
	if o.has(optCausal) && o.offset < a.Keys-1 {
		a.Causal, a.Offset = true, max(o.offset, -a.Queries)
	}
	if a.mask != nil {
		shape := []int{a.Batch, a.Heads, a.Queries, a.Keys}
		l, ok := a.mask.layout.Broadcast(shape)
		if !ok {
			s.fail(ErrShape, "the mask's shape %v does not broadcast to the scores' %v", a.mask.Shape(), shape)
		}
		if s.tracks(a.mask) {
			s.fail(ErrGradient, "no gradient flows into the mask; Detach it, or use Infer")
		}
		a.MaskType, a.MaskStrides = l.Type, [4]int(l.Strides[:4])
	}
	s.validate(a.Attention)
	if tracked {
		a.lse = s.empty(op.Dense(a.Type.Wide(), a.Batch, a.Heads, a.Queries))
	}
	return a
}

// headStrides gives an axis of length 1 a dense tensor's stride, so that equal problems share a plan.
func headStrides(t *Tensor) op.HeadStrides {
	l := op.Dense(t.layout.Type, t.layout.Dims()...)
	for axis, size := range l.Dims() {
		if size > 1 {
			l.Strides[axis] = t.layout.Strides[axis]
		}
	}
	return op.HeadStrides{Batch: l.Strides[0], Head: l.Strides[1], Token: l.Strides[2]}
}

// idle reports whether the result, if it has any elements, is zeros whatever the operands are.
func (a *attention) idle() bool { return a.out.Len() == 0 || a.Keys == 0 }

func (a *attention) forward(s *Scope, out *Tensor) {
	if a.out, a.Out = out, headStrides(out); a.idle() {
		s.fill(out, 0)
		return
	}
	a.run(s, a.Attention, &arguments{algorithm: a.algorithm})
}

func (a *attention) save(n *node) {
	a.q, a.k, a.v, a.out, a.lse = n.save(a.q), n.save(a.k), n.save(a.v), n.save(a.out), n.save(a.lse)
	a.mask = n.saveIf(a.mask != nil, a.mask)
}

func (a *attention) backward(s *Scope, dy, dq, dk, dv *Tensor) {
	d, dy := a.Attention, s.denseFeatures(dy)
	d.Backward, d.SaveLSE, d.Unordered = true, false, s.policy.Nondeterministic
	d.OutGrad, d.QGrad, d.KGrad, d.VGrad = headStrides(dy), headStrides(dq), headStrides(dk), headStrides(dv)
	var args arguments
	args.set(op.AttentionOutGrad, dy, false)
	args.set(op.AttentionQGrad, dq, true)
	args.set(op.AttentionKGrad, dk, true)
	args.set(op.AttentionVGrad, dv, true)
	a.run(s, d, &args)
}

func (a *attention) run(s *Scope, d op.Attention, args *arguments) {
	args.set(op.AttentionQ, a.q, false)
	args.set(op.AttentionK, a.k, false)
	args.set(op.AttentionV, a.v, false)
	args.set(op.AttentionMask, a.mask, false)
	args.set(op.AttentionOut, a.out, !d.Backward)
	args.set(op.AttentionLSE, a.lse, !d.Backward)
	args.count = op.AttentionVGrad + 1
	d.Misaligned = s.misaligned(args)
	launch(s, &d, op.FamilyAttention, args, a.scale)
}
