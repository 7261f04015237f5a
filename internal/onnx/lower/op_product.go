package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A contraction is a matrix product or a convolution that waits for what it can take into its epilogue.
type contraction struct {
	name                 string
	a, b, bias, residual *value
	alpha                float64
	biasAxis             int // of the result; −1 if it takes no bias
	// convolve is nil for a matrix product.
	convolve func(s *tenon.Scope, x, w, bias *tensor, options ...tenon.Option) *tensor
	options  []tenon.Option
	// These are set for a convolution that is not transposed.
	window *window
	groups int
}

func init() {
	defineValue("MatMul", func(c *call) *value { return c.matMul(c.input(0), c.input(1)) })
	defineValue("Gemm", gemm)
}

func (p *contraction) operands() []*value { return []*value{p.a, p.b, p.bias, p.residual} }

func (p *contraction) label() string { return p.name }

func (p *contraction) compute(c *call, v *value) *tensor {
	if y := c.inBands(v); y != nil {
		return y
	}
	return p.finish(c)
}

// biasVector returns the bias with one axis, or nil.
func (p *contraction) biasVector(c *call) *tensor {
	bias := c.tensor(p.bias)
	if bias != nil && bias.Rank() != 1 {
		return c.Reshape(bias, p.bias.len())
	}
	return bias
}

func (p *contraction) finish(c *call, options ...tenon.Option) *tensor {
	options = append(options, p.options...)
	bias := p.biasVector(c)
	if p.residual != nil {
		options = append(options, tenon.Residual(c.tensor(p.residual)))
	}
	if p.convolve != nil {
		return p.convolve(c.Scope, c.tensor(p.a), c.tensor(p.b), bias, options...)
	}
	if p.alpha != 1 {
		options = append(options, tenon.Alpha(p.alpha))
	}
	if w, ok := pendingAs[*blockWeights](p.b); ok {
		return w.multiply(c, c.tensor(p.a), bias, options)
	}
	if bias != nil {
		options = append(options, tenon.Bias(bias))
	}
	return c.product(p.a, c.tensor(p.b), options...)
}

// product is MatMul, which takes in a pending norm of a.
func (c *call) product(a *value, b *tensor, options ...tenon.Option) *tensor {
	if n, ok := pendingAs[*normalized](a); ok {
		a, options = n.x, append(options, tenon.RMSNormed(nil, n.epsilon))
	}
	return c.MatMul(c.tensor(a), b, options...)
}

// gatedProduct computes [ir.GatedProduct].
func gatedProduct(c *call) []*value {
	c.productShape(c.input(0).shape, c.input(1).shape)
	return allComputed(c.product(c.input(0), c.x(1), tenon.Gated(), tenon.Activation(c.integer("activation"))))
}

// isModerate reports whether a factor may be a product's alpha. Several such factors together stay far inside float32.
func isModerate(factor float64) bool { return math.Abs(factor) >= 1e-6 && math.Abs(factor) <= 1e6 }

// scaleProduct returns v · factor, or nil unless v is a matrix product with room for it. Two factors
// are not joined, as the result of the first may overflow or underflow, except where float16 stands for float32.
func (c *call) scaleProduct(v *value, factor float64) *value {
	p, ok := pendingAs[*contraction](v)
	if !ok || p.convolve != nil || p.bias != nil || p.residual != nil || !isModerate(factor) || p.alpha != 1 && !c.isNarrowed(v.dtype) ||
		!isModerate(p.alpha*factor) {
		return nil
	}
	return p.edited(c, v, func(p *contraction) { p.alpha *= factor })
}

// edited returns a copy of v, which is p's value, that has taken the call's node in.
func (p *contraction) edited(c *call, v *value, edit func(*contraction)) *value {
	next := *p
	if edit(&next); next.name != c.op {
		next.name += "+" + c.op
	}
	return &value{dtype: v.dtype, shape: v.shape, pending: &next}
}

