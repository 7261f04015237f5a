package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	const name = "ai.onnx.preview.FlexAttention"
	define(name, flexAttention)
	markOpaque(name)
}

func flexAttention(c *call) *tensor {
	q, k, v := c.x(0), c.x(1), c.x(2)
	batch, heads, queries, keyHeads, keys := q.Dim(0), q.Dim(1), q.Dim(2), k.Dim(1), k.Dim(2)
	shared := heads / max(keyHeads, 1)
	if k.Dim(0) != batch || k.Dim(3) != q.Dim(3) || shared*keyHeads != heads || !slices.Equal(k.Shape()[:3], v.Shape()[:3]) {
		c.fail("queries of the shape %v do not fit keys of %v and values of %v", q.Shape(), k.Shape(), v.Shape())
	}
	precision := summedAs(q.Type())
	if c.Has("softmax_precision") {
		if precision = c.elementType(c.integer("softmax_precision")); !precision.IsFloat() {
			c.refuse("a softmax in %v", precision)
		}
	}
	// The queries of all the heads that share their keys become the rows of one product.
	grouped := func(x *tensor) *tensor { return c.Reshape(x, batch, keyHeads, shared*queries, x.Dim(3)) }
	scale := tenon.Alpha(c.Float("scale", 1/math.Sqrt(float64(max(q.Dim(3), 1)))))
	scores := c.MatMul(grouped(c.widened(q)), c.Transpose(c.widened(k), 2, 3), scale)
	scores = c.modified("score_mod", c.Reshape(c.as(scores, precision), batch, heads, queries, keys))
	if scores.Len() > 0 {
		scores = c.Softmax(scores, 3)
	}
	y := c.MatMul(grouped(c.as(c.modified("prob_mod", scores), summedAs(v.Type()))), c.widened(v))
	return c.Reshape(c.as(y, q.Type()), batch, heads, queries, v.Dim(3))
}

// modified returns what a subgraph makes of x, or x if the node has no such subgraph.
func (c *call) modified(attribute string, x *tensor) *tensor {
	body := c.bodies[attribute]
	if body == nil {
		return x
	}
	y := c.enter(body, []*value{computed(x)})[0]
	if y.dtype != x.Type() || !slices.Equal(y.shape, x.Shape()) {
		c.fail("%s gives %v%v, but must give %v%v", attribute, y.dtype, y.shape, x.Type(), x.Shape())
	}
	return c.tensor(y)
}
