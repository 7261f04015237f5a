package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineAll(microsoft+"GroupQueryAttention", groupQueryAttention)
	markOnHost("for seqlens_k, unless the tokens are a whole prompt", microsoft+"GroupQueryAttention")
}

// The inputs of GroupQueryAttention, after the queries, the keys and the values.
const (
	groupedPastKeys = iota + 3
	groupedPastValues
	groupedLastPositions // seqlens_k
	groupedTotal
	groupedCos
	groupedSin
	groupedPositions
	groupedBias
	groupedSinks
	groupedKeyScale
	groupedValueScale
	groupedQueryNorm
	groupedKeyNorm
	groupedCounts
)

// A groupedCall is a GroupQueryAttention node. Each sequence has its tokens at the start of its cache, and padding after them.
type groupedCall struct {
	*call
	batch, tokens int
	total         int   // the length of the longest sequence, with the new tokens
	prompt        bool  // No sequence has earlier tokens, and the new ones may end in padding.
	starts        []int // for each sequence, the position of its first new token
}

func (c *call) newGroupedCall() groupedCall {
	c.refuseFlags("sliding_window_cache", "kv_cache_bit_width")
	c.refuseInputs(groupedKeyScale, groupedValueScale, groupedCounts)
	c.choice("k_quant_type", "NONE")
	c.choice("v_quant_type", "NONE")
	g := groupedCall{call: c, batch: c.input(0).shape[0], tokens: c.input(0).shape[1], total: c.ints(groupedTotal)[0]}
	g.prompt, g.starts = g.total == g.tokens, table(c, g.batch, func(int) int { return 0 })
	last, cached := c.input(groupedLastPositions), 0
	for _, pair := range [][2]int{{1, 2}, {groupedPastKeys, groupedPastValues}, {groupedQueryNorm, groupedKeyNorm}} {
		if inputs := c.schema().Inputs; c.has(pair[0]) != c.has(pair[1]) {
			c.fail("%s and %s must be given together", inputs[pair[0]].Name, inputs[pair[1]].Name)
		}
	}
	if past := c.optional(groupedPastKeys); past != nil {
		if cached = past.shape[2]; past.dtype != c.input(0).dtype {
			c.refuse("a cache of %v for queries of %v", past.dtype, c.input(0).dtype)
		}
	}
	if last.len() != g.batch {
		c.fail("seqlens_k of the shape %v does not fit a batch of %d", last.shape, g.batch)
	} else if g.total < g.tokens || g.total-g.tokens > cached {
		c.fail("total_sequence_length is %d, but there are %d new tokens and a past of %d", g.total, g.tokens, cached)
	}
	if g.prompt {
		return g
	}
	if last.array == nil && !last.constant { // Every layer reads it, so the host keeps it, and waits for the device only once.
		elements := c.read(last)
		last.array = &elements
	}
	for i, position := range c.ints(groupedLastPositions) {
		if g.starts[i] = position + 1 - g.tokens; g.starts[i] < 0 || position >= g.total {
			c.failAs(tenon.ErrIndex, "seqlens_k has %d, which does not fit %d new tokens and a total_sequence_length of %d", position, g.tokens, g.total)
		}
	}
	return g
}

// isEven reports whether all sequences have the total length, apart from a prompt's padding.
func (g groupedCall) isEven() bool {
	return !slices.ContainsFunc(g.starts, func(start int) bool { return start != g.total-g.tokens })
}

// tokenPositions returns the position of each new token, as [Batch, Tokens].
func (g groupedCall) tokenPositions() *tensor {
	return g.Reshape(tabled(g.call, g.batch*g.tokens, func(i int) int { return g.starts[i/g.tokens] + i%g.tokens }), g.batch, g.tokens)
}

