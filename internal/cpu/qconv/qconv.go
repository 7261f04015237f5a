// Package qconv computes quantised convolutions on the CPU.
//
// A task widens the rows of an image that its pixels read into a patch of
// bytes, unsigned except on Arm, padded with the zero point (patch.go). A kernel
// multiplies that by a tile of the filter in signed bytes (filter.go), and the sums
// are finished while they are in the first cache (output.go). Many small images
// go through the same steps a pixel at a time (stacks.go).
package qconv

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms to a machine.
func Register(m *host.Machine) {
	m.Register(op.FamilyQuantizedConv, algorithms(m)...)
	m.Register(op.FamilyRecoding, backend.For("blocks", func(d op.Recoding) (*backend.Plan, error) { return planRecoding(m, d), nil }))
}

func algorithms(m *host.Machine) []backend.Algorithm {
	return []backend.Algorithm{
		backend.For("stacks", func(d op.QuantizedConv) (*backend.Plan, error) { return planStacks(m, &d) }),
		backend.For("patches", func(d op.QuantizedConv) (*backend.Plan, error) { return planPatches(m, &d) }),
		backend.For("direct", planDirect),
	}
}

// A plan cuts the result into tasks: a band of one image's pixels or several small images, for a share of the tiles.
type plan struct {
	*op.QuantizedConv
	kernels kernelSet
	filter
	patch
	output
	bandPixels, bands, shareTiles, shares int
	images                                int      // in a task
	steps                                 []uint32 // for each step of a tile, its place in a window

	// The workspace holds the packed filter, unless that is constant, and then each worker's scratch memory.
	scratchStart, scratchBytes int
	overflow                   overflowFlag // comes last
}

// scratch starts a worker's memory. The patch and the places of its pixels follow.
type scratch struct {
	sums     [mostBlocks][chunkPixels][op.Lanes]int32
	residual [mostBlocks][chunkPixels][op.Lanes]byte
	start    [mostBlocks * op.Lanes]int32
	factors  [mostBlocks]factors
}

const (
	mostBlocks     = 8  // in a tile
	bandUnit       = 12 // pixels: whole groups for the product, and fours for requantising
	cacheLine      = 64
	mostPatchBytes = 64 << 20
)

func newPlan(m *host.Machine, d *op.QuantizedConv) plan {
	k := chooseKernels(m.ISA)
	return plan{QuantizedConv: d, kernels: k, filter: newFilter(d, &k), output: newOutput(d, &k)}
}

func planPatches(m *host.Machine, d *op.QuantizedConv) (*backend.Plan, error) {
	if patchSize(d, max(d.Out[1], bandUnit)) > mostPatchBytes {
		return nil, backend.Refuse("needs the rows under a window to take at most %s", backend.FormatBytes(mostPatchBytes))
	}
	p := newPlan(m, d)
	p.cut(m.Threads)
	return p.build(m, op.CeilDiv(d.N, p.images)*p.bands*p.shares, p.compute), nil
}

// build lays out the workspace, and returns a plan that runs so many tasks.
func (p *plan) build(m *host.Machine, tasks int, compute host.Task) *backend.Plan {
	p.steps = p.stepPlaces()
	built, pack := &backend.Plan{}, host.Task(p.packTask)
	if p.ConstFilter {
		built.Packing = p.packing()
	} else {
		p.scratchStart = p.tiles * p.tileBytes()
	}
	p.scratchBytes = op.RoundUp(scratchBytes+p.images*(p.patchBytes()+4*p.bandPixels)+4*groupPixels, cacheLine)
	p.overflow = overflowFlag(op.RoundUp(p.scratchStart+m.Threads*p.scratchBytes, cacheLine))
	built.Workspace = int(p.overflow) + cacheLine
	built.Run = func(s backend.Stream, call *backend.Call) error {
		if !p.ConstFilter {
			host.For(s, p.tiles, pack, call, 0)
		}
		p.overflow.in(call).Store(false)
		host.For(s, tasks, compute, call, 0)
		return p.overflow.err(call)
	}
	return built
}

