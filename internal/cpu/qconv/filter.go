package qconv

import (
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A filter describes the packed filter. Each tile has the sum of each channel's
// weights, and then a step for each quad of inputs, tap and part. A tile reads
// the inputs of all its groups, with weights of 0 where they do not belong.
type filter struct {
	width, tiles  int // output channels in a tile
	blocks, quads int // of input channels, that a tile reads
	// A weight less its zero point is the sum of so many parts, each from −limit to limit, and an int8.
	parts, limit int
	multiply     func(product)
	// If the input has one channel, a quad holds it for so many adjacent taps. Otherwise this is 1.
	quadTaps int
	// tapsFirst puts all of a tap's steps before the next tap's. Otherwise all of a quad's come before the next quad's.
	tapsFirst bool
}

func newFilter(d *op.QuantizedConv, k *kernelSet) (best filter) {
	limit, parts := 128, 1
	if k.saturates && d.X != op.CodeUint4 {
		limit = math.MaxInt16 / (2 * math.MaxUint8)
	}
	low, high := d.W.Range()
	for channel := range len(d.WZeros) {
		parts = max(parts, op.CeilDiv(d.WZero(channel)-low, limit), op.CeilDiv(high-d.WZero(channel), min(limit, math.MaxInt8)))
	}
	least, products := math.MaxInt, k.products
	if d.X == op.CodeUint4 && d.W == op.CodeUint4 && k.ofNibbles != nil {
		products = k.ofNibbles
	}
	for i, multiply := range products {
		f := filter{width: (i + 1) * k.lanes, parts: parts, limit: limit, multiply: multiply, quadTaps: quadTaps(d)}
		f.tiles = op.CeilDiv(d.OutChannels, f.width)
		for first := 0; first < d.OutChannels; first += f.width {
			end := groupStart(d, min(first+f.width, d.OutChannels)-1) + d.InChannels/d.Groups
			f.blocks = max(f.blocks, op.CeilDiv(end, op.Lanes)-groupStart(d, first)/op.Lanes)
		}
		f.quads = min(2*f.blocks, op.CeilDiv(d.InChannels, 4))
		// A step loads each pixel once, however wide it is.
		if cost := f.tiles * f.quads * (3*(i+1) + 1); cost < least {
			best, least = f, cost
		}
	}
	return best
}

func quadTaps(d *op.QuantizedConv) int {
	if d.InChannels == 1 && d.Dilation[1] == 1 && d.Size[1] > 1 {
		return 4
	}
	return 1
}

// rowSteps is how many steps a row of the window takes, for each quad of inputs and each part.
func (p *plan) rowSteps() int { return op.CeilDiv(p.Size[1], p.quadTaps) }

// groupStart is the first input of an output channel.
func groupStart(d *op.QuantizedConv, channel int) int {
	return channel / (d.OutChannels / d.Groups) * (d.InChannels / d.Groups)
}

// firstBlock is the first block of inputs that a tile reads.
func (p *plan) firstBlock(tile int) int {
	return min(groupStart(p.QuantizedConv, tile*p.width)/op.Lanes, op.CeilDiv(p.InChannels, op.Lanes)-p.blocks)
}

func (p *plan) stepCount() int { return p.quads * p.Size[0] * p.rowSteps() * p.parts }

func (p *plan) tileBytes() int { return (1 + p.stepCount()) * 4 * p.width }

// step returns the step that has the first part of a quad's tap.
func (p *plan) step(quad, tap int) int {
	switch {
	case p.quadTaps > 1:
		return (tap/p.Size[1]*p.rowSteps() + tap%p.Size[1]/p.quadTaps) * p.parts
	case p.tapsFirst:
		return (tap*p.quads + quad) * p.parts
	}
	return (quad*p.Taps() + tap) * p.parts
}

func (p *plan) stepPlaces() []uint32 {
	places := make([]uint32, p.stepCount())
	for i := range p.quads * p.Taps() * p.parts {
		quad, tap := i/p.parts/p.Taps(), i/p.parts%p.Taps()
		if column := tap % p.Size[1]; column%p.quadTaps == 0 {
			pixel := tap/p.Size[1]*p.Dilation[0]*p.columns + column*p.Dilation[1]
			places[p.step(quad, tap)+i%p.parts] = uint32(quad/2*p.blockBytes + pixel*p.depth + quad%2*4)
		}
	}
	return places
}

func (p *plan) packing() *backend.Packing {
	task := func(call *backend.Call, _, _, tile int) { p.pack(call.Args[0], call.Args[1], tile) }
	packing := &backend.Packing{
		Operand: op.QuantizedW, Bytes: p.tiles * p.tileBytes(),
		Format: fmt.Sprintf("%v less %x, of %d inputs in %d groups, in tiles of %d and %d parts up to %d, %d taps a quad, taps first %v",
			p.W, p.WZeros, p.InChannels, p.Groups, p.width, p.parts, p.limit, p.quadTaps, p.tapsFirst),
		Run: func(s backend.Stream, packed, original backend.Ptr) error {
			host.For(s, p.tiles, task, &backend.Call{Args: []backend.Ptr{packed, original}}, 0)
			return nil
		},
	}
	if p.InChannels/p.Groups%op.Lanes == 0 { // The packed form does not keep the lanes that pad a block.
		packing.Unpack = p.unpack
	}
	return packing
}

func (p *plan) packTask(call *backend.Call, _, _, tile int) {
	p.pack(call.Workspace, call.Args[op.QuantizedW], tile)
}

func (p *plan) pack(packed, original backend.Ptr, tile int) {
	packed = packed.Add(tile * p.tileBytes())
	clear(backend.Slice[byte](packed, p.tileBytes()))
	sums, weights := backend.Slice[int32](packed, p.width), backend.Slice[[4]int8](packed.Add(4*p.width), p.stepCount()*p.width)
	depth, taps := p.InChannels/p.Groups, p.Taps()
	for lane := range min(p.width, p.OutChannels-tile*p.width) {
		channel := tile*p.width + lane
		zero := p.WZero(channel)
		for input := range depth {
			from, quad, inQuad := p.place(channel, input)
			for tap := range taps {
				w, to := load(p.W, original, from+tap*op.Lanes)-zero, p.step(quad, tap)*p.width+lane
				if sums[lane] += int32(w); p.quadTaps > 1 {
					inQuad = tap % p.Size[1] % p.quadTaps
				}
				for range p.parts {
					part := min(max(w, -p.limit), p.limit, math.MaxInt8)
					weights[to][inQuad] = int8(part)
					w, to = w-part, to+p.width
				}
			}
		}
	}
}

// place returns where a weight lies: the lane of its first tap in the original filter,
// its quad among those that its tile reads, and its position in that quad.
func (p *plan) place(channel, input int) (original, quad, inQuad int) {
	read := groupStart(p.QuantizedConv, channel) - p.firstBlock(channel/p.width)*op.Lanes + input
	original = (channel*op.CeilDiv(p.InChannels/p.Groups, op.Lanes)+input/op.Lanes)*p.Taps()*op.Lanes + input%op.Lanes
	return original, read / 4, read % 4
}

// unpack adds each weight's parts to its zero point.
func (p *plan) unpack(_ backend.Stream, original, packed backend.Ptr) error {
	for channel := range p.OutChannels {
		weights := backend.Slice[[4]int8](packed.Add(channel/p.width*p.tileBytes()+4*p.width), p.stepCount()*p.width)
		for input := range p.InChannels / p.Groups {
			to, quad, inQuad := p.place(channel, input)
			for tap := range p.Taps() {
				w, from := p.WZero(channel), p.step(quad, tap)*p.width+channel%p.width
				for range p.parts {
					w, from = w+int(weights[from][inQuad]), from+p.width
				}
				store(p.W, original, to+tap*op.Lanes, w)
			}
		}
	}
	return nil
}
