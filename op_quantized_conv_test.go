package tenon_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// A quantizedProblem is a call of QuantizedConv2D, with its operands in Go.
type quantizedProblem struct {
	x, w, bias, residual     *hostCodes
	result                   tenon.Quantization
	stride, dilation, groups int
	padding                  []int // top, left, bottom, right
	activation               tenon.Activation
}

func drawQuantizedProblem(random *rand.Rand) *quantizedProblem {
	upTo := func(n int) int { return 1 + random.IntN(n) }
	code := func() tenon.Code { return narrowCodes[max(random.IntN(5)-2, 0)] }
	p := &quantizedProblem{stride: upTo(2), dilation: upTo(2), groups: max(upTo(6)-3, 1), result: int32Sums, activation: tenon.Activation(upTo(2) - 1)}
	p.padding = []int{upTo(3) - 1, upTo(3) - 1, upTo(3) - 1, upTo(3) - 1}
	in := []int{1, upTo(20), 32}[random.IntN(3)]
	p.x = drawCodes(random, code(), -1, [4]int{upTo(2), in * p.groups, 4 + upTo(4), 4 + upTo(4)})
	p.w = drawCodes(random, code(), -random.IntN(2), [4]int{upTo(18) * p.groups, in, upTo(3), upTo(3)})
	if random.IntN(3) > 0 {
		p.result = drawCodes(random, code(), -1, [4]int{}).Quantization
		width := func(c tenon.Code) float32 { low, high := c.Range(); return float32(high - low) }
		p.result.Scales[0] *= width(p.x.Code) * width(p.w.Code) / width(p.result.Code) * 2
	}
	broadcast := func(keep int) [4]int {
		shape := p.shape()
		for axis := range shape {
			if axis != keep && random.IntN(2) == 0 {
				shape[axis] = 1
			}
		}
		return shape
	}
	if random.IntN(4) > 0 {
		p.bias = drawCodes(random, tenon.CodeInt8, -1, broadcast(-1))
	}
	if random.IntN(3) == 0 {
		if p.residual = drawCodes(random, code(), -1, broadcast(1)); p.result.Code == tenon.CodeInt32 {
			p.residual.Quantization = p.sumsQuantization()
		}
	}
	return p
}

func (p *quantizedProblem) shape() [4]int {
	shape := [4]int{p.x.shape[0], p.w.shape[0]}
	for axis := 2; axis < 4; axis++ {
		shape[axis] = (p.x.shape[axis]+p.padding[axis-2]+p.padding[axis]-(p.w.shape[axis]-1)*p.dilation-1)/p.stride + 1
	}
	return shape
}

func (p *quantizedProblem) sumsQuantization() tenon.Quantization {
	q := tenon.Quantization{Code: tenon.CodeInt32, Axis: 1}
	for _, scale := range p.w.Scales {
		q.Scales = append(q.Scales, p.x.Scales[0]*scale)
	}
	return q
}

func (p *quantizedProblem) sum(n, out, y, x int) (sum int) {
	_, wZero := p.w.step(out, 0)
	first := out / (p.w.shape[0] / p.groups) * p.w.shape[1]
	eachPosition([4]int{1, p.w.shape[1], p.w.shape[2], p.w.shape[3]}, func(_, in, i, j int) {
		row, col := y*p.stride+i*p.dilation-p.padding[0], x*p.stride+j*p.dilation-p.padding[1]
		if row >= 0 && row < p.x.shape[2] && col >= 0 && col < p.x.shape[3] {
			sum += (p.x.at(n, first+in, row, col) - p.x.Zeros[0]) * (p.w.at(out, in, i, j) - wZero)
		}
	})
	if p.bias != nil {
		sum += p.bias.at(n, out, y, x)
	}
	return sum
}

func (p *quantizedProblem) want() *hostCodes {
	h := &hostCodes{Quantization: p.result, shape: p.shape()}
	if h.Code == tenon.CodeInt32 {
		h.Quantization = p.sumsQuantization()
	}
	eachPosition(h.shape, func(n, c, y, x int) {
		scale, zero := h.step(n, c)
		residual, residualScale := 0, float32(0)
		if p.residual != nil {
			residualScale, residual = p.residual.step(n, c)
			residual = p.residual.at(n, c, y, x) - residual
		}
		v := p.sum(n, c, y, x) + residual
		if h.Code != tenon.CodeInt32 {
			wScale, _ := p.w.step(c, 0)
			steps := float32(float32(v-residual)*(p.x.Scales[0]*wScale/scale)) + float32(float32(residual)*(residualScale/scale))
			v = int(math.RoundToEven(float64(steps))) + zero
		}
		low, high := h.Code.Range()
		if p.activation == tenon.ReLU {
			low = zero
		}
		h.values = append(h.values, min(max(v, low), high))
	})
	return h
}

