package onnx

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// An integerConv waits to learn whether its result is quantised again.
type integerConv struct {
	x, w, bias   *value // the codes, and sums
	from, filter tenon.Quantization
	options      []tenon.Option
	relu         bool
}

// Blocks are codes that lie as the integer convolution reads and writes them.
type blocks struct{ data *value }

const lanes = 8

func init() {
	defineValue("ConvInteger", convInteger, 2, 3)
	markOnHost("for its zero points", "ConvInteger")
	defineValue("QLinearConv", func(c *call) *value {
		x, w, bias := c.operand(0), c.operandAlong(3, 0), c.optional(8)
		if y := c.integerConv(x, w, bias); y != nil {
			return c.quantizeBy(6, y)
		} else if bias != nil {
			bias = computed(c.eval("float32(bias * x * w)", c.x(8), c.x(1), c.x(4)))
		}
		return c.quantizeBy(6, c.delegate("Conv", c.settled(x), c.settled(w), bias))
	}, 1, 2, 4, 5, 6, 7)
}

// quantization fails unless the host knows numbers that the integer convolution takes.
func quantization(t tenon.DType, scale, zero *value) (q tenon.Quantization, ok bool) {
	q.Code = map[tenon.DType]tenon.Code{tenon.Uint8: tenon.CodeUint8, tenon.Int8: tenon.CodeInt8}[t]
	if q.Code == 0 || scale.array == nil || zero != nil && zero.array == nil {
		return q, false
	}
	if q.Scales = tenon.Values[float32](*scale.array); zero != nil {
		q.Zeros = tenon.Values[int](*zero.array)
	}
	const smallest, largest = 1e-12, 1e12 // Three of these stay inside float32.
	return q, len(q.Scales) > 0 && slices.Min(q.Scales) >= smallest && slices.Max(q.Scales) <= largest
}

// quantizedConv returns nil unless the operands are dequantised, the bias in units of the sums.
func (c *call) quantizedConv(x, w, bias *value) *value {
	if bias == nil {
		return c.integerConv(x, w, nil)
	}
	d, ok := pendingAs[*dequantized](bias)
	if !ok || d.codes.dtype != tenon.Int32 || d.scale.array == nil || d.zero != nil && (d.zero.array == nil || slices.Max(d.zero.array.Data) != 0) {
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
	if !ok || !both || len(w.shape) > 4 || in.scale.len() != 1 || filter.axis != 0 || filter.block > 0 {
		return nil
	}
	win, shape := c.convWindow(x, w)
	p := &integerConv{x: in.codes, w: filter.codes, bias: c.settled(bias), options: win.flat().options(c.groups())}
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

func (p *integerConv) convolve(c *call, result tenon.Quantization) tenon.Quantized {
	x := tenon.Quantized{Channels: p.x.shape[1], Quantization: p.from}
	if b, ok := pendingAs[*blocks](p.x); ok {
		x.Data = c.tensor(b.data)
	} else {
		x.Data = toBlocks(c.Scope, c.tensor(p.x))
	}
	options, bias := slices.Clone(p.options), c.tensor(p.bias)
	if p.relu {
		options = append(options, tenon.ReLU)
	}
	if bias != nil {
		bias = c.along(bias, 1, 4)
	}
	return c.QuantizedConv2D(x, tenon.Quantized{Data: c.derive(p.w, "blocks", toBlocks), Channels: p.w.shape[1], Quantization: p.filter}, bias, result, options...)
}

func (p *integerConv) compute(c *call, v *value) *tensor {
	return c.Reshape(c.Dequantize(p.convolve(c, tenon.Quantization{Code: tenon.CodeInt32}), v.dtype), v.shape...)
}

func (p *integerConv) requantized(c *call, v *value, t tenon.DType, result tenon.Quantization) *value {
	b := &blocks{}
	c.timed(p.label(), func() { b.data = computed(p.convolve(c, result).Data) })
	return &value{dtype: t, shape: v.shape, pending: b}
}

// toBlocks takes codes of [N, C, H, W] or [N, C, W].
func toBlocks(s *tenon.Scope, x *tensor) *tensor {
	if x.Rank() == 3 {
		x = s.Unsqueeze(x, 2)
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
	return c.Reshape(c.Permute(c.Slice(pixels, 3, 0, shape[1]), 0, 3, 1, 2), shape...)
}

func (b *blocks) operands() []*value { return []*value{b.data} }

func (b *blocks) label() string { return "Unpack" }

func (b *blocks) compute(c *call, v *value) *tensor { return c.fromBlocks(c.tensor(b.data), v.shape) }

func convInteger(c *call) *value {
	plain := func(i int) *value {
		var zero *value
		if c.has(2 + i) {
			zero = onHost(c.read(c.input(2 + i)))
		}
		return c.dequantize(c.input(i), scalar[float32](1), zero, 0)
	}
	y := c.integerConv(plain(0), plain(1), nil)
	p, ok := pendingAs[*integerConv](y)
	if !ok {
		c.refuse("ConvInteger with a filter of %v%v", c.input(1).dtype, c.input(1).shape)
	}
	return computed(c.fromBlocks(p.convolve(c, tenon.Quantization{Code: tenon.CodeInt32}).Data, y.shape))
}
