package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineAll(microsoft+"Attention", func(c *call) []*value {
		c.refuseInputs(6)
		return c.projectedAttention(c.plusBias(c.matMul(c.input(0), c.input(1)), c.optional(2)), c.optional(3), c.optional(4), c.optional(5))
	})
	defineAll(microsoft+"QAttention", func(c *call) []*value {
		x, weights := c.dequantize(c.input(0), c.input(3), c.optional(6), 0), c.dequantize(c.input(1), c.input(4), c.optional(7), -1)
		return c.projectedAttention(c.plusBias(c.matMul(x, weights), c.input(2)), c.optional(5), c.optional(8), nil)
	})
	defineAll(microsoft+"MultiHeadAttention", multiHeadAttention)
	define(microsoft+"RotaryEmbedding", rotaryByPosition)
}

// cutIntoHeads turns [Batch, Tokens, count·Dim] into [Batch, Tokens, count, Dim].
func (c *call) cutIntoHeads(x *tensor, count int) *tensor {
	if x.Rank() != 3 || count < 1 || x.Dim(2)%count != 0 {
		c.fail("the shape %v cannot be cut into %d heads", x.Shape(), count)
	}
	return c.Reshape(x, x.Dim(0), x.Dim(1), count, x.Dim(2)/count)
}

// splitHeads is cutIntoHeads with the heads before the tokens.
func (c *call) splitHeads(x *tensor, count int) *tensor {
	return c.Transpose(c.cutIntoHeads(x, count), 1, 2)
}

// joinHeads undoes splitHeads.
func (c *call) joinHeads(y *tensor) *tensor {
	return c.Reshape(c.Transpose(y, 1, 2), y.Dim(0), y.Dim(2), y.Dim(1)*y.Dim(3))
}

// headedAttention checks queries, keys and values of four axes each. The first past keys come from earlier tokens.
func (c *call) headedAttention(q, k, v *tensor, past int) attentionCall {
	a := attentionCall{call: c, q: q, k: k, v: v, past: past, scale: c.float("scale")}
	if a.checkHeads(); a.scale == 0 {
		a.scale = a.usualScale()
	}
	return a
}

// paddingMask returns what to add to the scores for a mask of integers. Padding gets mask_filter_value, which is finite.
func (a attentionCall) paddingMask(mask *value) *tensor {
	batch, keys, m := a.q.Dim(0), a.k.Dim(2), a.tensor(mask)
	filler := a.Float("mask_filter_value", -10000)
	spell := func(seen string) string { return summedAs(a.q.Type()).String() + "(where(" + seen + ", 0, filler))" }
	switch rank := m.Rank(); {
	case rank == 1 && m.Len() == batch: // It has the lengths.
		return a.eval(spell("key < end"), a.positions(keys), a.along(m, 0, 4), filler)
	case rank == 1 && m.Len() == 2*batch: // It has the ends, and then the starts.
		start, end := a.along(a.Slice(m, 0, batch, 2*batch), 0, 4), a.along(a.Slice(m, 0, 0, batch), 0, 4)
		return a.eval(spell("key >= start && key < end"), a.positions(keys), start, end, filler)
	case rank == 1 && m.Len() == 3*batch+2 || rank == 4:
		a.refuse("a mask of the shape %v", mask.shape)
	case rank == 2:
		m = a.Reshape(m, m.Dim(0), 1, 1, m.Dim(1))
	case rank == 3:
		m = a.Unsqueeze(m, 1)
	}
	if m.Rank() != 4 || !spreads(m.Shape(), a.scoresShape()) {
		a.fail("a mask of the shape %v does not fit scores of %v", mask.shape, a.scoresShape())
	}
	return a.eval(spell("mask > 0"), m, filler)
}

