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

// projections returns the queries, the keys and the values of the new tokens, as [Batch, Tokens, Heads, Dim].
func (g groupedCall) projections() (q, k, v *tensor) {
	heads, keyHeads := g.integer("num_heads"), g.integer("kv_num_heads")
	if g.has(1) {
		q, k, v = g.cutIntoHeads(g.x(0), heads), g.cutIntoHeads(g.x(1), keyHeads), g.cutIntoHeads(g.x(2), keyHeads)
	} else {
		parts := g.Split(g.cutIntoHeads(g.x(0), min(heads, math.MaxInt32)+2*min(keyHeads, math.MaxInt32)), 2, heads, keyHeads, keyHeads)
		q, k, v = parts[0], parts[1], parts[2]
	}
	if k.Dim(0) != g.batch || k.Dim(1) != g.tokens || !slices.Equal(k.Shape(), v.Shape()) {
		g.fail("queries of %v, keys of %v and values of %v do not fit together", q.Shape(), k.Shape(), v.Shape())
	}
	return q, k, v
}

// normEpsilon returns the epsilon of the norm of "q" or "k".
func (g groupedCall) normEpsilon(name string) float64 {
	return g.Float(name+"_norm_epsilon", g.float("qk_norm_epsilon"))
}

// newTokens returns the projections as [Batch, Heads, Tokens, Dim], after any norm and rotation.
func (g groupedCall) newTokens() (q, k, v *tensor) {
	q, k, v = g.projections()
	if g.has(groupedQueryNorm) {
		q, k = g.RMSNorm(q, g.x(groupedQueryNorm), g.normEpsilon("q")), g.RMSNorm(k, g.x(groupedKeyNorm), g.normEpsilon("k"))
	}
	if g.flag("do_rotary") {
		cos, sin := g.Unsqueeze(g.angles(groupedCos), 2), g.Unsqueeze(g.angles(groupedSin), 2)
		pairing := g.optionIf("rotary_interleaved", tenon.Interleaved())
		q, k = g.Rotary(q, cos, sin, pairing), g.Rotary(k, cos, sin, pairing)
	}
	return g.Transpose(q, 1, 2), g.Transpose(k, 1, 2), g.Transpose(v, 1, 2)
}

// inOnePass computes the node with [tenon.Scope.AppendAttention], or returns nil if it needs more than that does.
func (g groupedCall) inOnePass(window int) []*value {
	const widestHead = 256
	past := g.optional(groupedPastKeys)
	if past == nil || past.shape[2] != g.total-g.tokens || past.shape[3] > widestHead || past.dtype == tenon.Float64 || g.input(0).len() == 0 ||
		!g.isEven() || !g.flag("causal") || g.has(groupedBias) || g.hasSinks() || g.wants(scoresOutput) ||
		g.normEpsilon("q") != g.normEpsilon("k") || slices.ContainsFunc(g.in, g.isTracked) {
		return nil
	} else if g.prompt && g.total <= window && g.float("softcap") == 0 {
		return nil // A GPU's fastest kernels for that take any length only without a cache.
	}
	options := []tenon.Option{tenon.Window(window), tenon.SoftCap(math.Abs(g.float("softcap")))}
	if scale := g.float("scale"); scale != 0 {
		options = append(options, tenon.Alpha(scale))
	}
	if g.has(groupedQueryNorm) {
		options = append(options, tenon.HeadsNormed(g.x(groupedQueryNorm), g.x(groupedKeyNorm), g.normEpsilon("q")))
	}
	if g.flag("do_rotary") {
		cos, sin := g.as(g.angles(groupedCos), tenon.Float32), g.as(g.angles(groupedSin), tenon.Float32)
		options = append(options, tenon.Rotated(cos, sin), g.optionIf("rotary_interleaved", tenon.Interleaved()))
	}
	q, k, v := g.projections()
	y, keys, values := g.AppendAttention(q, k, v, g.x(groupedPastKeys), g.x(groupedPastValues), options...)
	return []*value{computed(g.Reshape(y, g.batch, g.tokens, -1)), fresh(keys), fresh(values)}
}

func (g groupedCall) hasSinks() bool { return g.has(groupedSinks) || g.integer("smooth_softmax") == 1 }

// angles returns the new tokens' rows of the table that is input i, as [Batch or 1, Tokens, Pairs].
func (g groupedCall) angles(i int) *tensor {
	table, given := g.x(i), g.optional(groupedPositions)
	switch {
	case given != nil && g.prompt && given.len() > 0: // Only the first one counts.
		first := g.Slice(g.Slice(g.tensor(given), 0, 0, 1), 1, 0, 1)
		return g.Gather(table, g.Add(g.positions(g.tokens), first), 0)
	case given != nil:
		if given.shape[0] != g.batch || given.shape[1] != g.tokens {
			g.fail("position_ids of the shape %v do not fit %d sequences of %d tokens", given.shape, g.batch, g.tokens)
		}
		return g.Gather(table, g.tensor(given), 0)
	case !g.isEven():
		return g.Gather(table, g.tokenPositions(), 0)
	case g.total > table.Dim(0):
		g.failAs(tenon.ErrIndex, "there are %d tokens, but angles for only %d positions", g.total, table.Dim(0))
	}
	return g.Unsqueeze(g.Slice(table, 0, g.total-g.tokens, g.total), 0)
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
	g := c.newGroupedCall()
	window, first, causal := c.integer("local_window_size"), 0, c.flag("causal")
	if window == -1 {
		window = math.MaxInt
	} else if window < 1 || !causal {
		c.fail("local_window_size is %d, but must be −1, or positive with causal", window)
	} else if g.batch > 0 && !c.wants(scoresOutput) {
		first = max(slices.Min(g.starts)+1-window, 0)
	}
	if results := g.inOnePass(window); results != nil {
		return results
	}
	q, k, v := g.newTokens()
	keys, values := g.present(groupedPastKeys, k), g.present(groupedPastValues, v)
	a := c.headedAttention(q, c.Slice(keys.tensor, 2, first, g.total), c.Slice(values.tensor, 2, first, g.total), g.total-g.tokens-first)
	if c.float("softcap") == 0 && !g.hasSinks() && !c.wants(scoresOutput) {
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
	if g.hasSinks() {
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