// memory returns a worker's own memory, and the packed filter.
func (p *plan) memory(call *backend.Call, worker int) (own *scratch, patches, packed backend.Ptr) {
	start, packed := call.Workspace.Add(p.scratchStart+worker*p.scratchBytes), call.Workspace
	if p.ConstFilter {
		packed = call.Args[op.QuantizedW]
	}
	return (*scratch)(start.Host()), start.Add(scratchBytes), packed
}

// cut makes enough tasks to share out evenly, with patches that stay in the second cache.
func (p *plan) cut(threads int) {
	const leastWork, bestPatchBytes, leastBand = 1 << 21, 256 << 10, 4 * chunkPixels
	pixels := p.Out[0] * p.Out[1]
	work := p.N * pixels * p.tiles * p.tileBytes()
	wanted := min(4*threads, op.CeilDiv(work, leastWork))
	if threads == 1 {
		wanted = 1
	}
	p.bands = max(min(op.CeilDiv(wanted, p.N), pixels/leastBand), 1)
	for ; ; p.bands *= 2 {
		p.bandPixels = op.RoundUp(op.CeilDiv(pixels, p.bands), bandUnit)
		if p.patch = newPatch(p.QuantizedConv, p.bandPixels); p.patchBytes() <= bestPatchBytes || p.bandPixels <= max(p.Out[1], bandUnit) {
			break
		}
	}
	p.bands = op.CeilDiv(pixels, p.bandPixels)
	p.shareTiles = op.CeilDiv(p.tiles, op.CeilDiv(wanted, p.N*p.bands))
	p.shares, p.images = op.CeilDiv(p.tiles, p.shareTiles), 1
	if p.bands == 1 { // Small images share the work of starting a tile, and fill each other's groups.
		const mostPixels, firstCacheBytes = 1536, 20 << 10
		p.images = max(min(p.N/wanted, mostPixels/pixels, firstCacheBytes/p.patchBytes()), 1)
		p.images = op.CeilDiv(p.N, min(op.RoundUp(op.CeilDiv(p.N, p.images), threads), p.N)) // Each thread gets as many tasks.
	}
}

func (p *plan) compute(call *backend.Call, _, worker, task int) {
	firstTile, image := task%p.shares*p.shareTiles, task/p.shares/p.bands*p.images
	firstPixel := task / p.shares % p.bands * p.bandPixels
	endTile, pixels := min(firstTile+p.shareTiles, p.tiles), min(p.bandPixels, p.Out[0]*p.Out[1]-firstPixel)

	own, bytes, packed := p.memory(call, worker)
	images := min(p.images, p.N-image)
	places := backend.Slice[uint32](bytes.Add(p.images*p.patchBytes()), images*pixels+groupPixels-1)
	p.placePixels(places, firstPixel, pixels, images)
	firstRow, lastRow, firstBlock, endBlock := firstPixel/p.Out[1], (firstPixel+pixels-1)/p.Out[1], p.firstBlock(firstTile), p.firstBlock(endTile-1)+p.blocks
	p.fillPatches(call, bytes, image, images, firstRow, lastRow, firstBlock, endBlock)

	for tile := firstTile; tile < endTile; tile++ {
		weights := packed.Add(tile * p.tileBytes())
		biasLater := p.startTile(call, own, tile, backend.Slice[int32](weights, p.width))
		args := product{
			patch: bytes.Add(p.firstBlock(tile) * p.blockBytes).Host(), weights: weights.Add(4 * p.width).Host(),
			steps: &p.steps[0], lastStep: &p.steps[len(p.steps)-1], start: &own.start[0], sums: &own.sums[0][0][0],
		}
		c := chunk{image: image, block: tile * p.width / op.Lanes, pixel: firstPixel}
		for at := 0; at < images*pixels; {
			count := min(chunkPixels, images*pixels-at)
			if pixels%4 != 0 { // Requantising is fast only for whole fours.
				count = min(count, firstPixel+pixels-c.pixel)
			}
			args.places, args.groups = &places[at], op.CeilDiv(count, groupPixels)
			p.multiply(args)
			at += count
			for c.first = 0; c.first < count; c.first += c.pixels {
				c.pixels = min(count-c.first, firstPixel+pixels-c.pixel)
				p.finishChunk(call, own, c, biasLater)
				if c.pixel += c.pixels; c.pixel == firstPixel+pixels {
					c.image, c.pixel = c.image+1, firstPixel
				}
			}
		}
	}
}