// scoreOffsets returns the sum of a mask of integers and an attention bias. Each may be nil, and so is the sum of neither.
func (a attentionCall) scoreOffsets(mask, bias *value) *tensor {
	if bias != nil && !spreads(bias.shape, a.scoresShape()) {
		a.fail("attention_bias of the shape %v does not fit scores of %v", bias.shape, a.scoresShape())
	}
	switch {
	case mask == nil:
		return a.tensor(bias)
	case bias == nil:
		return a.paddingMask(mask)
	}
	return a.eval("mask + bias", a.paddingMask(mask), a.tensor(bias))
}

// fused runs attention as one operator, and joins the heads of its result. offsets may be nil.
func (a attentionCall) fused(offsets *tensor, causal bool) *tensor {
	options := []tenon.Option{tenon.Alpha(a.scale)}
	if causal && a.past+1 < a.k.Dim(2) {
		options = append(options, tenon.Causal(a.past))
	}
	if offsets != nil {
		options = append(options, a.maskOption(offsets))
	}
	return a.joinHeads(a.Attention(a.q, a.k, a.v, options...))
}

// rawScores returns the scaled products of the queries and the keys, in at least float32.
func (a attentionCall) rawScores() *tensor {
	return a.productByHead(a.widened(a.q), a.Transpose(a.widened(a.k), 2, 3), tenon.Alpha(a.scale))
}

// projectedAttention is self-attention on one product that has the queries, the keys and the values. The other values may be nil.
func (c *call) projectedAttention(projected, mask, past, bias *value) []*value {
	c.refuseFlags("do_rotary", "rotary_embedding_dim", "past_present_share_buffer")
	qkv, heads, sizes := c.tensor(projected), c.integer("num_heads"), c.Ints("qkv_hidden_sizes")
	if len(sizes) == 0 {
		sizes = slices.Repeat([]int{qkv.Dim(2) / 3}, 3)
	}
	if len(sizes) != 3 || slices.Max(sizes) > qkv.Dim(2) || sizes[0]+sizes[1]+sizes[2] != qkv.Dim(2) {
		c.fail("the weights' %d columns do not divide into queries, keys and values of %v", qkv.Dim(2), sizes)
	}
	parts := c.Split(qkv, 2, sizes...)
	q, k, v := c.splitHeads(parts[0], heads), c.splitHeads(parts[1], heads), c.splitHeads(parts[2], heads)
	var present *value
	if past != nil || c.wants(1) { // The two are [2, Batch, Heads, Tokens, Dim].
		if sizes[1] != sizes[2] {
			c.fail("a past or a present needs keys and values of one size, not %v", sizes[1:])
		}
		both := c.Reshape(c.Slice(qkv, 2, sizes[0], qkv.Dim(2)), k.Dim(0), k.Dim(2), 2, heads, k.Dim(3))
		present = c.extended(past, c.Permute(both, 2, 0, 3, 1, 4), 3)
		k, v = c.Squeeze(c.Slice(present.tensor, 0, 0, 1), 0), c.Squeeze(c.Slice(present.tensor, 0, 1, 2), 0)
	}
	a := c.headedAttention(q, k, v, k.Dim(2)-q.Dim(2))
	return []*value{computed(a.fused(a.scoreOffsets(mask, bias), c.flag("unidirectional"))), present}
}

