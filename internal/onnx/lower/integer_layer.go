package lower

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/op"
)

// An integerLayer is a pending convolution or product of bytes with constant weights. It takes in the cast, the
// scale and the bias that follow it, and then a formula, which may round to bytes again. So no floats are stored between layers.
type integerLayer struct {
	name         string
	x, w         *value // codes
	xZero, wZero *value // Either may be nil.
	// The sums are multiplied by both scales, of which either may be nil, and divided by the divisor.
	xScale, wScale *value
	divisor        float64
	bias           *value  // float32, or int32 in units of the sums; or nil
	window         *window // nil for a product
	groups         int
}

func (p *integerLayer) operands() []*value {
	return []*value{p.x, p.xZero, p.w, p.wZero, p.xScale, p.wScale, p.bias}
}

func (p *integerLayer) label() string { return p.name }

// newIntegerLayer returns the exact sums as a pending int32, or nil with a note of why not. x and w are codes, whose zero points may be nil.
func (c *call) newIntegerLayer(x, xZero, w, wZero *value, shape []int, win *window) *value {
	p := &integerLayer{name: c.op + " on integers", w: w, window: win, divisor: 1, groups: 1}
	if win != nil {
		p.groups = c.integer("group")
	}
	isByte := func(v *value) bool { return v.dtype == tenon.Uint8 || v.dtype == tenon.Int8 }
	channels, reason := p.channels(), ""
	switch {
	case c.hosted || product(shape) == 0 || x.len() == 0:
		return nil
	case !isByte(x) || !isByte(w):
		reason = "its codes are not bytes"
	case !c.keepsDerived(w) || wZero != nil && !wZero.constant:
		reason = "its second operand is not constant"
	case win == nil && len(w.shape) != 2 || len(w.shape) > 4:
		reason = "its weights are neither one matrix nor a filter of one or two axes"
	case xZero != nil && (xZero.len() != 1 || xZero.dtype != x.dtype) || wZero != nil && (wZero.dtype != w.dtype || wZero.len() != 1 && wZero.len() != channels):
		reason = "its zero points are not one for the input, and one for the weights or each output channel"
	case w.len()/channels > op.MostIntegerTerms:
		reason = "its sums are too long"
	}
	if reason != "" {
		c.explain("the fused integer kernel was not used, as %s", reason)
		return nil
	}
	p.x, p.xZero, p.wZero = c.materialized(x), c.materialized(xZero), wZero
	return &value{dtype: tenon.Int32, shape: shape, pending: p}
}

func (p *integerLayer) channels() int {
	if p.window != nil {
		return p.w.shape[0]
	}
	return p.w.shape[len(p.w.shape)-1]
}

// constantArray returns the elements of a constant. If the host has no copy, it reads them once, outside any recording.
func (c *call) constantArray(v *value) tenon.Array {
	const key = "on the host"
	if v.array != nil {
		return *v.array
	} else if a, ok := v.derived.Load(key); ok {
		return a.(tenon.Array)
	}
	var a tenon.Array
	if err := c.device.Infer(context.WithoutCancel(c.ctx), func(s *tenon.Scope) error {
		a = tenon.ToArray(s, v.tensor)
		return nil
	}); err != nil {
		panic(asError(err))
	}
	v.derived.Store(key, a)
	return a
}

// dequantizedLayer returns the product or the convolution of two pending DequantizeLinear nodes, or nil. The bias may be nil.
func (c *call) dequantizedLayer(x, w *dequantized, bias *value, shape []int, win *window, t tenon.DType) *value {
	if t != tenon.Float32 || x.scale.dtype != t || w.scale.dtype != t {
		c.explain("the fused integer kernel was not used, as its scales are not float32")
		return nil
	}
	sums := c.newIntegerLayer(x.codes, x.zero, w.codes, w.zero, shape, win)
	p, ok := pendingAs[*integerLayer](sums)
	if !ok {
		return nil
	}
	p.xScale, p.wScale, sums.dtype = x.scale, w.scale, t
	if d, ok := pendingAs[*dequantized](bias); ok && c.isInUnitsOfSums(d, p) {
		p.bias = d.codes
	} else {
		p.bias = c.materialized(bias)
	}
	return sums
}

