package lower

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// An integerConv is a pending convolution of bytes. If the next node quantises its result, the kernel does that too.
type integerConv struct {
	x, w, bias   *value // x and w are codes, and the bias is in units of their product
	from, filter tenon.Quantization
	window       window
	groups       tenon.Option
	relu         bool
}

// Blocks are codes in the layout that the integer convolution reads and writes, with the channels in blocks of eight.
type blocks struct{ data *value }

const lanes = 8

func init() {
	defineValue("ConvInteger", convInteger)
	markOnHost("for its zero points", "ConvInteger")
	markOnHost("for its scales and zero points", "QLinearConv")
	defineValue("QLinearConv", func(c *call) *value {
		x, w, bias := c.dequantize(c.input(0), c.known(1), c.known(2), 1), c.dequantize(c.input(3), c.known(4), c.known(5), 0), c.optional(8)
		if y := c.qLinearLayer(x, w, bias); y != nil {
			return c.quantizeBy(6, y)
		} else if y := c.integerConv(x, w, bias); y != nil {
			return c.quantize(y, c.known(6), c.known(7))
		} else if bias != nil {
			bias = computed(c.eval("float32(bias * x * w)", c.x(8), c.x(1), c.x(4)))
		}
		return c.quantizeBy(6, c.delegate("Conv", c.materialized(x), c.materialized(w), bias))
	})
}

// qLinearLayer returns QLinearConv's result before it is quantised as an integerLayer, or nil.
func (c *call) qLinearLayer(x, w, bias *value) *value {
	in, filter := x.pending.(*dequantized), w.pending.(*dequantized)
	if !in.perTensor() {
		return nil
	}
	win, shape := c.convWindow(x, w, bias)
	return c.dequantizedLayer(in, filter, bias, shape, &win, x.dtype)
}

// known returns an input with its elements on the host, or nil if it is left out.
func (c *call) known(i int) *value { return c.onHost(c.optional(i)) }

// onHost returns v, which may be nil, with its elements on the host.
func (c *call) onHost(v *value) *value {
	if v == nil || v.array != nil {
		return v
	}
	return onHost(c.read(v))
}

// quantization returns a scale and a zero point for the integer convolution. It reports false if they are not on the host, or are out of its range.
func quantization(t tenon.DType, scale, zero *value) (q tenon.Quantization, ok bool) {
	q.Code = map[tenon.DType]tenon.Code{tenon.Uint8: tenon.CodeUint8, tenon.Int8: tenon.CodeInt8}[t]
	if q.Code == 0 || scale.array == nil || zero != nil && zero.array == nil {
		return q, false
	}
	if q.Scales = tenon.Values[float32](*scale.array); zero != nil {
		q.Zeros = tenon.Values[int](*zero.array)
	}
	const smallest, largest = 1e-12, 1e12 // A product of three such scales stays inside float32.
	return q, len(q.Scales) > 0 && slices.Min(q.Scales) >= smallest && slices.Max(q.Scales) <= largest
}

// quantizedConv returns a Conv of two pending DequantizeLinear nodes on the integer kernels, or nil.
func (c *call) quantizedConv(x, w, bias *value) *value {
	in, ok := pendingAs[*dequantized](x)
	filter, both := pendingAs[*dequantized](w)
	switch {
	case ok != both:
		c.explain("Conv runs in floats, as only one of its input and its filter comes straight from DequantizeLinear")
		return nil
	case !ok:
		return nil
	case !in.perTensor() || filter.axis != 0 || filter.block > 0:
		c.explain("Conv runs in floats, as its scales are not one for the input, and one for the filter or each output channel")
		return nil
	}
	win, shape := c.convWindow(x, w, bias)
	y := c.dequantizedLayer(in, filter, bias, shape, &win, x.dtype)
	if y == nil {
		y = c.blockedConv(x, w, bias)
	}
	if y == nil {
		c.explain("Conv runs in floats, as its codes are not bytes, its scales are not constant, or its bias is not in units of its sums")
	}
	return y
}

