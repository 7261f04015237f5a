package onnx

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A window slides over each spatial axis.
type window struct{ size, stride, dilation, before, after []int }

func init() {
	defineValue("Conv", conv)
	defineValue("ConvTranspose", convTranspose)
}

// perAxis returns a list attribute of count numbers, from least up.
func (c *call) perAxis(name string, count, least int) []int {
	list := c.Ints(name)
	if len(list) == 0 {
		return slices.Repeat([]int{least}, count)
	} else if len(list) != count || slices.Min(list) < least || slices.Max(list) > math.MaxInt32 {
		c.fail("%s must be %d numbers from %d to 2³¹−1, not %v", name, count, least, list)
	}
	return list
}

func (c *call) autoPad() string {
	return c.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
}

// statedWindow ignores auto_pad, but for dropping the pads that it overrides.
func (c *call) statedWindow(input, size []int) window {
	axes := len(size)
	if axes == 0 || len(input) != axes+2 {
		c.fail("an input of the shape %v does not fit a window of %v", input, size)
	}
	pads := make([]int, 2*axes)
	if c.autoPad() == "NOTSET" {
		pads = c.perAxis("pads", 2*axes, 0)
	}
	return window{size, c.perAxis("strides", axes, 1), c.perAxis("dilations", axes, 1), pads[:axes], pads[axes:]}
}

func (c *call) window(input, size []int) window {
	w := c.statedWindow(input, size)
	if mode := c.autoPad(); mode == "SAME_UPPER" || mode == "SAME_LOWER" {
		for i, length := range input[2:] {
			w.share(i, max((length-1)/w.stride[i]*w.stride[i]+w.reach(i)-length, 0), mode == "SAME_UPPER")
		}
	}
	return w
}

func (w window) reach(axis int) int { return (w.size[axis]-1)*w.dilation[axis] + 1 }

func (w window) share(axis, total int, moreAfter bool) {
	if w.before[axis], w.after[axis] = total>>1, total-total>>1; !moreAfter {
		w.before[axis], w.after[axis] = w.after[axis], w.before[axis]
	}
}

// places returns how many positions the window takes along each axis of an input.
func (c *call) places(w window, input []int, ceil bool) (counts []int) {
	for i, length := range input[2:] {
		room, stride := length+w.before[i]+w.after[i]-w.reach(i), w.stride[i]
		if ceil {
			room += stride - 1
		}
		if room < 0 {
			c.fail("the window of %v is larger than the padded input of %v", w.size, input)
		}
		if counts = append(counts, room/stride+1); ceil && room/stride*stride >= length+w.before[i] {
			counts[i]--
		}
	}
	return counts
}

// axes keeps those from start up to end.
func (w window) axes(start, end int) window {
	return window{w.size[start:end], w.stride[start:end], w.dilation[start:end], w.before[start:end], w.after[start:end]}
}

// flat returns a window of one axis as the width of a flat image.
func (w window) flat() window {
	if len(w.size) != 1 {
		return w
	}
	return window{[]int{1, w.size[0]}, []int{1, w.stride[0]}, []int{1, w.dilation[0]}, []int{0, w.before[0]}, []int{0, w.after[0]}}
}

func (w window) options(more ...tenon.Option) []tenon.Option {
	return append(more, tenon.Stride(w.stride...), tenon.Dilation(w.dilation...), tenon.Padding(slices.Concat(w.before, w.after)...))
}

func (c *call) groups() tenon.Option { return tenon.Groups(c.Int("group", 1)) }

func (c *call) convWindow(x, w *value) (window, []int) {
	if len(w.shape) < 3 || len(w.shape) > 5 {
		c.refuse("a filter of the shape %v", w.shape)
	}
	win := c.window(x.shape, w.shape[2:])
	return win, append([]int{x.shape[0], w.shape[0]}, c.places(win, x.shape, false)...)
}

func conv(c *call) *value {
	if y := c.quantizedConv(c.input(0), c.input(1), c.optional(2)); y != nil {
		return y
	}
	win, shape := c.convWindow(c.input(0), c.input(1))
	if len(win.size) == 3 {
		return c.withBias(c.convVolume(c.x(0), c.x(1), win, shape))
	}
	return c.pendingConv(shape, []convolver{(*tenon.Scope).Conv1D, (*tenon.Scope).Conv2D}[len(win.size)-1], win.options(c.groups()))
}

type convolver = func(s *tenon.Scope, x, w, bias *tensor, options ...tenon.Option) *tensor

