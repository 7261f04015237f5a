package qconv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A stackPlan is for many small images, where much of the work is on padding. A task has a stack of images, and a chunk is
// one pixel of each. All its windows meet the padding alike, so it can leave out the taps before the first real one and after the last.
type stackPlan struct {
	plan
	groups, stacks int      // of images
	spans          [][2]int // for each pixel, its first step and its last
	places         [chunkPixels]uint32
}

func planStacks(m *host.Machine, d *op.QuantizedConv) (*backend.Plan, error) {
	const mostPixels, mostImageBytes, leastSkipped = 64, 8 << 10, 8
	p := &stackPlan{plan: newPlan(m, d), groups: op.CeilDiv(d.N, groupPixels)}
	pixels := d.Out[0] * d.Out[1]
	switch {
	case pixels > mostPixels || patchSize(d, pixels) > mostImageBytes:
		return nil, backend.Refuse("needs small images")
	case p.kernels.inPatch(d.X, d.XZero).zero != 0 || p.quadTaps > 1:
		return nil, backend.Refuse("needs an input of several channels, whose zero point is its least code")
	case !d.Y.IsNarrow() || d.Residual != op.CodeNone || p.requantize == nil:
		return nil, backend.Refuse("needs vector instructions, and a requantised result without a residual")
	}
	p.patch, p.images, p.tapsFirst = newPatch(d, pixels), chunkPixels, true
	p.stacks = min(op.RoundUp(op.CeilDiv(d.N, chunkPixels), m.Threads), p.groups)
	for i := range p.places {
		p.places[i] = uint32(i * p.patchBytes())
	}
	skipped, tapSteps := 0, p.quads*p.parts
	for pixel := range pixels {
		first, last := p.realTaps(pixel)
		p.spans, skipped = append(p.spans, [2]int{first * tapSteps, (last+1)*tapSteps - 1}), skipped+(d.Taps()-1-last+first)*tapSteps
	}
	built := p.build(m, p.stacks, p.compute)
	built.Reluctant = skipped < pixels*max(leastSkipped, p.stepCount()/8) || d.N < chunkPixels/2*m.Threads || d.N < chunkPixels
	return built, nil
}

// realTaps returns the first and the last tap of a pixel that are not in the padding, or any one if all are.
func (p *stackPlan) realTaps(pixel int) (first, last int) {
	for tap := p.Taps() - 1; tap >= 0; tap-- {
		_, inRows := p.Source(0, pixel/p.Out[1], tap/p.Size[1])
		if _, inColumns := p.Source(1, pixel%p.Out[1], tap%p.Size[1]); inRows && inColumns {
			first, last = tap, max(last, tap)
		}
	}
	return first, last
}

func (p *stackPlan) compute(call *backend.Call, _, worker, stack int) {
	image := stack * p.groups / p.stacks * groupPixels
	images := min((stack+1)*p.groups/p.stacks*groupPixels, p.N) - image
	own, patches, packed := p.memory(call, worker)
	p.fillPatches(call, patches, image, images, 0, p.Out[0]-1, 0, p.inputBlocks)

	pixels, allBlocks := len(p.spans), op.CeilDiv(p.OutChannels, op.Lanes)
	planeBytes, codes := pixels*p.y.pixelBytes, &own.residual // The scratch for a residual is free to take the codes.
	finish := p.constants
	finish.sums, finish.factors, finish.fours = &own.sums[0][0][0], &own.factors[0], op.CeilDiv(images, 4)
	finish.y, finish.yBlock = unsafe.Pointer(codes), len(codes[0])*op.Lanes
	for tile := range p.tiles {
		weights, firstBlock := packed.Add(tile*p.tileBytes()), tile*p.width/op.Lanes
		biasLater := p.startTile(call, own, tile, backend.Slice[int32](weights, p.width))
		finish.blocks = min(p.width/op.Lanes, allBlocks-firstBlock)
		y := call.Args[op.QuantizedY].Add((image*allBlocks + firstBlock) * planeBytes)
		for pixel, span := range p.spans {
			window := (pixel/p.Out[1]*p.Stride[0]*p.columns + pixel%p.Out[1]*p.Stride[1]) * p.depth
			p.multiply(product{
				patch: patches.Add(p.firstBlock(tile)*p.blockBytes + window).Host(), places: &p.places[0], groups: op.CeilDiv(images, groupPixels),
				steps: &p.steps[span[0]], lastStep: &p.steps[span[1]], weights: weights.Add((1 + span[0]) * 4 * p.width).Host(),
				start: &own.start[0], sums: &own.sums[0][0][0],
			})
			for i := 0; biasLater && i < images; i++ {
				p.addBias(call, own, chunk{image: image + i, block: firstBlock, pixel: pixel, pixels: 1, first: i})
			}
			p.requantize(finish)
			for block := range finish.blocks {
				from, to := unsafe.Pointer(&codes[block]), y.Add(block*planeBytes+pixel*p.y.pixelBytes).Host()
				if p.Y == op.CodeUint4 {
					spread[[4]byte](to, from, images, allBlocks*planeBytes)
				} else {
					spread[[8]byte](to, from, images, allBlocks*planeBytes)
				}
			}
		}
	}
}

// spread copies adjacent blocks to places that are so many bytes apart.
func spread[Block any](to, from unsafe.Pointer, count, distance int) {
	for i, block := range unsafe.Slice((*Block)(from), count) {
		*(*Block)(unsafe.Add(to, i*distance)) = block
	}
}
