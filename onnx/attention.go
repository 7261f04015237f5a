package onnx

import (
	"math"

	"github.com/tenon/tenon"
)

func init() {
	defineAll("Attention", attention)
	define("RotaryEmbedding", rotaryEmbedding)
}

// heads returns x as [Batch, Heads, Tokens, Dim].
func (c *call) heads(x *tensor, attribute string) *tensor {
	count := c.Int(attribute, 0)
	if x.Rank() == 4 {
		return x
	} else if x.Rank() != 3 || count < 1 {
		c.fail("an input of the shape %v needs %s", x.Shape(), attribute)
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

// attentionMask returns what to add to the scores, or nil.
func (c *call) attentionMask(t tenon.DType, keys int) (mask *tensor) {
	if c.has(3) {
		if mask = c.x(3); mask.Type() == tenon.Bool {
			mask = c.eval(t.String()+"(where(seen, 0, -inf))", mask)
		}
		after := make([]int, mask.Rank())
		after[mask.Rank()-1] = keys - mask.Dim(-1)
		mask = c.padded(c.as(mask, t), make([]int, mask.Rank()), after, c.Full(t, math.Inf(-1)))
	}
	if c.has(6) {
		mask = c.hide(mask, t, c.Less(c.positions(keys), c.along(c.x(6), 0, 4)))
	}
	return mask
}

func (c *call) hide(mask *tensor, t tenon.DType, seen *tensor) *tensor {
	if mask == nil {
		mask = c.Zeros(t)
	}
	return c.eval("where(seen, mask, -inf)", seen, mask)
}

func attention(c *call) []*value {
	q, k, v, past := c.heads(c.x(0), "q_num_heads"), c.heads(c.x(1), "kv_num_heads"), c.heads(c.x(2), "kv_num_heads"), 0
	if c.has(4) {
		k, v, past = c.Concat([]*tensor{c.x(4), k}, 2), c.Concat([]*tensor{c.x(5), v}, 2), c.x(4).Dim(2)
	}
	t, scale, limit := q.Type(), c.Float("scale", 1/math.Sqrt(float64(q.Dim(3)))), c.Float("softcap", 0)
	mask := c.attentionMask(t, k.Dim(2))
	if limit == 0 && !c.wants(3) {
		options := []tenon.Option{tenon.Alpha(scale)}
		if mask != nil {
			options = append(options, tenon.Mask(mask))
		}
		if c.flag("is_causal") {
			options = append(options, tenon.Causal(past))
		}
		return allComputed(c.likeInput(c.Attention(q, k, c.as(v, t), options...)), k, v)
	}
	if c.flag("is_causal") {
		mask = c.hide(mask, t, c.eval("column - row <= k", c.diagonals([]int{q.Dim(2), k.Dim(2)}, past)...))
	}
	batch, heads, shared := q.Dim(0), q.Dim(1), k.Dim(1)
	byGroup := func(x *tensor) *tensor { return c.Reshape(x, batch, shared, heads/shared*q.Dim(2), x.Dim(3)) }
	byHead := func(x *tensor) *tensor { return c.Reshape(x, batch, heads, q.Dim(2), x.Dim(3)) }
	var stages [4]*tensor // as qk_matmul_output_mode counts them
	stages[0] = byHead(c.MatMul(byGroup(q), c.Transpose(k, 2, 3), tenon.Alpha(scale)))
	if stages[1] = stages[0]; mask != nil {
		stages[1] = c.Add(stages[0], mask)
	}
	if stages[2] = stages[1]; limit != 0 {
		stages[2] = c.eval("tanh(x / limit) * limit", stages[1], limit)
	}
	stages[3] = c.Softmax(stages[2], 3)
	return allComputed(c.likeInput(byHead(c.MatMul(byGroup(stages[3]), c.as(v, t)))), k, v, stages[c.Int("qk_matmul_output_mode", 0)])
}

func rotaryEmbedding(c *call) *tensor {
	x, cos, sin := c.heads(c.x(0), "num_heads"), c.x(1), c.x(2)
	if c.has(3) {
		cos, sin = c.Gather(cos, c.x(3), 0), c.Gather(sin, c.x(3), 0)
	}
	width := c.Int("rotary_embedding_dim", 0)
	if width == 0 {
		width = x.Dim(3)
	}
	halves := func(x *tensor) (first, second *tensor) {
		if c.flag("interleaved") {
			return c.SliceStep(x, 3, 0, width, 2), c.SliceStep(x, 3, 1, width, 2)
		}
		return c.Slice(x, 3, 0, width/2), c.Slice(x, 3, width/2, width)
	}
	a, b := halves(x)
	turned := c.kernel("a * cos_ - b * sin_, a * sin_ + b * cos_", 0).ApplyAll(c.Scope, a, c.Unsqueeze(cos, 1), b, c.Unsqueeze(sin, 1))
	y := c.Cast(x, x.Type())
	a, b = halves(y)
	c.Copy(a, turned[0])
	c.Copy(b, turned[1])
	return c.likeInput(y)
}