func (c *call) pendingConv(shape []int, convolve convolver, options []tenon.Option) *value {
	return &value{dtype: c.own(c.input(0).dtype), shape: shape, pending: &contraction{
		name: c.op, a: c.settled(c.input(0)), b: c.settled(c.input(1)), bias: c.settled(c.optional(2)), biasAxis: 1, convolve: convolve, options: options,
	}}
}

func (c *call) withBias(y *tensor) *value {
	if !c.has(2) {
		return computed(y)
	}
	return c.add(computed(y), computed(c.along(c.x(2), 1, y.Rank())))
}

// asImages makes a batch of the planes of x, [N, C, D, H, W].
func asImages(s *tenon.Scope, x *tensor) *tensor {
	return s.Permute(s.Reshape(s.Permute(x, 0, 2, 3, 4, 1), x.Dim(0)*x.Dim(2), x.Dim(3), x.Dim(4), x.Dim(1)), 0, 3, 1, 2)
}

func asVolumes(s *tenon.Scope, x *tensor, batch, depth int) *tensor {
	return s.Transpose(s.Reshape(x, batch, depth, x.Dim(1), x.Dim(2), x.Dim(3)), 1, 2)
}

func plane(s *tenon.Scope, w *tensor, depth int) *tensor {
	return s.Reshape(s.Slice(w, 2, depth, depth+1), w.Dim(0), w.Dim(1), w.Dim(3), w.Dim(4))
}

// convVolume adds up a 2-D convolution for each plane of the filter.
func (c *call) convVolume(x, w *tensor, win window, shape []int) (sum *tensor) {
	x = c.padded(x, []int{0, 0, win.before[0], 0, 0}, []int{0, 0, win.after[0], 0, 0}, nil)
	for k := range win.size[0] {
		options, first, earlier := win.axes(1, 3).options(c.groups()), k*win.dilation[0], sum
		if sum != nil {
			options = append(options, tenon.Residual(sum))
		}
		c.Nested(func(s *tenon.Scope) {
			planes := s.SliceStep(x, 2, first, first+(shape[2]-1)*win.stride[0]+1, win.stride[0])
			sum = s.Return(s.Conv2D(asImages(s, planes), plane(s, w, k), nil, options...))
		})
		earlier.Free()
	}
	return asVolumes(c.Scope, sum, shape[0], shape[2])
}

func convTranspose(c *call) *value {
	x, w := c.input(0), c.input(1)
	if len(w.shape) < 3 || len(w.shape) > 5 {
		c.refuse("a filter of the shape %v", w.shape)
	}
	win, axes := c.statedWindow(x.shape, w.shape[2:]), len(w.shape)-2
	extra, wanted, mode := c.perAxis("output_padding", axes, 0), c.Ints("output_shape"), c.autoPad()
	shape, whole, direct := []int{x.shape[0], w.shape[1] * c.Int("group", 1)}, []int{}, axes < 3
	for i, length := range x.shape[2:] {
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
	if slices.Min(shape[2:]) < 1 {
		c.fail("the padding leaves a result of the shape %v", shape)
	}
	kinds := []convolver{(*tenon.Scope).ConvTranspose1D, (*tenon.Scope).ConvTranspose2D}
	if direct {
		return c.pendingConv(shape, kinds[axes-1], win.options(c.groups(), tenon.OutputPadding(extra...)))
	}
	before, after := make([]int, axes+2), make([]int, axes+2)
	for i := range axes {
		before[i+2], after[i+2], win.before[i], win.after[i] = -win.before[i], extra[i]-win.after[i], 0, 0
	}
	if axes < 3 {
		return c.withBias(c.padded(kinds[axes-1](c.Scope, c.x(0), c.x(1), nil, win.options(c.groups())...), before, after, nil))
	}
	images, filter, sum := asImages(c.Scope, c.x(0)), c.x(1), c.Zeros(c.x(0).Type(), slices.Concat(shape[:2], whole)...)
	for k := range win.size[0] {
		c.Nested(func(s *tenon.Scope) {
			first, depth := k*win.dilation[0], x.shape[2]
			planes := s.SliceStep(sum, 2, first, first+(depth-1)*win.stride[0]+1, win.stride[0])
			y := s.ConvTranspose2D(images, plane(s, filter, k), nil, win.axes(1, 3).options(c.groups())...)
			s.Copy(planes, s.Add(planes, asVolumes(s, y, shape[0], depth)))
		})
	}
	return c.withBias(c.padded(sum, before, after, nil))
}
