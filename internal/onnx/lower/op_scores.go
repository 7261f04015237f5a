package lower

import (
	"math"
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
//
// Wider operands stay pending with their factors, for attention to take in.
func (c *call) productOfScores(a, b *value) *value {
	if a.dtype.Size() >= 4 && a.dtype == b.dtype && len(a.shape) > 2 && len(b.shape) > 2 && (hasFactor(a) || hasFactor(b)) {
		shape := c.productShape(a.shape, b.shape)
		return &value{dtype: a.dtype, shape: shape, pending: &contraction{name: c.op, a: c.keptScaled(a), b: c.keptScaled(b), alpha: 1, biasAxis: len(shape) - 1}}
	}
	operands, alpha := []*value{a, b}, 1.0
	for i, v := range operands {
		if f, ok := pendingAs[*formula](v); ok && (v.dtype == tenon.Float16 || c.isNarrowed(v.dtype)) && f.factor >= 1.0/16 && f.factor < 1 {
			operands[i], alpha = f.args[0], alpha*f.factor
		}
	}
	if alpha == 1 {
		return c.matMul(a, b)
	}
	return c.scaleProduct(c.matMul(c.materialized(operands[0]), c.keptScaled(operands[1])), alpha)
}

// splitFactor returns an operand of attention without a pending factor that shrinks it a little, and that factor or 1.
func splitFactor(v *value) (*value, float64) {
	if f, ok := pendingAs[*formula](v); ok && v.dtype.Size() >= 4 && shrinksALittle(f.factor) {
		return f.args[0], f.factor
	}
	return v, 1
}

func shrinksALittle(factor float64) bool { return factor >= 1.0/64 && factor < 1 }

func hasFactor(v *value) bool {
	_, factor := splitFactor(v)
	return factor != 1
}

// keptScaled computes an operand of attention, unless it has a factor or shared heads.
func (c *call) keptScaled(v *value) *value {
	if _, shared := pendingAs[*sharedHeads](v); shared || hasFactor(v) {
		return v
	}
	return c.materialized(v)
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
	case y == nil && len(b.shape) <= len(a.shape) && isModerate(factor) && productIn(a) != nil:
		return &value{dtype: a.dtype, shape: a.shape, pending: &adjustedScores{c.op, a, b, factor, plain}}
	case y == nil || len(b.shape) > len(a.shape):
		return plain(c, a, b)
	case y.dtype != a.dtype:
		return c.widen(y)
	}
	return y
}

// adjustedScores are a product with a mask or a factor that it cannot take in, but attention can: a second
// mask, such as a relative bias; a factor after a mask; or a float32 mask for a product that WithHalf narrows.
type adjustedScores struct {
	name            string
	scores, operand *value
	factor          float64 // 0 if the operand is a mask
	plain           func(c *call, a, b *value) *value
}

// productIn returns the matrix product that some scores are pending on, or nil.
func productIn(scores *value) *contraction {
	switch p := beforeWidening(scores).pending.(type) {
	case *adjustedScores:
		return productIn(p.scores)
	case *contraction:
		if p.convolve == nil {
			return p
		}
	}
	return nil
}

func (c *call) maskScores(a, b *value) *value {
	for _, pair := range [][2]*value{{a, b}, {b, a}} {
		scores, mask := pair[0], pair[1]
		if productIn(scores) == nil || !spreads(mask.shape, scores.shape) || mask.dtype != scores.dtype {
			continue
		} else if sum := c.addToProduct(scores, mask); sum != nil {
			return sum
		}
		return &value{dtype: scores.dtype, shape: scores.shape, pending: &adjustedScores{c.op, scores, c.materialized(mask), 0, (*call).plainAdd}}
	}
	return c.add(a, b)
}

func (m *adjustedScores) operands() []*value { return []*value{m.scores, m.operand} }

func (m *adjustedScores) label() string { return m.scores.pending.label() + "+" + m.name }

