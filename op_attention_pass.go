package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// An attention is a checked call, whose tensors have four axes and dense features.
type attention struct {
	op.Attention
	q, k, v, mask, bias, out *Tensor
	lse, correction          *Tensor // for the backward pass
	state                    *Tensor // a copy of dropout's, as the call found it
	scalars                  []float64
	algorithm                string
}

var watchProgram = expr.Manner{Watched: true}.Compile(1, in0)

func (s *Scope) newAttention(o *settings, q, k, v *Tensor, tracked bool) *attention {
	guarded, onHost := o.has(optGuardedSoftmax), s.run.device.info.Host
	if o.has(optScaleQueries) && !guarded && !o.has(optPlainSoftmax) {
		s.fail(ErrArgument, "ScaleQueries needs PlainSoftmax or GuardedSoftmax; use Alpha")
	} else if o.has(optScaleQueries) && !onHost {
		q = s.denseFeatures(s.elementwise(scaleProgram, []float64{o.queryScale}, q.layout.Type, q))
	}
	if o.has(optCheckOverflow) && !guarded {
		s.fail(ErrArgument, "CheckOverflow needs GuardedSoftmax")
	}
	watched := o.has(optCheckOverflow) && q.layout.Type == op.Float16
	if watched && onHost {
		s.elementwise(watchProgram, nil, op.Float32, q)
		s.elementwise(watchProgram, nil, op.Float32, k)
	}
	a := &attention{q: q, k: k, v: v, mask: o.mask, bias: o.bias, scalars: []float64{o.alpha}, algorithm: o.algorithm, Attention: op.Attention{
		Type: q.layout.Type, Batch: q.Dim(0), Heads: q.Dim(1), KVHeads: k.Dim(1), Queries: q.Dim(2), Keys: k.Dim(2), Dim: q.Dim(3), ValueDim: v.Dim(3),
		Q: headStrides(q), K: headStrides(k), V: headStrides(v), SaveLSE: tracked, Plain: guarded || o.has(optPlainSoftmax),
		Guarded: guarded, Watched: watched && !onHost, ScalesQueries: o.has(optScaleQueries) && onHost,
	}}
	if a.ScalesQueries {
		a.scalars = append(a.scalars, o.queryScale)
	}
	if a.Plain && (o.has(optCausal) || a.mask != nil && a.mask.layout.Type == op.Bool) {
		s.fail(ErrArgument, "PlainSoftmax hides no key, so it takes neither Causal nor a bool mask")
	}
	if a.Plain && tracked {
		s.fail(ErrGradient, "PlainSoftmax has no gradient; leave it out, or use Infer")
	}
	if !o.has(optAlpha) {
		a.scalars[0] = 1 / math.Sqrt(float64(a.Dim))
	}
	if o.has(optCausal) && o.offset < a.Keys-1 {
		a.Causal, a.Offset = true, max(o.offset, -a.Queries)
	}
	if a.mask != nil {
		a.MaskType, a.MaskStrides = a.overScores(s, a.mask, "mask")
		if s.tracks(a.mask) {
			s.fail(ErrGradient, "no gradient flows into the mask; pass it as a Bias, Detach it, or use Infer")
		}
	}
	if a.bias != nil {
		a.BiasType, a.BiasStrides = a.overScores(s, a.bias, "bias")
	}
	a.Dropout, a.SaveCorrection = o.dropout != 0, tracked && (a.MaskType.IsFloat() || a.bias != nil)
	s.validate(a.Attention)
	if a.Dropout || o.randomState != nil {
		a.startDropout(s, o.dropout, o.randomState)
	}
	perQuery := op.Dense(a.Type.Wide(), a.Batch, a.Heads, a.Queries, 1)
	if a.SaveLSE {
		a.lse = s.empty(perQuery)
	}
	if a.SaveCorrection {
		a.correction = s.empty(perQuery)
	}
	return a
}

// overScores returns the type of the mask or the bias, and its strides once it is broadcast to the scores.
func (a *attention) overScores(s *Scope, t *Tensor, role string) (op.DType, [4]int) {
	shape := []int{a.Batch, a.Heads, a.Queries, a.Keys}
	l, ok := t.layout.Broadcast(shape)
	if !ok {
		s.fail(ErrShape, "the %s's shape %v does not broadcast to the scores' %v", role, t.Shape(), shape)
	}
	return l.Type, [4]int(l.Strides[:4])
}