// multiHeadOperands returns the queries, the keys and the values of a MultiHeadAttention with their biases, in four axes each.
func (c *call) multiHeadOperands() (q, k, v *tensor) {
	heads, operands := c.integer("num_heads"), []*value{c.input(0), c.optional(1), c.optional(2)}
	// Three operands, or the last two, may be packed as [Batch, Tokens, Heads, 3 or 2, Dim].
	if at := slices.IndexFunc(operands, func(x *value) bool { return x != nil && len(x.shape) == 5 }); at >= 0 {
		packed := c.tensor(operands[at])
		if packed.Dim(2) != heads || packed.Dim(3) != 3-at || c.has(at+1) {
			c.fail("input %d, of the shape %v, is not packed for %d heads", at+1, packed.Shape(), heads)
		}
		for i := at; i < 3; i++ {
			operands[i] = computed(c.Reshape(c.Slice(packed, 3, i-at, i-at+1), packed.Dim(0), packed.Dim(1), heads*packed.Dim(4)))
		}
	}
	if slices.Contains(operands, nil) || len(operands[0].shape) != 3 || len(operands[1].shape) != len(operands[2].shape) {
		c.fail("it needs a query of three axes, and a key and a value of one rank, unless they are packed")
	}
	headed, start := make([]*tensor, 3), 0
	for i, x := range operands {
		if len(x.shape) == 4 { // These were projected by an earlier run, with their bias.
			headed[i], start = c.tensor(x), start+x.shape[1]*x.shape[3]
			continue
		}
		if end := start + x.shape[2]; c.has(3) && end <= c.input(3).len() {
			x = c.add(x, computed(c.Slice(c.x(3), 0, start, end)))
		}
		headed[i], start = c.splitHeads(c.tensor(x), heads), start+x.shape[2]
	}
	if c.has(3) && c.input(3).len() != start {
		c.fail("a bias of the shape %v does not fit %d features", c.input(3).shape, start)
	}
	return headed[0], headed[1], headed[2]
}

func multiHeadAttention(c *call) []*value {
	const paddingMask, bias, pastKey, pastValue = 4, 5, 6, 7
	c.refuseInputs(8, 9)
	q, k, v := c.multiHeadOperands()
	if c.has(pastKey) != c.has(pastValue) {
		c.fail("past_key and past_value must be given together")
	}
	keys, values := c.extended(c.optional(pastKey), k, 2), c.extended(c.optional(pastValue), v, 2)
	a := c.headedAttention(q, keys.tensor, values.tensor, keys.shape[2]-k.Dim(2))
	offsets, causal := a.scoreOffsets(c.optional(paddingMask), c.optional(bias)), c.flag("unidirectional") && q.Dim(2) > 1
	var scores *tensor
	if c.wants(scoresOutput) {
		if causal {
			c.refuse("the output qk with unidirectional")
		} else if scores = a.rawScores(); offsets != nil {
			scores = c.eval("score + offset", scores, offsets)
		}
		scores = c.as(scores, q.Type())
	}
	return slices.Insert(allComputed(a.fused(offsets, causal), scores), 1, keys, values)
}

func rotaryByPosition(c *call) *tensor {
	c.refuseFlags("is_packed_batching")
	if scale := c.Float("scale", 1); scale != 1 {
		c.refuse("the scale %v", scale)
	}
	x, positions, cos, sin := c.x(0), c.x(1), c.x(2), c.x(3)
	pairs, heads := cos.Dim(1), c.integer("num_heads")
	if width := c.integer("rotary_embedding_dim"); width > 0 {
		if pairs = width / 2; width%2 != 0 || heads == 0 && x.Rank() == 3 {
			c.fail("rotary_embedding_dim must be even, and needs num_heads")
		}
	}
	if x.Rank() == 3 {
		if heads == 0 {
			heads = x.Dim(2) / max(2*pairs, 1)
		}
		x = c.splitHeads(x, heads)
	}
	if positions.Rank() < 2 && positions.Len() == 1 { // It is the first token's position.
		positions = c.Unsqueeze(c.Add(c.positions(x.Dim(2)), positions), 0)
	}
	if positions.Rank() != 2 || positions.Dim(1) != x.Dim(2) || !spreads(positions.Shape()[:1], x.Shape()[:1]) {
		c.fail("position_ids of the shape %v do not fit an input of %v", c.input(1).shape, c.input(0).shape)
	} else if !slices.Equal(cos.Shape(), sin.Shape()) || pairs > cos.Dim(1) || 2*pairs > x.Dim(3) {
		c.fail("cosines of the shape %v and sines of %v do not fit heads of %d features", cos.Shape(), sin.Shape(), x.Dim(3))
	}
	angles := func(table *tensor) *tensor {
		return c.Unsqueeze(c.Slice(c.Gather(table, positions, 0), 2, 0, pairs), 1)
	}
	return c.likeInput(c.Rotary(x, angles(cos), angles(sin), c.optionIf("interleaved", tenon.Interleaved())))
}
