package lower

import "slices"

// Before a written-out attention reads a present, it may repeat each head for several heads of queries, and
// transpose and scale the keys. Each of those would copy the cache, so this file leaves them to attention.

// sharedHeads are pending keys or values. Their last two axes are those of distinct, and
// the others hold each of its heads as many times in a row as it takes to fill them.
type sharedHeads struct {
	distinct *value // [Batch, Heads, Tokens, Dim], perhaps with the last two swapped
	factor   float64
}

func (h *sharedHeads) operands() []*value { return []*value{h.distinct} }

func (h *sharedHeads) label() string { return "Expand" }

func (h *sharedHeads) compute(c *call, v *value) *tensor {
	x := c.tensor(h.distinct)
	if h.factor != 1 {
		x = c.Scale(x, h.factor)
	}
	return c.Reshape(c.repeatHeads(x, x.Dim(1)*(v.len()/x.Len())), v.shape...)
}

// repeatHeads repeats each head of x, which is [Batch, Heads, Rows, Columns], until there are count.
func (c *call) repeatHeads(x *tensor, count int) *tensor {
	if x.Dim(1) == count {
		return x
	}
	return c.Reshape(c.Broadcast(c.Unsqueeze(x, 2), slices.Insert(x.Shape(), 2, count/x.Dim(1))...), x.Dim(0), count, x.Dim(2), x.Dim(3))
}

// headsIn returns v as shared heads, or nil unless it is pending as such or is a tensor of four axes.
func headsIn(v *value) *sharedHeads {
	if h, ok := pendingAs[*sharedHeads](v); ok {
		return h
	} else if v.tensor != nil && len(v.shape) == 4 && v.len() > 0 {
		return &sharedHeads{v, 1}
	}
	return nil
}

// distinctHeads returns attention's transposed keys and its values without any repeated heads, and the factor that the keys still need.
func distinctHeads(keys, values *value) (_, _ *value, factor float64) {
	k, v := headsIn(keys), headsIn(values)
	if k == nil || v == nil || len(keys.shape) != 4 || v.factor != 1 ||
		k.distinct.shape[0] != keys.shape[0] || !slices.Equal(k.distinct.shape[:2], v.distinct.shape[:2]) {
		return keys, values, 1
	}
	return k.distinct, v.distinct, k.factor
}

// A cacheView computes a node whose first input comes from a present. It returns nil to leave the node to its usual operator.
type cacheView func(c *call) *value

func (view cacheView) or(usual func(*call) []*value) func(*call) []*value {
	return func(c *call) []*value {
		if c.input(0).len() > 0 && !c.hosted {
			if y := view(c); y != nil {
				return []*value{y}
			}
		}
		return usual(c)
	}
}

func alreadyAView(*call) *value { return nil }

var cacheViews = map[string]cacheView{
	"Unsqueeze": alreadyAView, "Expand": alreadyAView, "Slice": alreadyAView, "Cast": alreadyAView,
	"Reshape": reshapeHeads, "Transpose": transposeHeads, "Mul": scaleHeads,
}

// findSharedHeads leaves the same work to attention where there is no cache. It starts at a Reshape that
// repeats heads, or at the first of the Reshape, Transpose and Reshape with which PyTorch transposes keys.
func findSharedHeads(g *graph) {
	producer := func(n *node, op string) *node {
		if n == nil || n.fromUser || n.in[0].producer == nil || n.in[0].producer.op != op || n.in[0].producer.fromUser {
			return nil
		}
		return n.in[0].producer
	}
	starts, shared := map[*node]bool{}, map[*slot]bool{}
	g.walk(func(_ *graph, n *node) {
		if n.op == "Reshape" && !n.fromUser {
			starts[n], starts[producer(producer(n, "Transpose"), "Reshape")] = producer(n, "Expand") != nil, true
		}
	})
	g.walk(func(_ *graph, n *node) {
		if starts[n] {
			n.compute, shared[n.out[0]] = cacheView(reshapeHeads).or(n.compute), true
		} else if view := cacheViews[n.op]; view != nil && !n.fromUser && shared[n.in[0]] {
			n.compute, shared[n.out[0]] = view.whileShared().or(n.compute), true
		}
	})
}

// whileShared limits a view to heads that are still pending, and to factors that attention can take in without overflow.
func (view cacheView) whileShared() cacheView {
	return func(c *call) *value {
		if _, ok := pendingAs[*sharedHeads](c.input(0)); !ok {
			return nil
		} else if factor, _ := c.optional(1).number(); c.op == "Mul" && !shrinksALittle(factor) {
			return nil
		}
		return view(c)
	}
}

func reshapeHeads(c *call) *value {
	x := c.input(0)
	shape, matrix := c.reshapeTarget(), len(x.shape)-2
	if matrix < 1 || len(shape) < 3 || !slices.Equal(shape[len(shape)-2:], x.shape[matrix:]) || slices.Min(shape) < 1 || sizeProduct(shape) != x.len() {
		return nil
	}
	h := headsIn(x)
	if h == nil {
		if x.tensor == nil || len(x.shape) != 5 || x.tensor.Strides()[2] != 0 {
			return nil
		}
		h = &sharedHeads{computed(c.Squeeze(c.Slice(x.tensor, 2, 0, 1), 2)), 1}
	}
	return &value{dtype: x.dtype, shape: shape, pending: h}
}

func transposeHeads(c *call) *value {
	x := c.input(0)
	h, ok := pendingAs[*sharedHeads](x)
	rank := len(x.shape)
	if !ok || !slices.Equal(c.Ints("perm"), append(span(0, rank-2), rank-1, rank-2)) {
		return nil
	}
	shape := append(slices.Clone(x.shape[:rank-2]), x.shape[rank-1], x.shape[rank-2])
	return &value{dtype: x.dtype, shape: shape, pending: &sharedHeads{computed(c.Transpose(c.tensor(h.distinct), 2, 3)), h.factor}}
}

func scaleHeads(c *call) *value {
	x, by := c.input(0), c.input(1)
	h := headsIn(x)
	factor, known := by.number()
	if h == nil || h.factor != 1 || !known || !isModerate(factor) || !x.dtype.IsFloat() || by.dtype != x.dtype || len(by.shape) > len(x.shape) {
		return nil
	}
	return &value{dtype: x.dtype, shape: x.shape, pending: &sharedHeads{h.distinct, factor}}
}