// startDropout copies the state for both passes to draw from, and moves the caller's on past all their numbers.
func (a *attention) startDropout(s *Scope, p float64, state *Tensor) {
	if !(p >= 0 && p <= 1) {
		s.fail(ErrArgument, "Dropout's probability must be from 0 to 1, not %v", p)
	}
	s.admit(state)
	s.needRandomState(state)
	if a.Dropout {
		factor := 0.0
		if p < 1 {
			factor = 1 / (1 - p)
		}
		a.state, a.scalars = s.copyOf(state, state.layout), append(a.scalars, float64(float32(p)), factor)
	}
	counter := s.alias(state, op.Dense(op.Uint64))
	counter.offset += op.Uint64.Size()
	s.runMap(shiftProgram, []float64{float64(op.CeilDiv(a.Batch*a.Heads*a.Queries*a.Keys, 4))}, counter, counter)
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
	args := arguments{algorithm: a.algorithm}
	args.set(op.AttentionCorrection, a.correction, true)
	a.run(s, a.Attention, &args)
}

func (a *attention) save(n *node) {
	a.q, a.k, a.v, a.out, a.lse = n.save(a.q), n.save(a.k), n.save(a.v), n.save(a.out), n.save(a.lse)
	for _, t := range []**Tensor{&a.mask, &a.bias, &a.state, &a.correction} {
		*t = n.saveIf(*t != nil, *t)
	}
}

// backward overwrites dq, dk and dv. It returns a function that gives the bias its gradient, to be called once those are given.
func (a *attention) backward(s *Scope, dy, dq, dk, dv *Tensor, toBias target) (giveBias func()) {
	if a.correction != nil {
		corrected := s.empty(featuresLast(a.out.layout))
		s.runMap(primitives[expr.OpMul], nil, dy, a.correction, corrected)
		dy = corrected
	}
	d, dy := a.Attention, s.denseFeatures(dy)
	d.Backward, d.SaveLSE, d.SaveCorrection, d.Unordered = true, false, false, s.policy.Nondeterministic
	d.OutGrad, d.QGrad, d.KGrad, d.VGrad = headStrides(dy), headStrides(dq), headStrides(dk), headStrides(dv)
	var args arguments
	args.set(op.AttentionOutGrad, dy, false)
	args.set(op.AttentionQGrad, dq, true)
	args.set(op.AttentionKGrad, dk, true)
	args.set(op.AttentionVGrad, dv, true)
	// A bias that is the same for all keys changes no softmax, so its gradient is 0.
	giveBias = func() { s.giveZeros(toBias) }
	if toBias.wanted() && a.bias.Rank() > 0 && a.bias.Dim(-1) > 1 {
		d.BiasGrad = a.biasGradShape()
		grad := s.empty(op.Dense(a.Type.Wide(), append(d.BiasGrad[:], a.Keys)...))
		args.set(op.AttentionBiasGrad, grad, true)
		giveBias = func() { s.give(toBias, grad) }
	}
	a.run(s, d, &args)
	return giveBias
}

// biasGradShape is the leading axes of the gradient that the kernels write for the bias. If the queries
// share the bias, each head gets its own row, to be summed afterwards, so that the heads can run in parallel.
func (a *attention) biasGradShape() [3]int {
	shape := slices.Concat([]int{1, 1, 1}, a.bias.layout.Dims())[a.bias.Rank()-1:]
	if shape[2] == 1 {
		return [3]int{a.Batch, a.Heads, 1}
	}
	return [3]int(shape)
}

func (a *attention) run(s *Scope, d op.Attention, args *arguments) {
	args.set(op.AttentionQ, a.q, false)
	args.set(op.AttentionK, a.k, false)
	args.set(op.AttentionV, a.v, false)
	args.set(op.AttentionMask, a.mask, false)
	args.set(op.AttentionOut, a.out, !d.Backward)
	args.set(op.AttentionLSE, a.lse, !d.Backward)
	args.set(op.AttentionBias, a.bias, false)
	args.set(op.AttentionState, a.state, false)
	args.count = op.AttentionOperands
	d.Misaligned = s.misaligned(args)
	launch(s, &d, op.FamilyAttention, args, a.scalars...)
}