// addToProduct returns v + term, or nil unless v is a product with room for it.
func (c *call) addToProduct(v, term *value) *value {
	p, ok := pendingAs[*contraction](v)
	if !ok || p.residual != nil || !spreads(term.shape, v.shape) || term.dtype != v.dtype || p.biasAxis < 0 {
		return nil
	}
	fromEnd := len(v.shape) - p.biasAxis
	isBias := len(term.shape) >= fromEnd && term.shape[len(term.shape)-fromEnd] == v.shape[p.biasAxis] && term.len() == v.shape[p.biasAxis]
	switch {
	case isBias && p.bias == nil:
		return p.edited(c, v, func(p *contraction) { p.bias = c.materialized(term) })
	case p.convolve == nil || term.len() == v.len(): // A convolution would have to copy a smaller one out.
		return p.edited(c, v, func(p *contraction) { p.residual = c.materialized(term) })
	}
	return nil
}

// productShape is the shape of a·b, as NumPy has it.
func (c *call) productShape(a, b []int) []int {
	if len(a) == 0 || len(b) == 0 || a[len(a)-1] != b[max(len(b)-2, 0)] {
		c.fail("the shapes %v and %v cannot be multiplied", a, b)
	}
	shape := c.broadcast(a[:max(len(a)-2, 0)], b[:max(len(b)-2, 0)])
	if len(a) > 1 {
		shape = append(shape, a[len(a)-2])
	}
	if len(b) > 1 {
		shape = append(shape, b[len(b)-1])
	}
	return shape
}

// unscaled splits off a factor that v has yet to be multiplied by, to be applied after a product. That is
// safe only where float16 stands for float32: the sums are in float32, and cannot overflow or underflow.
func (c *call) unscaled(v *value) (*value, float64) {
	if f, ok := pendingAs[*formula](v); ok && f.factor != 0 && c.isNarrowed(v.dtype) {
		return c.materialized(f.args[0]), f.factor
	} else if _, ok := pendingAs[*sharedHeads](v); ok { // Attention may take them as they are.
		return v, 1
	}
	return c.materialized(v), 1
}

func (c *call) matMul(a, b *value) *value {
	shape := c.productShape(a.shape, b.shape)
	if !a.dtype.IsFloat() {
		return computed(c.Reshape(c.wideIntegerProduct(c.tensor(a), c.tensor(b)), shape...))
	} else if y := c.quantizedMatMul(a, b); y != nil {
		return y
	} else if y := c.attend(a, b); y != nil {
		return y
	}
	name, first := c.op, 1.0
	if n, ok := pendingAs[*normalized](a); ok && b.constant && b.pending == nil && len(b.shape) == 2 {
		name = n.label() + "+" + name
	} else {
		a, first = c.unscaled(a)
	}
	b, second := c.unscaled(b)
	p := &contraction{name: name, a: a, b: b, alpha: first * second, biasAxis: len(shape) - 1}
	if len(a.shape) == 1 || len(b.shape) == 1 {
		p.biasAxis = -1
	}
	return &value{dtype: a.dtype, shape: shape, pending: p}
}

func (c *call) transposedIf(flag string, v *value) *value {
	if len(v.shape) != 2 {
		c.fail("an operand of the shape %v is no matrix", v.shape)
	} else if !c.flag(flag) {
		return v
	}
	if d, ok := pendingAs[*dequantized](v); ok && d.block == 0 {
		turned := *d
		turned.axis, turned.codes = 1-d.axis, c.deriveValue(d.codes, "transposed", func(s *tenon.Scope, x *tensor) *tensor { return s.Transpose(x, 0, 1) })
		return &value{dtype: v.dtype, shape: slices.Clone(turned.codes.shape), pending: &turned}
	}
	return computed(c.Transpose(c.tensor(v), 0, 1))
}

func gemm(c *call) *value {
	a := c.input(0)
	if rank := len(a.shape); rank == 2 || c.opset < 29 {
		a = c.transposedIf("transA", a)
	} else if rank > 2 && c.flag("transA") {
		a = computed(c.Transpose(c.tensor(a), rank-2, rank-1))
	}
	times := func(v *value, factor float64) *value {
		if factor == 1 {
			return v
		} else if y := c.scaleProduct(v, factor); y != nil {
			return y
		}
		return computed(c.Scale(c.tensor(v), factor))
	}
	y := times(c.matMul(a, c.transposedIf("transB", c.input(1))), c.float("alpha"))
	beta := c.float("beta")
	if !c.has(2) || beta == 0 {
		return y
	} else if !spreads(c.input(2).shape, y.shape) {
		c.fail("C of the shape %v does not broadcast to the product's, %v", c.input(2).shape, y.shape)
	}
	return c.add(y, times(c.materialized(c.input(2)), beta))
}