// prepare uploads the operands, as the views that arrange makes, and returns the call.
func (p *quantizedProblem) prepare(s *scope, arrange func(*scope, *tensor) *tensor) func(*scope) tenon.Quantized {
	upload := func(h *hostCodes) tenon.Quantized {
		q := h.upload(s)
		q.Data = arrange(s, q.Data)
		return q
	}
	x, w := upload(p.x), upload(p.w)
	options := []tenon.Option{tenon.Stride(p.stride), tenon.Dilation(p.dilation), tenon.Padding(p.padding...), tenon.Groups(p.groups), p.activation}
	var bias *tensor
	if p.bias != nil {
		bias = arrange(s, s.Cast(ints(s, p.bias.values, p.bias.shape[:]...), tenon.Int32))
	}
	if p.residual != nil {
		options = append(options, tenon.QuantizedResidual(upload(p.residual)))
	}
	return func(s *scope) tenon.Quantized { return s.QuantizedConv2D(x, w, bias, p.result, options...) }
}

func TestQuantizedConvIsExact(t *testing.T) {
	t.Parallel()
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		arrangements := []func(*scope, *tensor) *tensor{(*scope).Contiguous, (*scope).Keep, awkward, misaligned}
		for seed := range uint64(32) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				p := drawQuantizedProblem(rand.New(rand.NewPCG(seed, 5)))
				want := p.want()
				dt.Do(t, dev, func(s *scope) {
					run := p.prepare(s, arrangements[seed%4])
					y := run(s)
					want.check(t, s, y)
					graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor { return []*tensor{run(s).Data} })
					defer graph.Free()
					y.Data = s.Replay(graph)[0]
					want.check(t, s, y)
				})
			})
		}
	})
}

// filled returns a uint4 tensor with a scale of 1, all of whose integers are v.
func filled(s *scope, v, zero int, shape ...int) tenon.Quantized {
	return s.Quantize(s.Full(tenon.Float32, float64(v-zero), shape...), quantization(tenon.CodeUint4, 1, zero))
}

func TestQuantizedConvKnownAnswers(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		check := func(y tenon.Quantized, want ...float64) {
			t.Helper()
			dt.Equal(t, s, s.Dequantize(y, tenon.Float32), want...)
		}
		ones, pad := filled(s, 1, 0, 1, 1, 3, 3), tenon.Padding(1)
		check(s.QuantizedConv2D(filled(s, 5, 3, 1, 1, 1, 1), ones, nil, int32Sums, pad), 2)

		chained := s.QuantizedConv2D(filled(s, 2, 1, 1, 1, 2, 2), ones, nil, quantization(tenon.CodeUint4, 0.5, 2), pad)
		check(s.QuantizedConv2D(chained, ones, nil, int32Sums, pad), 16, 16, 16, 16)

		bias := tenon.FromSlice(s, []int32{-4, 7}, 2, 1, 1)
		check(s.QuantizedConv2D(filled(s, 5, 3, 1, 0, 1, 1), filled(s, 1, 0, 2, 0, 1, 1), bias, int32Sums, tenon.ReLU), 0, 7)
		check(s.QuantizedConv2D(filled(s, 5, 3, 1, 1, 0, 1), filled(s, 1, 4, 2, 1, 2, 3), bias, int32Sums, pad), -4, 7)
		if y := s.QuantizedConv2D(filled(s, 5, 3, 0, 1, 4, 4), ones, nil, int32Sums); !slices.Equal(y.Shape(), []int{0, 1, 2, 2}) {
			t.Errorf("an empty batch gave %v", y.Shape())
		}
	})
}

func TestKeptQuantizedFilter(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var w tenon.Quantized
		var graph *tenon.Graph
		convolve := func(s *scope, x tenon.Quantized) *tensor {
			y := s.QuantizedConv2D(x, w, nil, quantization(tenon.CodeUint8, 32, 0))
			return s.Mean(s.Dequantize(y, tenon.Float32))
		}
		run := func(s *scope, scale int) *tensor {
			x := filled(s, 1, 0, 1, 32, 8, 8)
			x.Scales = []float32{float32(scale)}
			return convolve(s, x)
		}
		dt.Do(t, dev, func(s *scope) {
			w = filled(s, 1, 0, 64, 32, 1, 1)
			s.Keep(w.Data)
			graph = s.Capture(func(s *scope, _ ...*tensor) []*tensor { return []*tensor{run(s, 3)} })
			if calls := s.Trace(func() { run(s, 3) }); !slices.ContainsFunc(calls, func(c tenon.Call) bool { return strings.HasSuffix(c.Problem, "constant") }) {
				t.Errorf("a kept filter was not taken as constant: %v", calls)
			}
		})
		var inUse []int
		for weight := 1; weight <= 3; weight++ { // Neither new weights nor new scales may meet old copies.
			dt.Do(t, dev, func(s *scope) {
				s.Copy(w.Data, filled(s, weight, 0, 64, 32, 1, 1).Data)
				dt.Equal(t, s, s.Replay(graph)[0], float64(32*3*weight))
				for scale := 10 * weight; scale < 10*weight+10; scale++ {
					dt.Equal(t, s, run(s, scale), float64(32*scale*weight))
				}
			})
			inUse = append(inUse, dev.Memory().InUse)
		}
		w.Data.Free()
		dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, s.Replay(graph)[0], 32*3*3) })
		if graph.Free(); inUse[0] != inUse[2] || dev.Memory().InUse != 0 {
			t.Errorf("the bytes in use were %v, and %d at the end", inUse, dev.Memory().InUse)
		}
	})
}

