package lower

import (
	"slices"

	"github.com/tenon/tenon/internal/onnx/ir"
)

// ONNX Runtime's optimiser joins products, biases and activations into single nodes. This file takes
// them apart into pending values, so that they fuse with their neighbours as the plain nodes do.

func init() {
	defineValue(microsoft+"Gelu", func(c *call) *value { return c.unary("gelu($1)") })
	defineValue(microsoft+"BiasGelu", func(c *call) *value { return c.applied("gelu($1)", c.plusBias(c.input(0), c.input(1))) })
	defineValue(microsoft+"FastGelu", func(c *call) *value { return c.applied("gelu_tanh($1)", c.plusBias(c.input(0), c.optional(1))) })
	defineValue(microsoft+"QuickGelu", func(c *call) *value {
		if alpha := c.float("alpha"); alpha != 1 {
			return c.unary(gatedBy("sigmoid($1 * " + literal(alpha) + ")"))
		}
		return c.unary("silu($1)")
	})
	defineValue(microsoft+"FusedMatMul", fusedMatMul)
	defineValue(microsoft+"FusedGemm", fusedGemm)
	defineValue(microsoft+"FusedConv", fusedConv)
}

// applied returns a function of x, in x's type.
func (c *call) applied(text string, x *value) *value { return c.formula(x.dtype, text, x) }

// plusBias adds a vector, unless that is nil, along the last axis of x.
func (c *call) plusBias(x, bias *value) *value {
	if bias == nil {
		return x
	} else if len(x.shape) == 0 || bias.len() != x.shape[len(x.shape)-1] {
		c.fail("a bias of the shape %v does not fit %v", bias.shape, x.shape)
	}
	return c.add(x, bias)
}

// refuseInputs refuses a node that has any of the inputs at these positions.
func (c *call) refuseInputs(positions ...int) {
	for _, i := range positions {
		if c.has(i) {
			c.refuse("the input %s", c.schema().Inputs[i].Name)
		}
	}
}

// refuseFlags refuses a node in which any of these attributes is not 0.
func (c *call) refuseFlags(names ...string) {
	for _, name := range names {
		if c.flag(name) {
			c.refuse("the attribute %s", name)
		}
	}
}

func fusedMatMul(c *call) *value {
	operand := func(v *value, name string) *value {
		rank := len(v.shape)
		order := span(0, rank)
		if c.flag("transBatch" + name) { // The first axis moves behind the batch.
			if rank < 3 {
				c.fail("transBatch%s needs three axes or more, not the shape %v", name, v.shape)
			}
			order = append(span(1, rank-1), 0, rank-1)
		}
		if c.flag("trans"+name) && rank > 1 {
			order[rank-2], order[rank-1] = order[rank-1], order[rank-2]
		}
		if slices.IsSorted(order) {
			return v
		}
		return computed(c.Permute(c.tensor(v), order...))
	}
	y, alpha := c.matMul(operand(c.input(0), "A"), operand(c.input(1), "B")), c.float("alpha")
	if alpha == 1 {
		return y
	} else if scaled := c.scaleProduct(y, alpha); scaled != nil {
		return scaled
	}
	return c.applied("$1 * "+literal(alpha), y)
}

// activated applies the function that the attribute activation names. setting gives that function's i-th attribute.
func (c *call) activated(y *value, setting func(i int, name string) float64) *value {
	name := c.word("activation")
	f, known := unaryFunctions[name]
	switch name {
	case "":
		return y
	case "Relu":
		return c.delegate(name, y)
	case "Clip":
		f, known = function{"min(max($1, %s), %s)", []string{"min", "max"}}, true
	}
	if !known || !y.dtype.IsFloat() {
		c.refuse("the activation %q on %v", name, y.dtype)
	}
	return c.applied(f.spell(func(attribute string) float64 { return setting(slices.Index(f.attributes, attribute), attribute) }), y)
}

func fusedGemm(c *call) *value {
	return c.activated(c.delegate("Gemm", c.in...), func(_ int, name string) float64 {
		usual := ir.Lookup(c.word("activation"), ir.OldestOpset).Default(name)
		return c.Float("activation_"+name, usual.Floats[0])
	})
}

func fusedConv(c *call) *value {
	y := c.delegate("Conv", c.input(0), c.input(1), c.optional(2))
	if z := c.optional(3); z != nil {
		if !slices.Equal(z.shape, y.shape) {
			c.fail("Z has the shape %v, but the convolution gives %v", z.shape, y.shape)
		}
		y = c.add(y, z)
	}
	return c.activated(y, func(i int, name string) float64 {
		settings := c.Floats("activation_params")
		if i >= len(settings) {
			c.fail("activation_params lacks the %s of %s", name, c.word("activation"))
		}
		return settings[i]
	})
}
