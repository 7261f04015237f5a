package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func init() { defineAll("Attention", attention) }

// The optional inputs of Attention, and its last output.
const (
	maskInput = iota + 3
	pastKeys
	pastValues
	keyCounts // nonpad_kv_seqlen

	scoresOutput = 3
)

// heads returns x as [Batch, Heads, Tokens, Dim]. An input of three axes is split into as many heads as the attribute says.
func (c *call) heads(x *tensor, attribute string) *tensor {
	count := c.integer(attribute)
	switch {
	case x.Rank() == 4:
		return x
	case count < 1 || x.Dim(2)%count != 0:
		c.fail("an input of the shape %v needs a %s that divides its last axis, not %d", x.Shape(), attribute, count)
	}
	return c.Transpose(c.Reshape(x, x.Dim(0), x.Dim(1), count, x.Dim(2)/count), 1, 2)
}

// likeInput undoes heads.
func (c *call) likeInput(y *tensor) *tensor {
	if len(c.input(0).shape) == 4 {
		return y
	}
	return c.Reshape(c.Transpose(y, 1, 2), y.Dim(0), y.Dim(2), y.Dim(1)*y.Dim(3))
}

// An attentionCall has the operands of an Attention node with four axes each, and the cache joined to the keys and values.
type attentionCall struct {
	*call
	q, k, v *tensor
	past    int // how many of the keys come from past_key
	scale   float64

	presents [2]*value // k and v as results
}

func (c *call) newAttentionCall() attentionCall {
	a := attentionCall{call: c, q: c.heads(c.x(0), "q_num_heads"), k: c.heads(c.x(1), "kv_num_heads"), v: c.heads(c.x(2), "kv_num_heads")}
	switch {
	case c.has(pastKeys) != c.has(pastValues):
		c.fail("past_key and past_value must be given together")
	case c.has(pastKeys) && c.has(keyCounts):
		c.fail("nonpad_kv_seqlen cannot be given together with past_key")
	case c.has(keyCounts) && c.input(keyCounts).len() != a.q.Dim(0):
		c.fail("nonpad_kv_seqlen of the shape %v does not fit a batch of %d", c.input(keyCounts).shape, a.q.Dim(0))
	case c.has(pastKeys):
		a.past = c.x(pastKeys).Dim(2)
	}
	a.presents = [2]*value{c.extended(c.optional(pastKeys), a.k, 2), c.extended(c.optional(pastValues), a.v, 2)}
	a.k, a.v = a.presents[0].tensor, a.presents[1].tensor
	a.checkHeads()
	a.scale = c.Float("scale", a.usualScale())
	return a
}

func (a attentionCall) checkHeads() {
	if q, k, v := a.q.Shape(), a.k.Shape(), a.v.Shape(); q[0] != k[0] || q[3] != k[3] || [3]int(k) != [3]int(v) || k[1] == 0 || q[1]%k[1] != 0 {
		a.fail("queries of %v, keys of %v and values of %v do not fit together", q, k, v)
	}
}

func (a attentionCall) usualScale() float64 { return 1 / math.Sqrt(float64(max(a.q.Dim(3), 1))) }

func (a attentionCall) scoresShape() []int { return append(a.q.Shape()[:3], a.k.Dim(2)) }

// statedMask returns attn_mask as what to add to the scores, or nil. Keys beyond its end are hidden.
func (a attentionCall) statedMask() *tensor {
	if !a.has(maskInput) {
		return nil
	}
	mask, t := a.x(maskInput), a.q.Type()
	if mask.Type() == tenon.Bool {
		mask = a.eval(t.String()+"(where(seen, 0, -inf))", mask)
	} else if mask.Type() != summedAs(t) {
		mask = a.as(mask, t)
	}
	// Opset 23 has no short masks, so there a last axis of 1 broadcasts.
	if rank := mask.Rank(); rank > 0 && mask.Dim(-1) < a.k.Dim(2) && (a.opset > 23 || mask.Dim(-1) != 1) {
		after := make([]int, rank)
		after[rank-1] = a.k.Dim(2) - mask.Dim(-1)
		mask = a.padded(mask, make([]int, rank), after, a.Full(mask.Type(), math.Inf(-1)))
	}
	if !spreads(mask.Shape(), a.scoresShape()) {
		a.fail("a mask of the shape %v does not fit scores of %v", a.input(maskInput).shape, a.scoresShape())
	}
	return mask
}

// reach returns how many keys a query sees on one side of its own position.
func (a attentionCall) reach(attribute string) float64 {
	size := a.integer(attribute)
	if size < 0 {
		return math.Inf(1)
	}
	return float64(size)
}