func TestQuantizedConvNamesWhatIsWrong(t *testing.T) {
	type call struct {
		x, w    tenon.Quantized
		bias    *tensor
		result  tenon.Quantization
		options []tenon.Option
	}
	with := func(options ...tenon.Option) func(*scope, *call) {
		return func(_ *scope, c *call) { c.options = options }
	}
	residual := func(c *call, r tenon.Quantized) { c.options = []tenon.Option{tenon.QuantizedResidual(r)} }
	mistakes := []struct {
		kind   error
		phrase string
		make   func(*scope, *call)
	}{
		{tenon.ErrShape, "divide into Groups of 3", with(tenon.Groups(3))},
		{tenon.ErrShape, "the input has 4 channels, but the filter is for 8", with(tenon.Groups(2))},
		{tenon.ErrShape, "filter or window spans 7, more than the padded input's 5", with(tenon.Dilation(3))},
		{tenon.ErrArgument, "Identity or ReLU", with(tenon.GELU)},
		{tenon.ErrAlgorithm, "absent", with(tenon.Algorithm("absent"))},
		{tenon.ErrArgument, "input's zero point must be from 0 to 15", func(_ *scope, c *call) { c.x.Zeros = []int{16} }},
		{tenon.ErrArgument, "filter's zero point must be from 0 to 15", func(_ *scope, c *call) { c.w.Zeros = []int{0, 256} }},
		{tenon.ErrArgument, "result's zero point must be from 0 to 15", func(_ *scope, c *call) { c.result.Zeros = []int{-1} }},
		{tenon.ErrArgument, "input's scale must be positive", func(_ *scope, c *call) { c.x.Scales = []float32{0} }},
		{tenon.ErrArgument, "filter's scale must be positive", func(_ *scope, c *call) { c.w.Scales = []float32{1, -1} }},
		{tenon.ErrArgument, "result's scale must be positive", func(_ *scope, c *call) { c.result.Scales = []float32{0} }},
		{tenon.ErrArgument, "beyond float32", func(_ *scope, c *call) { c.result.Scales = []float32{1e-40} }},
		{tenon.ErrArgument, "input must have one scale", func(_ *scope, c *call) { c.x.Scales, c.x.Axis = []float32{1, 1, 1, 1}, 1 }},
		{tenon.ErrArgument, "Axis of 0", func(_ *scope, c *call) { c.w.Scales, c.w.Axis = []float32{1, 1, 1, 1}, 1 }},
		{tenon.ErrArgument, "takes no Scales", func(_ *scope, c *call) { c.result.Code = tenon.CodeInt32 }},
		{tenon.ErrType, "result's Code", func(_ *scope, c *call) { c.result = tenon.Quantization{} }},
		{tenon.ErrType, "must be uint4, uint8 or int8", func(s *scope, c *call) {
			c.x = s.Quantize(s.Zeros(tenon.Float32, 1, 4, 5, 5), quantization(tenon.CodeInt32, 1, 0))
		}},
		{tenon.ErrType, "bias must be int32", func(s *scope, c *call) { c.bias = s.Zeros(tenon.Float32) }},
		{tenon.ErrShape, "one for each channel is [2]", func(s *scope, c *call) { c.bias = s.Zeros(tenon.Int32, 7, 1, 1) }},
		{tenon.ErrShape, "each of the 2 channels, not 3", func(s *scope, c *call) { c.bias = s.Zeros(tenon.Int32, 3) }},
		{tenon.ErrArgument, "from QuantizedResidual", func(_ *scope, c *call) { c.options = []tenon.Option{tenon.Residual(c.x.Data)} }},
		{tenon.ErrShape, "residual of [1 4 5 5]", func(_ *scope, c *call) { residual(c, c.x) }},
		{tenon.ErrType, "int32 cannot have a residual of uint4", func(s *scope, c *call) {
			c.result = int32Sums
			residual(c, filled(s, 0, 0, 1, 2, 3, 3))
		}},
		{tenon.ErrArgument, "scales of the sums", func(s *scope, c *call) {
			c.result = int32Sums
			residual(c, s.Quantize(s.Zeros(tenon.Float32, 1, 2, 3, 3), quantization(tenon.CodeInt32, 2, 0)))
		}},
		{tenon.ErrArgument, "33026 terms could overflow", func(s *scope, c *call) {
			c.x = s.Quantize(s.Zeros(tenon.Float32, 1, 33026, 1, 1), quantization(tenon.CodeUint8, 1, 0))
			c.w = c.x
		}},
	}
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, m := range mistakes {
			dt.Fails(t, dev, m.kind, func(s *scope) {
				c := call{x: filled(s, 1, 0, 1, 4, 5, 5), w: filled(s, 1, 0, 2, 4, 3, 3), result: quantization(tenon.CodeUint4, 1, 0)}
				m.make(s, &c)
				s.QuantizedConv2D(c.x, c.w, c.bias, c.result, c.options...)
			}, "QuantizedConv2D", m.phrase)
		}
	})
}
