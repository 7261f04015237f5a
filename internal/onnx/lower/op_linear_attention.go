package lower

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon"
)

func init() { defineAll("LinearAttention", linearAttention) }

// linearSizes are the sizes of a LinearAttention node.
type linearSizes struct {
	batch, tokens        int
	keyHeads, stateHeads int
	readers              int // the queries that read each state
	keyWidth, valueWidth int
}

// linearSizes checks the inputs' shapes against each other and against the attributes.
func (c *call) linearSizes() linearSizes {
	q, v, queryHeads := c.input(0).shape, c.input(2).shape, c.integer("q_num_heads")
	n := linearSizes{batch: q[0], tokens: q[1], keyHeads: c.integer("kv_num_heads"), keyWidth: q[2] / queryHeads}
	n.stateHeads, n.readers = cmp.Or(c.integer("v_num_heads"), n.keyHeads), queryHeads/n.keyHeads
	if queryHeads%n.keyHeads != 0 || n.stateHeads%n.keyHeads != 0 || c.flag("v_num_heads") && n.readers != 1 {
		c.fail("%d query heads, %d key heads and %d value heads do not fit together", queryHeads, n.keyHeads, n.stateHeads)
	}
	if n.valueWidth = v[2] / n.stateHeads; n.keyWidth == 0 || n.valueWidth == 0 {
		c.fail("queries of the shape %v and values of %v are too narrow for their heads", q, v)
	}
	needWidth := func(input int, name string, widths ...int) {
		if x := c.optional(input); x != nil && (x.shape[0] != n.batch || x.shape[1] != n.tokens || !slices.Contains(widths, x.shape[2])) {
			c.fail("its input %s has the shape %v, but must have %d sequences, %d tokens and a width among %v", name, x.shape, n.batch, n.tokens, widths)
		}
	}
	needWidth(0, "query", queryHeads*n.keyWidth)
	needWidth(1, "key", n.keyHeads*n.keyWidth)
	needWidth(2, "value", n.stateHeads*n.valueWidth)
	needWidth(4, "decay", n.stateHeads, sizeTimes(n.stateHeads, n.keyWidth))
	needWidth(5, "beta", n.stateHeads, 1)
	if c.has(3) && !slices.Equal(c.input(3).shape, n.stateShape()) {
		c.fail("past_state has the shape %v, but must have %v", c.input(3).shape, n.stateShape())
	}
	return n
}

func (n linearSizes) stateShape() []int {
	return []int{n.batch, n.stateHeads, n.keyWidth, n.valueWidth}
}

// linearAttention runs the recurrence one token at a time. A form that works on chunks of
// tokens would take fewer launches, but would let a NaN reach the tokens before it.
func linearAttention(c *call) []*value {
	rule := c.choice("update_rule", "gated_delta", "linear", "gated", "delta")
	if c.has(4) != strings.Contains(rule, "gated") || c.has(5) != strings.Contains(rule, "delta") {
		c.fail("decay is needed by the gated rules alone, and beta by the delta rules alone, but the update_rule is %q", rule)
	}
	n, t := c.linearSizes(), c.input(0).dtype
	shape, stateType := []int{n.batch, n.tokens, sizeProduct([]int{n.stateHeads, n.readers, n.valueWidth})}, cmp.Or(c.optional(3), c.input(0)).dtype
	state := c.orZeros(3, t, n.stateShape())
	if n.batch == 0 || n.tokens == 0 {
		return allComputed(c.Zeros(t, shape...), state, c.Zeros(stateType, slices.Insert(n.stateShape(), 1, n.tokens)...))
	}
	step, scale := c.linearStep(n), cmp.Or(c.float("scale"), 1/math.Sqrt(float64(n.keyWidth)))
	queries := c.perStateHead(0, n, n.readers)
	outputs, states := make([]*tensor, n.tokens), []*tensor{}
	state = newHandle(c.Scope, c.widened(state))
	for i := range outputs {
		c.nested(func(c *call) {
			next := step(c, state, i)
			outputs[i] = c.Return(c.MatMul(c.token(queries, i), next, tenon.Alpha(scale)))
			if c.wants(2) {
				states = append(states, c.Return(c.Cast(next, stateType)))
			}
			state.Free()
			state = c.Return(next)
		})
	}
	results := allComputed(c.as(c.Reshape(c.Stack(outputs, 1), shape...), t), c.as(state, stateType))
	if c.wants(2) {
		results = append(results, computed(c.Stack(states, 1)))
	}
	return results
}

// linearStep returns the function that takes the state past one token.
func (c *call) linearStep(n linearSizes) func(c *call, state *tensor, token int) *tensor {
	columns := func(x *tensor, heads int) *tensor { return c.Reshape(c.widened(x), n.batch, n.tokens, heads, -1, 1) }
	keys, values := c.Transpose(c.perStateHead(1, n, 1), 3, 4), c.Transpose(columns(c.x(2), n.stateHeads), 3, 4)
	var decays, rates *tensor
	probes := keys // Their product with the state is what that holds for each key, after its decay.
	if c.has(4) {
		decays = c.Exp(columns(c.x(4), n.stateHeads))
	}
	if c.has(5) {
		if rates = columns(c.x(5), c.input(5).shape[2]); decays != nil {
			probes = c.Mul(keys, decays)
		}
	}
	return func(c *call, state *tensor, i int) *tensor {
		var decay, rate, held any = 1, 1, 0
		if decays != nil {
			decay = c.token(decays, i)
		}
		if rates != nil {
			rate, held = c.token(rates, i), c.MatMul(c.Transpose(c.token(probes, i), 2, 3), state)
		}
		return c.eval("state * decay + k * (rate * (v - held))", state, decay, c.token(keys, i), rate, c.token(values, i), held)
	}
}

// perStateHead returns the queries or the keys as [Batch, Tokens, StateHeads, rows, KeyWidth], with each head repeated for the states that share it.
func (c *call) perStateHead(input int, n linearSizes, rows int) *tensor {
	x := c.Reshape(c.widened(c.x(input)), n.batch, n.tokens, n.keyHeads, 1, rows, n.keyWidth)
	x = c.Broadcast(x, n.batch, n.tokens, n.keyHeads, n.stateHeads/n.keyHeads, rows, n.keyWidth)
	return c.Reshape(x, n.batch, n.tokens, n.stateHeads, rows, n.keyWidth)
}

// token returns a view of position i along axis 1, without that axis.
func (c *call) token(x *tensor, i int) *tensor { return c.Squeeze(c.Slice(x, 1, i, i+1), 1) }

// orZeros returns an optional input, or zeros if it is left out.
func (c *call) orZeros(input int, t tenon.DType, shape []int) *tensor {
	if c.has(input) {
		return c.x(input)
	}
	return c.Zeros(t, shape...)
}