// blockedConv is quantizedConv for what the fused kernel does not take.
func (c *call) blockedConv(x, w, bias *value) *value {
	if bias == nil {
		return c.integerConv(x, w, nil)
	}
	d, ok := pendingAs[*dequantized](bias)
	if !ok || d.codes.dtype != tenon.Int32 || d.block > 0 || d.scale.array == nil || d.zero != nil && (d.zero.array == nil || slices.ContainsFunc(d.zero.array.Data, func(b byte) bool { return b != 0 })) {
		return nil
	}
	y := c.integerConv(x, w, d.codes)
	p, ok := pendingAs[*integerConv](y)
	units := tenon.Values[float32](*d.scale.array)
	for i := 0; ok && i < w.shape[0]; i++ {
		ok = math.Abs(float64(p.from.Scales[0]*p.filter.Scales[i%len(p.filter.Scales)]/units[i%len(units)])-1) < 1e-6
	}
	if !ok {
		return nil
	}
	return y
}

func (c *call) integerConv(x, w, bias *value) *value {
	in, ok := pendingAs[*dequantized](x)
	filter, both := pendingAs[*dequantized](w)
	if !ok || !both || !in.perTensor() || filter.axis != 0 || filter.block > 0 {
		return nil
	}
	win, shape := c.convWindow(x, w, bias)
	if slices.Contains(shape, 0) || x.len() == 0 {
		return nil
	}
	p := &integerConv{x: in.codes, w: filter.codes, bias: c.materialized(bias), window: win, groups: c.groups()}
	p.from, ok = quantization(in.codes.dtype, in.scale, in.zero)
	if p.filter, both = quantization(filter.codes.dtype, filter.scale, filter.zero); !ok || !both {
		return nil
	}
	return &value{dtype: x.dtype, shape: shape, pending: p}
}

func (p *integerConv) operands() []*value { return []*value{p.x, p.w, p.bias} }

func (p *integerConv) label() string { return "Conv on integers" }

func (p *integerConv) rectified(v *value) *value {
	next := *p
	next.relu = true
	return &value{dtype: v.dtype, shape: v.shape, pending: &next}
}

// convolve runs the convolution, and returns its result of the given shape in blocks. A 3-D result comes as a batch of its planes.
func (p *integerConv) convolve(c *call, shape []int, result tenon.Quantization) tenon.Quantized {
	x, win, channels := tenon.Quantized{Channels: p.x.shape[1], Quantization: p.from}, p.window.flat(), p.w.shape[1]
	if len(shape) == 5 {
		images := p.planesAsChannels(c, shape[2])
		x.Data, x.Channels, win, channels = toBlocks(c.Scope, images), images.Dim(1), win.axes(1, 3), channels*win.size[0]
	} else if b, ok := pendingAs[*blocks](p.x); ok {
		x.Data = c.tensor(b.data)
	} else {
		x.Data = toBlocks(c.Scope, c.tensor(p.x))
	}
	options, bias := win.options(p.groups), c.tensor(p.bias)
	if p.relu {
		options = append(options, tenon.ReLU)
	}
	if bias != nil {
		bias = c.along(bias, 1, 4)
	}
	return c.QuantizedConv2D(x, tenon.Quantized{Data: c.derive(p.w, "blocks", toBlocks), Channels: channels, Quantization: p.filter}, bias, result, options...)
}

// planesAsChannels turns a 3-D convolution into a 2-D one, whose sums are as exact. It returns an image for each plane
// of the result. Each channel of the input becomes one channel for each plane that the window covers there.
func (p *integerConv) planesAsChannels(c *call, depth int) *tensor {
	x, win, taps := c.tensor(p.x), p.window, p.window.size[0]
	n, channels, length, h, w := x.Dim(0), x.Dim(1), x.Dim(2), x.Dim(3), x.Dim(4)
	c.checkRoom(x.Type(), n, channels, depth, taps, h, w)
	// One more plane, of the zero point, stands for all the padding.
	x = c.padded(x, make([]int, 5), []int{0, 0, 1, 0, 0}, c.Full(x.Type(), float64(firstOr(p.from.Zeros, 0))))
	x = c.pick(x, 2, table(c, depth*taps, func(i int) int {
		if at := i/taps*win.stride[0] + i%taps*win.dilation[0] - win.before[0]; at >= 0 && at < length {
			return at
		}
		return length
	}))
	return c.Reshape(c.Transpose(c.Reshape(x, n, channels, depth, taps, h, w), 1, 2), n*depth, channels*taps, h, w)
}