func (m *adjustedScores) compute(c *call, _ *value) *tensor {
	return c.tensor(m.plain(c, m.scores, m.operand))
}

// Weights are a pending softmax over the last axis of a product. A product that reads them becomes attention.
type weights struct {
	scores  *value
	product *contraction // in scores
	guarded bool         // a row with a NaN becomes zeros
}

// pendingWeights returns nil unless a softmax of the scores can become attention.
func (c *call) pendingWeights(scores *value, guarded bool) *weights {
	const not = "Softmax is not fused into attention, as "
	switch p, rank := productIn(scores), len(scores.shape); {
	case p == nil:
		c.explain(not + "its input is not a MatMul with only scales and added masks, each read once")
	case rank != 3 && rank != 4:
		c.explain(not+"its input has %d axes, and not 3 or 4", rank)
	case c.tailAxis() != rank-1:
		c.explain(not + "it is not over the last axis")
	default:
		return &weights{scores, p, guarded}
	}
	return nil
}

// scaleAndMask returns the factor and the one mask, which may be nil, that make some scores from their product.
func (c *call) scaleAndMask(scores *value) (alpha float64, mask *value) {
	wide := summedAs(scores.dtype)
	add := func(term *value) {
		if mask == nil {
			mask = term
		} else if term != nil {
			mask = c.formula(wide, "$1 + $2", mask, term)
		}
	}
	m, ok := pendingAs[*adjustedScores](beforeWidening(scores))
	if !ok {
		p := productIn(scores)
		add(p.bias)
		add(p.residual)
		return p.alpha, mask
	}
	if alpha, mask = c.scaleAndMask(m.scores); m.factor == 0 {
		add(m.operand)
		return alpha, mask
	} else if mask != nil {
		mask = c.formula(wide, "$1 * $2", mask, constantValue(*scalar(m.factor).array))
	}
	return alpha * m.factor, mask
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
			c.explain("Softmax is not fused into attention, as the queries, keys and values differ in type or in their leading axes, or are empty")
			return nil
		}
	}
	headed := func(v *value) *tensor {
		if len(v.shape) == 3 {
			return c.Unsqueeze(c.tensor(v), 0)
		}
		return c.tensor(v)
	}
	queries, queryFactor := splitFactor(p.a)
	keys, keyFactor := splitFactor(p.b)
	keys, values, sharedFactor := distinctHeads(keys, values)
	shape, v := append(slices.Clone(a.shape[:len(a.shape)-1]), values.shape[len(values.shape)-1]), headed(values)
	c.timed(w.label()+"+MatMul", func() {
		alpha, masks := c.scaleAndMask(w.scores)
		q, k, mask, options := headed(queries), c.Transpose(headed(keys), 2, 3), c.tensor(masks), []tenon.Option{}
		if mask != nil {
			options = append(options, c.maskOption(mask))
		}
		// Factors that only shrink the queries cannot make the product overflow. Half types have float32 sums, and need no such care.
		first := queryFactor * keyFactor
		if q.Type().Size() >= 4 && math.Abs(sharedFactor) < 1 {
			first, sharedFactor = first*sharedFactor, 1
		}
		switch {
		case c.Tracks(q, k, v, mask): // A plain softmax has no gradient. Without it, a query that sees no key gives zeros, as the guard would make it.
			if first != 1 {
				q, first = c.Scale(q, first), 1
			}
		case w.guarded:
			if options = append(options, tenon.GuardedSoftmax()); c.isNarrowed(q.Type()) {
				options = append(options, tenon.CheckOverflow())
			}
		default:
			options = append(options, tenon.PlainSoftmax())
		}
		if first != 1 {
			options = append(options, tenon.ScaleQueries(first))
		}
		result := c.Attention(q, k, v, append(options, tenon.Alpha(alpha*sharedFactor))...)
		y = computed(c.Reshape(result, shape...))
	})
	return y
}
