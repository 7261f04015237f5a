package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

// This file fuses a written-out attention: a product, a scale, a mask, a softmax and another product.

// scoresOperators compute the nodes of the variant [ir.Scores]. They keep the product pending.
var scoresOperators = map[string]func(c *call, a, b *value) *value{
	"MatMul": (*call).productOfScores, "Mul": (*call).multiplyScores, "Div": (*call).divideScores, "Add": (*call).maskScores,
}

// productOfScores takes in the factors that exporters put on float16 queries and keys. The sums are in
// float32, where those cannot overflow or underflow, and a factor that shrinks its operand only a little just rounds it.
func (c *call) productOfScores(a, b *value) *value {
	operands, alpha := []*value{a, b}, 1.0
	for i, v := range operands {
		if f, ok := pendingAs[*formula](v); ok && (v.dtype == tenon.Float16 || c.isNarrowed(v.dtype)) && f.factor >= 1.0/16 && f.factor < 1 {
			operands[i], alpha = f.args[0], alpha*f.factor
		}
	}
	if alpha == 1 {
		return c.matMul(a, b)
	}
	return c.scaleProduct(c.matMul(c.materialized(operands[0]), c.materialized(operands[1])), alpha)
}

func (c *call) multiplyScores(a, b *value) *value {
	a, b = numberLast(a, b)
	factor, _ := b.number()
	return c.scaleScores(a, b, factor, (*call).plainMultiply)
}

// divideScores may multiply by the reciprocal, which moves a score no more than the rounding of its sum does.
func (c *call) divideScores(a, b *value) *value {
	divisor, _ := b.number()
	return c.scaleScores(a, b, 1/divisor, (*call).plainDivide)
}

func (c *call) scaleScores(a, b *value, factor float64, plain func(c *call, a, b *value) *value) *value {
	y := c.scaleProduct(beforeWidening(a), factor)
	switch {
	case y == nil || len(b.shape) > len(a.shape):
		return plain(c, a, b)
	case y.dtype != a.dtype:
		return c.widen(y)
	}
	return y
}

// maskedScores are the sum of a float32 mask and a product that WithHalf runs in float16.
// Attention can take both as they are, but the product cannot take the mask in.
type maskedScores struct{ scores, mask *value }

func (c *call) maskScores(a, b *value) *value {
	for _, pair := range [][2]*value{{a, b}, {b, a}} {
		scores, mask := pair[0], pair[1]
		if _, ok := pendingAs[*contraction](beforeWidening(scores)); ok && beforeWidening(scores) != scores && spreads(mask.shape, scores.shape) {
			return &value{dtype: scores.dtype, shape: scores.shape, pending: &maskedScores{scores, c.materialized(mask)}}
		}
	}
	return c.add(a, b)
}

func (m *maskedScores) operands() []*value { return []*value{m.scores, m.mask} }

func (m *maskedScores) label() string { return m.scores.pending.label() + "+Add" }

func (m *maskedScores) compute(c *call, _ *value) *tensor {
	return c.tensor(c.plainAdd(m.scores, m.mask))
}

// Weights are a pending softmax over the last axis of a product. A product that reads them becomes attention.
type weights struct {
	scores  *value
	product *contraction // in scores
	mask    *value       // in scores, or nil
	guarded bool         // a row with a NaN becomes zeros
}

// pendingWeights returns nil unless the scores are a pending batch of products with at most one mask.
func pendingWeights(scores *value, guarded bool) *weights {
	unmasked, masks := scores, []*value{}
	if m, ok := pendingAs[*maskedScores](scores); ok {
		unmasked, masks = m.scores, append(masks, m.mask)
	}
	p, ok := pendingAs[*contraction](beforeWidening(unmasked))
	if rank := len(scores.shape); !ok || p.convolve != nil || rank != 3 && rank != 4 {
		return nil
	}
	if masks = slices.DeleteFunc(append(masks, p.bias, p.residual), func(v *value) bool { return v == nil }); len(masks) > 1 {
		return nil
	}
	return &weights{scores, p, firstOr(masks, nil), guarded}
}

func (w *weights) operands() []*value { return []*value{w.scores} }

func (w *weights) label() string { return w.scores.pending.label() + "+Softmax" }

func (w *weights) compute(c *call, v *value) *tensor {
	scores := c.tensor(w.scores)
	if scores.Len() > 0 {
		scores = c.softmaxOf(scores, -1, w.guarded)
	}
	if scores.Type() != v.dtype {
		return c.tensor(c.narrow(computed(scores)))
	}
	return scores
}

// attend returns a·values, or nil unless that is attention.
func (c *call) attend(a, values *value) (y *value) {
	w, ok := pendingAs[*weights](a)
	if !ok {
		return nil
	}
	p, batch := w.product, a.shape[:len(a.shape)-2]
	for _, operand := range []*value{p.a, p.b, values} {
		if len(operand.shape) != len(a.shape) || !slices.Equal(operand.shape[:len(batch)], batch) || operand.len() == 0 || operand.dtype != a.dtype {
			return nil
		}
	}
	headed := func(v *value) *tensor {
		if len(v.shape) == 3 {
			return c.Unsqueeze(c.tensor(v), 0)
		}
		return c.tensor(v)
	}
	keys, distinct, factor := distinctHeads(p.b, values)
	v := headed(distinct)
	c.timed(w.label()+"+MatMul", func() {
		q, k, mask, options := headed(p.a), c.Transpose(headed(keys), 2, 3), c.tensor(w.mask), []tenon.Option{tenon.Alpha(p.alpha * factor)}
		if mask != nil {
			options = append(options, c.maskOption(mask))
		}
		// A plain softmax has no gradient. Without it, a query that sees no key gives zeros, as the guard would make it.
		tracked := c.Tracks(q, k, v, mask)
		if !tracked {
			options = append(options, tenon.PlainSoftmax())
		}
		result := c.Attention(q, k, v, options...)
		if w.guarded && !tracked {
			c.reportOverflow(p.a, p.b) // The guard would hide it.
			// A row of NaN weights becomes zeros, whose product with a column of v is 0, or NaN if that column is not finite.
			zeroed := c.repeatHeads(c.Unsqueeze(c.Sum(c.Scale(v, 0), 2), 2), q.Dim(1))
			result = c.eval("where(isnan(y), zeroed, y)", result, zeroed)
		}
		y = computed(c.Reshape(result, c.productShape(a.shape, values.shape)...))
	})
	return y
}