// newTokens returns the queries, the keys and the values of the new tokens, in four axes each, after any norm and rotation.
func (g groupedCall) newTokens() (q, k, v *tensor) {
	heads, keyHeads := g.integer("num_heads"), g.integer("kv_num_heads")
	var both *tensor // the queries and the keys, where one pass can rotate them
	if g.has(1) {
		q, k, v = g.splitHeads(g.x(0), heads), g.splitHeads(g.x(1), keyHeads), g.splitHeads(g.x(2), keyHeads)
	} else {
		all := g.splitHeads(g.x(0), min(heads, math.MaxInt32)+2*min(keyHeads, math.MaxInt32))
		both, v = g.Slice(all, 1, 0, heads+keyHeads), g.Slice(all, 1, heads+keyHeads, all.Dim(1))
		q, k = g.Slice(both, 1, 0, heads), g.Slice(both, 1, heads, heads+keyHeads)
	}
	if k.Dim(0) != g.batch || k.Dim(2) != g.tokens || !slices.Equal(k.Shape(), v.Shape()) {
		g.fail("queries of %v, keys of %v and values of %v do not fit together", q.Shape(), k.Shape(), v.Shape())
	}
	if epsilon := g.float("qk_norm_epsilon"); g.has(groupedQueryNorm) {
		q = g.RMSNorm(q, g.x(groupedQueryNorm), g.Float("q_norm_epsilon", epsilon))
		k, both = g.RMSNorm(k, g.x(groupedKeyNorm), g.Float("k_norm_epsilon", epsilon)), nil
	}
	if !g.flag("do_rotary") {
		return q, k, v
	}
	cos, sin, pairing := g.angles(groupedCos), g.angles(groupedSin), g.optionIf("rotary_interleaved", tenon.Interleaved())
	if both == nil {
		return g.Rotary(q, cos, sin, pairing), g.Rotary(k, cos, sin, pairing), v
	}
	both = g.Rotary(both, cos, sin, pairing)
	return g.Slice(both, 1, 0, heads), g.Slice(both, 1, heads, heads+keyHeads), v
}

// angles returns the new tokens' rows of the table that is input i.
func (g groupedCall) angles(i int) *tensor {
	table, given := g.x(i), g.optional(groupedPositions)
	switch {
	case given != nil && g.prompt && given.len() > 0: // Only the first one counts.
		first := g.Slice(g.Slice(g.tensor(given), 0, 0, 1), 1, 0, 1)
		return g.anglesAt(table, g.Add(g.positions(g.tokens), first))
	case given != nil:
		if given.shape[0] != g.batch || given.shape[1] != g.tokens {
			g.fail("position_ids of the shape %v do not fit %d sequences of %d tokens", given.shape, g.batch, g.tokens)
		}
		return g.anglesAt(table, g.tensor(given))
	case !g.isEven():
		return g.anglesAt(table, g.tokenPositions())
	case g.total > table.Dim(0):
		g.failAs(tenon.ErrIndex, "there are %d tokens, but angles for only %d positions", g.total, table.Dim(0))
	}
	return g.Slice(table, 0, g.total-g.tokens, g.total)
}

// present returns the cache that is input i, with the new tokens' rows. It is as long as the past or the total, and zeros fill the rest.
func (g groupedCall) present(i int, rows *tensor) *value {
	past := g.tensor(g.optional(i))
	if past == nil {
		return computed(rows)
	} else if past.Dim(0) != g.batch || past.Dim(1) != rows.Dim(1) || past.Dim(3) != rows.Dim(3) || past.Dim(2) != g.input(groupedPastKeys).shape[2] {
		g.fail("a past of the shape %v does not fit new keys and values of %v", past.Shape(), rows.Shape())
	} else if g.isEven() && past.Dim(2) == g.total-g.tokens {
		return g.extended(g.input(i), rows, 2)
	}
	length := max(g.total, past.Dim(2))
	zeros := g.Broadcast(g.Zeros(rows.Type()), g.batch, rows.Dim(1), length, rows.Dim(3))
	joined := func(from, to, start int) *tensor {
		parts := []*tensor{g.Slice(past, 2, 0, start), rows, g.Slice(zeros, 2, start+g.tokens, length)}
		return g.Concat(table(g.call, len(parts), func(i int) *tensor { return g.Slice(parts[i], 0, from, to) }), 2)
	}
	if g.isEven() {
		return fresh(joined(0, g.batch, g.total-g.tokens))
	}
	return fresh(g.Concat(table(g.call, g.batch, func(i int) *tensor { return joined(i, i+1, g.starts[i]) }), 0))
}