// unflattened gives a batch of images the shape of a convolution's result, which may have one or three spatial axes.
func (c *call) unflattened(images *tensor, shape []int) *tensor {
	if len(shape) == 5 {
		return c.Transpose(c.Reshape(images, shape[0], shape[2], shape[1], shape[3], shape[4]), 1, 2)
	}
	return c.Reshape(images, shape...)
}

func (p *integerConv) compute(c *call, v *value) *tensor {
	return c.unflattened(c.Dequantize(p.convolve(c, v.shape, tenon.Quantization{Code: tenon.CodeInt32}), v.dtype), v.shape)
}

func (p *integerConv) requantized(c *call, v *value, t tenon.DType, result tenon.Quantization) *value {
	b := &blocks{}
	c.timed(p.label(), func() { b.data = computed(p.convolve(c, v.shape, result).Data) })
	return &value{dtype: t, shape: v.shape, pending: b}
}

// toBlocks takes codes of [N, C, H, W] or [N, C, W], or a filter of [N, C, D, H, W], whose planes become channels.
func toBlocks(s *tenon.Scope, x *tensor) *tensor {
	if x.Rank() == 3 {
		x = s.Unsqueeze(x, 2)
	} else if x.Rank() == 5 {
		x = s.Reshape(x, x.Dim(0), x.Dim(1)*x.Dim(2), x.Dim(3), x.Dim(4))
	}
	n, whole, left, h, w := x.Dim(0), x.Dim(1)/lanes, x.Dim(1)%lanes, x.Dim(2), x.Dim(3)
	full := s.Permute(s.Reshape(s.Slice(x, 1, 0, whole*lanes), n, whole, lanes, h, w), 0, 1, 3, 4, 2)
	if left == 0 {
		return s.Contiguous(full)
	}
	y := s.Zeros(x.Type(), n, whole+1, h, w, lanes)
	s.Copy(s.Slice(y, 1, 0, whole), full)
	s.Copy(s.Slice(s.Slice(y, 1, whole, whole+1), 4, 0, left), s.Unsqueeze(s.Permute(s.Slice(x, 1, whole*lanes, x.Dim(1)), 0, 2, 3, 1), 1))
	return y
}

func (c *call) fromBlocks(data *tensor, shape []int) *tensor {
	pixels := c.Reshape(c.Permute(data, 0, 2, 3, 1, 4), data.Dim(0), data.Dim(2), data.Dim(3), data.Dim(1)*lanes)
	return c.unflattened(c.Permute(c.Slice(pixels, 3, 0, shape[1]), 0, 3, 1, 2), shape)
}

func (b *blocks) operands() []*value { return []*value{b.data} }

func (b *blocks) label() string { return "Unpack" }

func (b *blocks) compute(c *call, v *value) *tensor { return c.fromBlocks(c.tensor(b.data), v.shape) }

// sums returns the exact result.
func (p *integerConv) sums(c *call, shape []int) *tensor {
	return c.fromBlocks(p.convolve(c, shape, tenon.Quantization{Code: tenon.CodeInt32}).Data, shape)
}

func convInteger(c *call) *value {
	win, shape := c.convWindow(c.input(0), c.input(1), nil)
	if y := c.newIntegerLayer(c.input(0), c.optional(2), c.input(1), c.optional(3), shape, &win); y != nil {
		return y
	}
	x, w := c.dequantize(c.input(0), scalar[float32](1), c.known(2), 0), c.dequantize(c.input(1), scalar[float32](1), c.known(3), 0)
	y := c.integerConv(x, w, nil)
	if p, ok := pendingAs[*integerConv](y); ok {
		return computed(p.sums(c, shape))
	}
	return computed(c.Zeros(tenon.Int32, shape...)) // The input or the result is empty.
}