// isInUnitsOfSums reports whether a bias is int32 codes whose scale is the product of the layer's two.
func (c *call) isInUnitsOfSums(bias *dequantized, p *integerLayer) bool {
	first, known := c.literal(p.xScale)
	if !known || !bias.fixed() || !p.wScale.constant || p.wScale.trained || bias.scale.trained || bias.codes.dtype != tenon.Int32 || bias.block > 0 ||
		bias.zero != nil && slices.Contains(tenon.Values[bool](c.constantArray(bias.zero)), true) {
		return false
	}
	scales, units := tenon.Values[float64](c.constantArray(p.wScale)), tenon.Values[float64](c.constantArray(bias.scale))
	for i := range max(len(scales), len(units)) {
		if !(math.Abs(first*scales[i%len(scales)]/units[i%len(units)]-1) < 1e-6) {
			return false
		}
	}
	return true
}

// edited returns a copy of v, which is p's value, that has taken the call's node in.
func (p *integerLayer) edited(c *call, v *value, edit func(*integerLayer)) *value {
	next := *p
	edit(&next)
	next.name += "+" + c.op
	return &value{dtype: v.dtype, shape: v.shape, pending: &next}
}

// isPerChannel reports whether a term has an element for each channel of v, which is p's value.
func (p *integerLayer) isPerChannel(v, term *value) bool {
	fromEnd := 1
	if p.window != nil {
		fromEnd = len(v.shape) - 1
	}
	return spreads(term.shape, v.shape) && len(term.shape) >= fromEnd && term.shape[len(term.shape)-fromEnd] == p.channels() && term.len() == p.channels()
}

// castLayer returns v as the type t, or nil unless v is a layer's sums and t is float32.
func (c *call) castLayer(v *value, t tenon.DType) *value {
	if p, ok := pendingAs[*integerLayer](v); ok && t == tenon.Float32 {
		return p.edited(c, &value{dtype: t, shape: v.shape}, func(*integerLayer) {})
	}
	return nil
}

// scaleLayer returns v · factor, or nil unless v is a layer with room for it.
func (c *call) scaleLayer(v, factor *value) *value {
	p, ok := pendingAs[*integerLayer](v)
	if !ok || v.dtype != tenon.Float32 || factor.dtype != v.dtype || p.wScale != nil || p.bias != nil && p.bias.dtype != tenon.Int32 ||
		!p.isPerChannel(v, factor) && (factor.len() != 1 || len(factor.shape) > len(v.shape)) {
		return nil
	}
	return p.edited(c, v, func(p *integerLayer) { p.wScale = c.materialized(factor) })
}

// addToLayer returns v + term, or nil unless v is a layer that can take the term as its bias. Some quantisers add an int32 bias before they cast the sums.
func (c *call) addToLayer(v, term *value) *value {
	p, ok := pendingAs[*integerLayer](v)
	if !ok || term.dtype != v.dtype || p.bias != nil || !p.isPerChannel(v, term) {
		return nil
	}
	return p.edited(c, v, func(p *integerLayer) { p.bias = c.materialized(term) })
}

// divideLayer returns v / scale, with the division folded into the layer's own scales as in QLinearConv, or else nil.
func (c *call) divideLayer(v, scale *value) *value {
	p, ok := pendingAs[*integerLayer](v)
	if !ok || p.bias != nil && p.bias.dtype != tenon.Int32 {
		return nil
	}
	first, known := c.literal(p.xScale)
	divisor, fixed := c.literal(scale)
	if !known || !fixed || !isUsualScale(first) || !isUsualScale(divisor) {
		return nil
	}
	next := *p
	next.divisor = divisor
	return &value{dtype: v.dtype, shape: v.shape, pending: &next}
}

// isUsualScale reports whether a product of three such scales stays inside float32.
func isUsualScale(scale float64) bool { return scale >= 1e-12 && scale <= 1e12 }

// scale returns the one factor of the sums, for each channel or for all.
func (p *integerLayer) scale(c *call) (factors *tensor) {
	switch first, known := c.literal(p.xScale); {
	case p.wScale == nil:
		return c.Full(tenon.Float32, 1)
	case p.xScale == nil:
		factors = c.tensor(p.wScale)
	case known:
		factors = c.derive(p.wScale, fmt.Sprint("times ", first, " over ", p.divisor), func(s *tenon.Scope, w *tensor) *tensor {
			return c.kernel("float32(float32(w * x) / divisor)", 0).Apply(s, w, first, p.divisor)
		})
	default:
		factors = c.Mul(c.tensor(p.xScale), c.tensor(p.wScale))
	}
	return c.Reshape(factors, -1)
}

