package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineValue("Conv", conv)
	defineValue("ConvTranspose", convTranspose)
}

func (c *call) groups() tenon.Option { return tenon.Groups(c.integer("group")) }

// checkFilter checks a filter against the attribute kernel_shape, and a bias, which may be nil, against the result's channels.
func (c *call) checkFilter(w, bias *value, channels int) {
	if len(w.shape) > 5 {
		c.refuse("a filter of the shape %v", w.shape)
	} else if size := c.Ints("kernel_shape"); len(size) > 0 && !slices.Equal(size, w.shape[2:]) {
		c.fail("kernel_shape is %v, but the filter has the shape %v", size, w.shape)
	} else if bias != nil && bias.len() != channels {
		c.fail("a bias of the shape %v does not fit %d channels", bias.shape, channels)
	}
}

// convWindow returns the window of a convolution, and the shape of its result.
func (c *call) convWindow(x, w, bias *value) (window, []int) {
	c.checkFilter(w, bias, w.shape[0])
	if groups := c.integer("group"); x.shape[1] != sizeTimes(w.shape[1], groups) || w.shape[0]%groups != 0 {
		c.fail("an input of the shape %v does not fit a filter of %v in %d groups", x.shape, w.shape, groups)
	}
	win := c.window(x.shape, w.shape[2:])
	shape := append([]int{x.shape[0], w.shape[0]}, c.places(win, x.shape, false)...)
	if sizeProduct(shape) == math.MaxInt { // The result is pending, so nothing else has checked its shape before a later node counts on it.
		c.failAs(tenon.ErrOutOfMemory, "a result of the shape %v is larger than any device", shape)
	}
	return win, shape
}

func conv(c *call) *value {
	if y := c.quantizedConv(c.input(0), c.input(1), c.optional(2)); y != nil {
		return y
	}
	win, shape := c.convWindow(c.input(0), c.input(1), c.optional(2))
	if slices.Contains(shape, 0) || c.input(0).len() == 0 {
		return c.withBias(c.Zeros(c.x(0).Type(), shape...))
	} else if len(win.size) == 3 {
		return computed(c.Conv3D(c.x(0), c.x(1), c.biasVector(), win.options(c.groups())...))
	}
	p := c.newConv([]convolver{(*tenon.Scope).Conv1D, (*tenon.Scope).Conv2D}[len(win.size)-1], win.options(c.groups()))
	p.window, p.groups = &win, c.integer("group")
	return c.pendingConv(p, shape)
}

type convolver = func(s *tenon.Scope, x, w, bias *tensor, options ...tenon.Option) *tensor

func (c *call) newConv(convolve convolver, options []tenon.Option) *contraction {
	return &contraction{name: c.op, a: c.input(0), b: c.materialized(c.input(1)), bias: c.materialized(c.optional(2)), biasAxis: 1, convolve: convolve, options: options}
}

func (c *call) pendingConv(p *contraction, shape []int) *value {
	if c.continuesChain(p) {
		p.name = p.a.pending.label() + "+" + p.name
	} else {
		p.a = c.channelsLast(p.a)
	}
	return &value{dtype: p.a.dtype, shape: shape, pending: p}
}

// channelsLast computes a convolution's input if it is pending. A formula is written in the layout that the convolution reads, which saves a copy.
func (c *call) channelsLast(x *value) *value {
	if f, ok := pendingAs[*formula](x); ok && f.product == nil && c.device.Name() != "cpu" {
		// A result lies as its first argument does, even one that is not read.
		rank := len(x.shape)
		layout := c.Permute(c.Empty(x.dtype, slices.Concat(x.shape[:1], x.shape[2:], x.shape[1:2])...), slices.Concat([]int{0, rank - 1}, span(1, rank-1))...)
		x = c.formula(x.dtype, "$2", computed(layout), x)
	}
	return c.materialized(x)
}

// biasVector returns the bias in the input's type, or nil.
func (c *call) biasVector() *tensor {
	if !c.has(2) {
		return nil
	}
	return c.as(c.Reshape(c.x(2), -1), c.input(0).dtype)
}

func (c *call) withBias(y *tensor) *value {
	if !c.has(2) {
		return computed(y)
	}
	return c.add(computed(y), computed(c.along(c.x(2), 1, y.Rank())))
}

func convTranspose(c *call) *value {
	x, w := c.input(0), c.input(1)
	groups := c.integer("group")
	if c.checkFilter(w, c.optional(2), sizeTimes(w.shape[1], groups)); x.shape[1] != w.shape[0] || w.shape[0]%groups != 0 {
		c.fail("an input of the shape %v does not fit a filter of %v in %d groups", x.shape, w.shape, groups)
	}
	win, axes := c.statedWindow(x.shape, w.shape[2:]), len(w.shape)-2
	extra, wanted, mode := c.perAxis("output_padding", axes, 0), c.Ints("output_shape"), c.autoPad()
	if len(wanted) > 0 && (len(wanted) != axes && len(wanted) != axes+2 || slices.Min(wanted[len(wanted)-axes:]) < 0) {
		c.fail("the output_shape %v does not fit %d spatial axes", wanted, axes)
	}
	shape, whole, direct := []int{x.shape[0], sizeTimes(w.shape[1], groups)}, []int{}, true
	for i, length := range x.shape[2:] {
		if sizeTimes(length, win.stride[i]) > math.MaxInt/4 {
			c.failAs(tenon.ErrOutOfMemory, "an input of the shape %v at the strides %v gives a result that is larger than any device", x.shape, win.stride)
		}
		whole = append(whole, (length-1)*win.stride[i]+win.reach(i))
		if len(wanted) >= axes {
			win.share(i, max(whole[i]+extra[i]-wanted[len(wanted)-axes+i], 0), mode == "SAME_UPPER")
			extra[i] = wanted[len(wanted)-axes+i] - whole[i] + win.before[i] + win.after[i]
		} else if mode == "SAME_UPPER" || mode == "SAME_LOWER" {
			win.share(i, whole[i]+extra[i]-length*win.stride[i], mode == "SAME_UPPER")
		}
		shape = append(shape, whole[i]+extra[i]-win.before[i]-win.after[i])
		direct = direct && extra[i] < win.stride[i] && min(win.before[i], win.after[i]) >= 0
	}
	if slices.Min(shape[2:]) < 0 {
		c.fail("the padding leaves a result of the shape %v", shape)
	} else if slices.Contains(shape, 0) || x.len() == 0 {
		return c.withBias(c.Zeros(c.x(0).Type(), shape...))
	}
	c.checkRoom(x.dtype, shape...)
	kinds := []convolver{(*tenon.Scope).ConvTranspose1D, (*tenon.Scope).ConvTranspose2D, (*tenon.Scope).ConvTranspose3D}
	if direct && axes == 3 {
		return computed(c.ConvTranspose3D(c.x(0), c.x(1), c.biasVector(), win.options(c.groups(), tenon.OutputPadding(extra...))...))
	} else if direct {
		return c.pendingConv(c.newConv(kinds[axes-1], win.options(c.groups(), tenon.OutputPadding(extra...))), shape)
	}
	before, after := make([]int, axes+2), make([]int, axes+2)
	for i := range axes {
		before[i+2], after[i+2], win.before[i], win.after[i] = -win.before[i], extra[i]-win.after[i], 0, 0
	}
	return c.withBias(c.padded(kinds[axes-1](c.Scope, c.x(0), c.x(1), nil, win.options(c.groups())...), before, after, nil))
}