// mask returns what to add to the scores, or nil. It is −∞ where attn_mask, the padding
// of the cache or the window hides a key and, if causal is set, for later keys.
func (a attentionCall) mask(causal bool) *tensor {
	mask, left, right := a.statedMask(), a.reach("left_window_size"), a.reach("right_window_size")
	if causal {
		right = 0
	}
	hideUnless := func(seen *tensor) {
		if mask == nil {
			mask = a.Zeros(a.q.Type())
		}
		mask = a.eval("where(seen, mask, -inf)", seen, mask)
	}
	var offset any = a.past // The first query's position among the keys.
	if a.has(keyCounts) {
		counts := a.along(a.as(a.x(keyCounts), tenon.Int64), 0, 4)
		hideUnless(a.Less(a.positions(a.k.Dim(2)), counts))
		offset = a.AddScalar(counts, -float64(a.q.Dim(2)))
	}
	if !math.IsInf(min(left, right), 1) {
		a.checkRoom(tenon.Bool, a.q.Dim(2), a.k.Dim(2))
		keys, queries := a.positions(a.k.Dim(2)), a.Unsqueeze(a.positions(a.q.Dim(2)), 1)
		hideUnless(a.eval("ahead = key - query - offset; ahead >= -left && ahead <= right", keys, queries, offset, left, right))
	}
	return mask
}

// softmaxType returns the type that softmax_precision asks for. It is 0 if the fused kernel, which widens half types to float32, will do.
func (a attentionCall) softmaxType() tenon.DType {
	if !a.Has("softmax_precision") {
		return 0
	}
	t := a.elementType(a.integer("softmax_precision"))
	if !t.IsFloat() {
		a.fail("softmax_precision must be a float type, not %v", t)
	} else if t == a.q.Type() || t == summedAs(a.q.Type()) {
		return 0
	}
	return t
}

func attention(c *call) []*value {
	a := c.newAttentionCall()
	if c.float("softcap") != 0 || c.wants(scoresOutput) || a.softmaxType() != 0 {
		y, scores := a.inStages()
		return slices.Insert(allComputed(c.likeInput(y), scores), 1, a.presents[:]...)
	}
	// The kernel skips later keys by itself, but only with one offset for the whole batch.
	options, causal := []tenon.Option{tenon.Alpha(a.scale)}, c.flag("is_causal")
	if causal && !c.has(keyCounts) {
		options, causal = append(options, tenon.Causal(a.past)), false
	}
	if mask := a.mask(causal); mask != nil {
		options = append(options, c.maskOption(mask))
	}
	return append(allComputed(c.likeInput(c.Attention(a.q, a.k, c.as(a.v, a.q.Type()), options...))), a.presents[:]...)
}

// maskOption has attention add a float mask to its scores. Only as a bias does it get a gradient, which a learnt position bias needs.
func (c *call) maskOption(mask *tensor) tenon.Option {
	if c.Tracks(mask) {
		return tenon.Bias(mask)
	}
	return tenon.Mask(mask)
}

// inStages stores the scores, in at least float32. Its second result is the stage that qk_matmul_output_mode names, if that is wanted.
func (a attentionCall) inStages() (y, stage *tensor) {
	t, v, mode := a.q.Type(), a.as(a.v, a.q.Type()), a.integer("qk_matmul_output_mode")
	raw := a.rawScores()
	capped := raw
	if limit := a.float("softcap"); limit != 0 {
		capped = a.eval("tanh(x / limit) * limit", raw, limit)
	}
	masked := capped
	if mask := a.mask(a.flag("is_causal")); mask != nil {
		masked = a.eval("where(mask == -inf, -inf, mask + x)", mask, capped)
	}
	var weights *tensor
	if precision := a.softmaxType(); precision != 0 {
		weights = a.as(a.softmaxOrZeros(a.as(masked, precision)), t)
		y = a.productByHead(weights, v)
	} else { // With queries and keys of zeros, the fused kernel's scores are its mask.
		zeros := a.Zeros(t, v.Dim(3))
		q, k := a.Broadcast(zeros, append(a.q.Shape()[:3], v.Dim(3))...), a.Broadcast(zeros, v.Shape()...)
		y = a.Attention(q, k, v, a.maskOption(masked))
	}
	if !a.wants(scoresOutput) {
		return y, nil
	} else if mode == 3 && weights == nil {
		weights = a.softmaxOrZeros(masked)
	}
	return y, a.as([]*tensor{raw, capped, masked, weights}[mode], t)
}

// productByHead multiplies each head of x by the head of keys or values that it shares with its neighbours.
func (a attentionCall) productByHead(x, shared *tensor, options ...tenon.Option) *tensor {
	batch, heads, groups, queries := x.Dim(0), x.Dim(1), shared.Dim(1), x.Dim(2)
	y := a.MatMul(a.Reshape(x, batch, groups, heads/groups*queries, x.Dim(3)), shared, options...)
	return a.Reshape(y, batch, heads, queries, shared.Dim(3))
}

// softmaxOrZeros gives zeros for a row in which every key is hidden.
func (a attentionCall) softmaxOrZeros(scores *tensor) *tensor {
	if scores.Len() == 0 {
		return scores
	}
	return a.eval("where(score == -inf, 0, weight)", scores, a.Softmax(scores, 3))
}
