package qconv

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

const scratchBytes = int(unsafe.Sizeof(scratch{}))

// An output is how sums become the result.
type output struct {
	y, residual unsigned
	biasVaries  bool // between the pixels of a channel
	safeBias    int
	requantize  func(requantizing)
	constants   requantizing
}

func newOutput(d *op.QuantizedConv, k *kernelSet) output {
	s := d.BiasStrides
	o := output{
		y: k.unsigned(d.Y, d.YZero), residual: k.unsigned(d.Residual, d.ResidualZero),
		safeBias: d.SafeBias(), biasVaries: d.HasBias && (s[0]*(d.N-1) != 0 || s[2]*(d.Out[0]-1) != 0 || s[3]*(d.Out[1]-1) != 0),
	}
	_, high := d.Y.Range()
	o.requantize = k.requantize[o.y.pixelBytes/op.Lanes][min(d.Residual, 1)]
	o.constants = requantizing{
		yBlock: d.Out[0] * d.Out[1] * o.y.pixelBytes, residualZero: uint64(o.residual.zero),
		high: uint64(math.Float32bits(float32(high - d.YZero))), zero: uint64(o.y.zero) * 0x00010001, flip: o.y.flip,
	}
	if d.ReLU {
		o.constants.low = uint64(o.y.zero) * 0x01010101
	}
	return o
}

// startTile gives each channel its bias, less the share of the input's zero point, and its factors. It leaves
// the bias for later, where each addition is checked, if that differs between pixels or is large enough to overflow.
func (p *plan) startTile(call *backend.Call, own *scratch, tile int, weightSums []int32) (biasLater bool) {
	bias := func(channel int) int {
		return load(op.CodeInt32, call.Args[op.QuantizedBias], channel*p.BiasStrides[1])
	}
	biasLater = p.biasVaries
	for channel := tile * p.width; p.HasBias && !biasLater && channel < min((tile+1)*p.width, p.OutChannels); channel++ {
		b := bias(channel)
		biasLater = max(b, -b) > p.safeBias
	}
	zero := int32(p.kernels.inPatch(p.X, p.XZero).zero)
	for lane, sum := range weightSums {
		channel, f := tile*p.width+lane, &own.factors[lane/op.Lanes]
		own.start[lane], f.sum[lane%op.Lanes], f.residual[lane%op.Lanes] = -zero*sum, 0, 0
		if channel >= p.OutChannels {
			continue
		}
		if p.HasBias && !biasLater {
			own.start[lane] += int32(bias(channel))
		}
		if p.Y != op.CodeInt32 {
			f.sum[lane%op.Lanes] = multiplier(call, channel)
		}
		if p.Y != op.CodeInt32 && p.Residual != op.CodeNone {
			f.residual[lane%op.Lanes] = float32(call.Scalars[0])
		}
	}
	return biasLater
}

// A chunk is some adjacent pixels of the result, from a block of channels to the end of its tile.
type chunk struct {
	image, block, pixel, pixels int
	first                       int // where they start among the sums
}

func (p *plan) finishChunk(call *backend.Call, own *scratch, c chunk, addsBias bool) {
	all, area := op.CeilDiv(p.OutChannels, op.Lanes), p.Out[0]*p.Out[1]
	blocks, at := min(p.width/op.Lanes, all-c.block), (c.image*all+c.block)*area+c.pixel
	if addsBias {
		p.addBias(call, own, c)
	}
	if p.Y == op.CodeInt32 {
		for block := range blocks {
			p.storeSums(call, own.sums[block][c.first:][:c.pixels], at+block*area, p.OutChannels-(c.block+block)*op.Lanes)
		}
		return
	}
	done := 0
	if p.requantize != nil && c.pixels >= 4 {
		if r := &p.residual; p.Residual != op.CodeNone {
			r.widen(widening{
				src: call.Args[op.QuantizedResidual].Add(at * r.pixelBytes).Host(), dst: unsafe.Pointer(&own.residual),
				pixels: c.pixels, rows: blocks, srcSkip: (area - c.pixels) * r.pixelBytes, dstRow: chunkPixels * op.Lanes, flip: r.flip,
			})
		}
		args := p.constants
		args.sums, args.residual, args.factors = &own.sums[0][c.first][0], &own.residual[0][0][0], &own.factors[0]
		args.y, args.blocks, args.fours = call.Args[op.QuantizedY].Add(at*p.y.pixelBytes).Host(), blocks, c.pixels/4
		p.requantize(args)
		done = 4 * args.fours
	}
	for pixel := done; pixel < c.pixels; pixel++ {
		for lane := range blocks * op.Lanes {
			block := lane / op.Lanes
			finish(p.QuantizedConv, call, int(own.sums[block][c.first+pixel][lane%op.Lanes]), c.block*op.Lanes+lane, (at+block*area+pixel)*op.Lanes+lane%op.Lanes)
		}
	}
}

func (p *plan) addBias(call *backend.Call, own *scratch, c chunk) {
	s, first := p.BiasStrides, c.block*op.Lanes
	for i := range c.pixels {
		at := c.image*s[0] + (c.pixel+i)/p.Out[1]*s[2] + (c.pixel+i)%p.Out[1]*s[3]
		for lane := range min(p.width, p.OutChannels-first) {
			sum := &own.sums[lane/op.Lanes][c.first+i][lane%op.Lanes]
			*sum = p.overflow.add(call, *sum, int32(load(op.CodeInt32, call.Args[op.QuantizedBias], at+(first+lane)*s[1])))
		}
	}
}

// storeSums writes pixels of one block, which holds so many real channels, or more than 8.
func (p *plan) storeSums(call *backend.Call, sums [][op.Lanes]int32, at, channels int) {
	pixels := func(operand int) [][op.Lanes]int32 {
		return backend.Slice[[op.Lanes]int32](call.Args[operand].Add(at*4*op.Lanes), len(sums))
	}
	if p.Residual != op.CodeNone {
		for i, residual := range pixels(op.QuantizedResidual) {
			for lane, r := range residual[:min(channels, op.Lanes)] {
				sums[i][lane] = p.overflow.add(call, sums[i][lane], r)
			}
		}
	}
	for i := 0; p.ReLU && i < len(sums); i++ {
		for lane, v := range &sums[i] {
			sums[i][lane] = max(v, 0)
		}
	}
	copy(pixels(op.QuantizedY), sums)
}