func (p *integerLayer) compute(c *call, v *value) *tensor {
	if v.dtype == tenon.Float32 {
		return p.finish(c, v.shape, nil)
	}
	c.explain("the fused integer kernel was not used, as the sums are not cast to float32 by their only reader")
	if p.bias != nil {
		return c.Add(p.sums(c, v.shape), c.tensor(p.bias))
	}
	return p.sums(c, v.shape)
}

// sums returns the layer's exact sums, without the bias.
func (p *integerLayer) sums(c *call, shape []int) *tensor {
	if p.window == nil {
		return c.integerProduct(p.x, p.w, p.xZero, p.wZero)
	}
	conv := &integerConv{x: p.x, w: p.w, window: *p.window, groups: tenon.Groups(p.groups)}
	conv.from, _ = quantization(p.x.dtype, scalar[float32](1), c.onHost(p.xZero))
	conv.filter, _ = quantization(p.w.dtype, scalar[float32](1), c.onHost(p.wZero))
	return conv.sums(c, shape)
}

// finish runs the layer with an expression, or nil. It sees a 1-D convolution as an image of one row.
func (p *integerLayer) finish(c *call, shape []int, expression func(view func(*tensor) *tensor) tenon.Option) *tensor {
	x, w, bias := tenon.Integers{Data: c.tensor(p.x)}, tenon.Integers{Data: c.tensor(p.w)}, c.tensor(p.bias)
	if p.wZero != nil {
		w.Zeros = tenon.Values[int](c.constantArray(p.wZero))
	}
	if zero, known := c.literal(p.xZero); known {
		x.Zeros = []int{int(zero)}
	} else {
		x.Zero = c.tensor(p.xZero)
	}
	if bias != nil {
		bias = c.Reshape(bias, -1)
	}
	view := func(t *tensor) *tensor {
		if p.window != nil && len(shape) == 3 && t.Rank() > 0 {
			return c.Unsqueeze(t, t.Rank()-1)
		}
		return t
	}
	var options []tenon.Option
	if expression != nil {
		options = append(options, expression(view))
	}
	if p.window == nil {
		return c.IntegerMatMul(x, w, p.scale(c), bias, options...)
	}
	x.Data, w.Data = view(x.Data), view(w.Data)
	return c.Reshape(c.IntegerConv2D(x, w, p.scale(c), bias, p.window.flat().options(append(options, tenon.Groups(p.groups))...)...), shape...)
}

// finishLayer computes a formula in the epilogue of the layer among its leaves. It returns nil if there is none.
func (s *spelling) finishLayer(v *value, last string) *tensor {
	at := slices.IndexFunc(s.leaves, func(leaf *value) bool {
		_, ok := pendingAs[*integerLayer](leaf)
		return ok
	})
	if at < 0 || !slices.Equal(s.leaves[at].shape, v.shape) {
		return nil
	}
	layer := s.leaves[at]
	if at > 0 { // An epilogue takes the layer's result first.
		s = &spelling{call: s.call, leaves: []*value{layer}}
		last = s.spell(v)
	}
	if len(s.leaves) > 2 || len(s.leaves) == 2 && !slices.Equal(s.leaves[1].shape, v.shape) {
		s.explain("the nodes after an integer kernel take a pass of their own, as they read several other tensors, or broadcast one")
	}
	kernel := s.kernel(fmt.Sprintf("%s%v(%s)", s.text.String(), v.dtype, last), len(s.leaves))
	return layer.pending.(*integerLayer).finish(s.call, v.shape, func(view func(*tensor) *tensor) tenon.Option {
		return kernel.Epilogue(table(s.call, len(s.leaves)-1, func(i int) any { return view(s.tensor(s.leaves[i+1])) })...)
	})
}

// hasLayer reports whether v is a pending integer layer, or elementwise work that waits on one.
func hasLayer(v *value) bool {
	switch p := v.pending.(type) {
	case *integerLayer:
		return true
	case *dequantized:
		return hasLayer(p.codes)
	case *formula:
		return slices.ContainsFunc(p.args, hasLayer)
	}
	return false
}

// withOneLayer returns a formula's arguments with at most one pending integer layer, which has the formula's shape. It runs the others.
func (c *call) withOneLayer(args []*value, shape []int) []*value {
	args, found := slices.Clone(args), false
	for i, arg := range args {
		if !hasLayer(arg) {
			continue
		} else if found || !slices.Equal(arg.shape, shape) || arg.dtype == tenon.Int32 {
			args[i] = c.unfused(arg)
			continue
		}
		found = true
	}
	return args
}
