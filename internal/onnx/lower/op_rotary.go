package lower

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

func init() { define("RotaryEmbedding", rotaryEmbedding) }

func rotaryEmbedding(c *call) *tensor {
	x, cos, sin := c.heads(c.x(0), "num_heads"), c.x(1), c.x(2)
	if c.has(3) {
		cos, sin = c.Gather(cos, c.x(3), 0), c.Gather(sin, c.x(3), 0)
	}
	width := c.integer("rotary_embedding_dim")
	if width == 0 {
		width = x.Dim(3)
	}
	if width < 0 || width > x.Dim(3) || width%2 != 0 {
		c.fail("it cannot rotate %d of %d features in pairs", width, x.Dim(3))
	}
	for _, angles := range []*tensor{cos, sin} {
		if angles.Rank() != 3 || angles.Dim(2) != width/2 || !spreads(angles.Shape()[:2], []int{x.Dim(0), x.Dim(2)}) {
			c.fail("cosines of the shape %v and sines of %v do not fit an input of %v", c.input(1).shape, c.input(2).shape, c.input(0).shape)
		}
	}
	return c.likeInput(c.Rotary(x, c.Unsqueeze(cos, 1), c.Unsqueeze(sin, 1), c.optionIf("interleaved", tenon.Interleaved())))
}

// rotations computes [ir.Rotations], as one rotation of all the heads if their shapes allow.
func rotations(c *call) []*value {
	cos, sin, half := c.materialized(c.input(2)), c.materialized(c.input(3)), c.integer("half")
	rotate := func(x *tensor) *value {
		var whole *value
		if c.flag("whole") {
			whole = computed(x)
		}
		cut := min(half, x.Dim(3))
		return c.rotate(computed(c.Slice(x, 3, 0, cut)), computed(c.Slice(x, 3, cut, min(c.integer("end"), x.Dim(3)))), cos, sin, whole)
	}
	left, right, columns := c.x(0), c.x(1), c.x(4)
	start, middle, stop, axis := c.integer("start"), c.integer("middle"), c.integer("stop"), c.integer("axis")
	fits := func(x *tensor, width int) bool {
		return width%(2*half) == 0 && slices.Equal(x.Shape(), []int{columns.Dim(0), width / (2 * half), columns.Dim(1), 2 * half})
	}
	forAllHeads := func(v *value) bool { return len(v.shape) < 3 || len(v.shape) <= 4 && v.shape[len(v.shape)-3] == 1 }
	if columns.Rank() != 3 || stop > columns.Dim(2) || !fits(left, middle-start) || !fits(right, stop-middle) ||
		!forAllHeads(cos) || !forAllHeads(sin) || axis != -1 && axis != 3 {
		c.explain("the rotary embeddings of the queries and the keys take a pass each, as their shapes differ")
		return []*value{rotate(left), rotate(right)}
	}
	heads := c.Reshape(c.Slice(columns, 2, start, stop), left.Dim(0), left.Dim(2), left.Dim(1)+right.Dim(1), 2*half)
	return c.parts(c.tensor(rotate(c.Transpose(heads, 1, 2))), 1, []int{left.Dim(1), right.Dim(1)})
}

// rotate computes [ir.Rotation]. It gives the result an axis for its two halves, so that one elementwise pass can compute both.
func (c *call) rotate(first, second, cos, sin, x *value) *value {
	if !c.rotatesInOnePass(first, second, cos, sin, x) {
		c.explain("the rotary embedding takes several passes, as it does not join two equal halves of floats along the last axis")
		return c.rotationByNodes(first, second, cos, sin, x)
	}
	withHalves := func(v *value, halves int) *value {
		last := len(v.shape) - 1
		return computed(c.Reshape(c.tensor(v), append(slices.Clone(v.shape[:last]), halves, v.shape[last]/halves)...))
	}
	t, isSecond := first.dtype, onHost(tenon.NewArray([]float32{0, 1}, 2, 1))
	times := func(a, b string) string { return c.rounded(t, a+" * "+b) }
	var y *value
	if x == nil {
		y = c.formula(t, times("where($5, $2, $1)", "$3")+" + "+times("where($5, $1, -$2)", "$4"),
			withHalves(first, 1), withHalves(second, 1), withHalves(cos, 1), withHalves(sin, 1), isSecond)
	} else {
		y = c.formula(t, times("$1", "$2")+" + "+times("where($6, $3, -$4)", "$5"),
			withHalves(x, 2), withHalves(cos, 2), withHalves(first, 1), withHalves(second, 1), withHalves(sin, 2), isSecond)
	}
	last := len(y.shape) - 1
	return computed(c.Reshape(c.tensor(y), append(slices.Clone(y.shape[:last-1]), 2*y.shape[last])...))
}

func (c *call) rotatesInOnePass(first, second, cos, sin, x *value) bool {
	rank := len(first.shape)
	if axis := c.integer("axis"); rank == 0 || first.len() == 0 || !first.dtype.IsFloat() || axis != -1 && axis != rank-1 || !slices.Equal(first.shape, second.shape) {
		return false
	}
	width, tables := first.shape[rank-1], []*value{cos, sin}
	if x != nil {
		width, tables = 2*width, append(tables, x)
	}
	return rank < op.MaxRank && second.dtype == first.dtype && !slices.ContainsFunc(tables, func(v *value) bool {
		return len(v.shape) == 0 || len(v.shape) > rank || v.shape[len(v.shape)-1] != width || v.dtype != first.dtype && !c.isNarrowed(first.dtype)
	})
}

func (c *call) rotationByNodes(first, second, cos, sin, x *value) *value {
	if c.isNarrowed(first.dtype) {
		cos, sin = c.narrow(cos), c.narrow(sin)
	}
	first, second, cos, sin = c.materialized(first), c.materialized(second), c.materialized(cos), c.materialized(sin)
	join := func(a, b *tensor) *value { return computed(c.concat([]*tensor{a, b}, c.integer("axis"))) }
	if x != nil {
		return c.plainAdd(c.plainMultiply(x, cos), c.plainMultiply(join(c.Neg(c.tensor(second)), c.tensor(first)), sin))
	}
	return join(c.tensor(c.subtract(c.plainMultiply(first, cos), c.plainMultiply(second, sin))),
		c.tensor(c.plainAdd(c.plainMultiply(second, cos), c.plainMultiply(first, sin))))
}