// hidden returns what to add to the scores of the keys from first on: the bias, and −∞ for each key that a query does not see.
// It is nil if that is all zeros. If skipsLater is set, attention itself hides the keys that follow a query.
func (g groupedCall) hidden(first, window int, skipsLater bool) (offsets *tensor) {
	if bias := g.optional(groupedBias); bias != nil {
		if bias.shape[3] < g.total || !spreads(bias.shape[:3], []int{g.batch, g.integer("num_heads"), g.tokens}) {
			g.fail("attention_bias of the shape %v does not fit %d new tokens of %d", bias.shape, g.tokens, g.total)
		}
		offsets = g.Slice(g.tensor(bias), 3, first, g.total)
	}
	causal := g.flag("causal")
	if skipsLater && g.total-first <= window || !causal && !g.prompt && g.isEven() {
		return offsets
	} else if offsets == nil {
		offsets = g.Zeros(g.input(0).dtype)
	}
	g.checkRoom(offsets.Type(), g.batch, g.tokens, g.total-first)
	last := g.along(g.x(groupedLastPositions), 0, 4) // the last key that each query sees
	if causal {
		last = g.Reshape(g.tokenPositions(), g.batch, 1, g.tokens, 1)
	}
	keys := tabled(g.call, g.total-first, func(i int) int { return first + i })
	return g.eval(offsets.Type().String()+"(where(key <= last && key > last - window, offset, -inf))", keys, last, float64(window), offsets)
}

func groupQueryAttention(c *call) []*value {
	const scoresOutput = 3
	g := c.newGroupedCall()
	q, k, v := g.newTokens()
	keys, values := g.present(groupedPastKeys, k), g.present(groupedPastValues, v)

	window, first, causal := c.integer("local_window_size"), 0, c.flag("causal")
	if window == -1 {
		window = math.MaxInt
	} else if window < 1 || !causal {
		c.fail("local_window_size is %d, but must be −1, or positive with causal", window)
	} else if g.batch > 0 && !c.wants(scoresOutput) {
		first = max(slices.Min(g.starts)+1-window, 0)
	}
	a := c.headedAttention(q, c.Slice(keys.tensor, 2, first, g.total), c.Slice(values.tensor, 2, first, g.total), g.total-g.tokens-first)
	hasSinks := c.has(groupedSinks) || c.integer("smooth_softmax") == 1
	if c.float("softcap") == 0 && !hasSinks && !c.wants(scoresOutput) {
		skipsLater := causal && g.isEven()
		return []*value{computed(a.fused(g.hidden(first, window, skipsLater), skipsLater)), keys, values}
	}

	scores := a.rawScores()
	if limit := c.float("softcap"); limit != 0 {
		scores = c.eval("tanh(x / limit) * limit", scores, limit)
	}
	if offsets := g.hidden(first, window, false); offsets != nil {
		scores = c.eval("where(mask == -inf, -inf, mask + x)", offsets, scores)
	}
	weights := scores
	if hasSinks {
		weights = c.Concat([]*tensor{scores, g.sinks(scores)}, 3)
	}
	weights = c.as(c.Slice(a.softmaxOrZeros(weights), 3, 0, scores.Dim(3)), q.Type())
	if stage := c.integer("qk_output"); c.wants(scoresOutput) && stage != 2 {
		c.refuse("output_qk with a qk_output of %d", stage)
	}
	return []*value{computed(c.joinHeads(a.productByHead(weights, a.v))), keys, values, computed(weights)}
}

// sinks returns one more column for the scores. It takes its share of the softmax, but has no value.
func (g groupedCall) sinks(scores *tensor) *tensor {
	sinks := g.Zeros(scores.Type(), 1)
	if g.has(groupedSinks) {
		if sinks = g.as(g.x(groupedSinks), scores.Type()); sinks.Len() != scores.Dim(1) {
			g.fail("head_sink of the shape %v does not fit %d heads", sinks.Shape(), scores.Dim(1))
		}
	}
	return g.Broadcast(g.along(sinks, 1, 4), append(scores.Shape()[:3], 1)...)
}
