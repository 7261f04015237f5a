package gpu

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

const (
	residentWarps = 8 // the most in a block
	// A narrow tile's warps multiply alone. Four warps of a wide one multiply together, and so read the weights once.
	narrowTile, wideTile = 32, 64
	// A filter of 3×3 takes 9 steps for each slice of its channels.
	deepBatch = 9
)

// A residentCut shares a problem among the blocks and warps of conv_resident.cu.
type residentCut struct {
	channels               int // of a tile
	depth                  int // steps whose loads are in flight together
	pixelWarps, blockParts int // a block's warps along the pixels, and along the terms
	cluster                int // blocks along the terms
	pixelBlocks            int
	time                   float64 // an estimate, in microseconds
}

func (cut residentCut) parts() int { return cut.blockParts * cut.cluster }

// blocksInRegisters is how many of the largest blocks a multiprocessor's registers hold.
func (c *residentConv) blocksInRegisters(cut residentCut) int {
	switch {
	case cut.depth == deepBatch:
		return 1
	case c.terms.width == residentVec && cut.depth*cut.channels <= wideTile:
		return 3
	}
	return 2
}

// depths gives few choices, as each is a kernel to compile.
func (c *residentConv) depths(cut residentCut) []int {
	switch steps := op.CeilDiv(c.steps, cut.parts()); {
	case c.terms.width == 1 || c.steps == 1:
		return []int{1}
	case c.terms.width == 2:
		return []int{3}
	case steps <= 2:
		return []int{2}
	case steps <= 4:
		return []int{4}
	}
	return []int{4, deepBatch}
}

// cuts lists the ways that the hardware can follow.
func (c *residentConv) cuts() (cuts []residentCut) {
	const mostCluster = 8
	mostParts := 1
	if c.terms.width == residentVec {
		mostParts = c.steps
	}
	var cut residentCut
	for _, cut.channels = range []int{narrowTile, wideTile}[:1+oneIf(c.OutChannels/c.Groups > narrowTile)] {
		for cut.pixelWarps = 1 + 3*oneIf(cut.channels == wideTile); cut.pixelWarps <= residentWarps; cut.pixelWarps *= 2 {
			for cut.blockParts = 1; cut.pixelWarps*cut.blockParts <= residentWarps; cut.blockParts *= 2 {
				for cut.cluster = 1; cut.cluster <= mostCluster && cut.parts() <= mostParts; cut.cluster *= 2 {
					for _, cut.depth = range c.depths(cut) {
						if c.complete(&cut) {
							cuts = append(cuts, cut)
						}
					}
				}
			}
		}
	}
	return cuts
}

// complete works out a cut's blocks and time, and reports whether the hardware can follow it.
func (c *residentConv) complete(cut *residentCut) bool {
	const reserved = 1024 // of shared memory, for each block
	_, _, bytes := c.sharedLayout(*cut)
	room := min(c.blocksInRegisters(*cut)*residentWarps/(cut.pixelWarps*cut.blockParts), (c.SharedBytes+reserved)/(bytes+reserved))
	tiles := op.CeilDiv(int(c.walk.pixels), 16*cut.pixelWarps)
	if room == 0 || cut.parts() > 1 && tiles > math.MaxUint16 {
		return false
	}
	turns := 1 // the tiles that a block takes
	if cut.parts() == 1 {
		turns = op.CeilDiv(tiles, max(room*c.Multiprocessors/c.blocksAcross(*cut), 1))
	}
	cut.pixelBlocks = op.CeilDiv(tiles, turns)
	cut.time = c.estimate(*cut, turns, room)
	return true
}

// estimate predicts a cut's microseconds, where a multiprocessor has room for so many blocks. Its figures
// were fitted on an H200, to chains of the layers of ResNet-50 and MobileNetV3 at several sizes.
func (c *residentConv) estimate(cut residentCut, turns, room int) float64 {
	only := func(applies bool, cost float64) float64 { return cost * float64(oneIf(applies)) }
	blocks, channels := cut.pixelBlocks*c.blocksAcross(cut), float64(cut.channels)
	busiest, warpSteps, blockSteps := op.CeilDiv(blocks, c.Multiprocessors), op.CeilDiv(c.steps, cut.parts()), op.CeilDiv(c.steps, cut.cluster)
	tileSteps := float64(turns * cut.pixelWarps * blockSteps) // of all a block's warps

	// A warp's batches follow one another, and so do the rounds of blocks on a multiprocessor.
	round := 0.285*float64(op.CeilDiv(warpSteps, cut.depth)) + 0.004*float64(cut.depth) +
		channels*(0.0126+only(cut.channels == narrowTile, 0.00192*float64(warpSteps)))
	latency := 0.566 + only(cut.cluster > 1, 0.2) + float64(op.CeilDiv(busiest, room)*turns)*round

	// The busiest multiprocessor's instructions.
	step := 8.3e-5*channels + only(c.terms.width < residentVec, 0.0114/float64(c.terms.width))
	warp := 0.0147*float64(turns) + channels*(only(cut.parts() > 1, 0.000511)+only(cut.cluster > 1, 0.00147))
	work := float64(busiest) * (tileSteps*step + float64(cut.pixelWarps*cut.blockParts)*warp)

	// All the multiprocessors share the L2 cache.
	results := float64(c.walk.pixels) * float64(c.OutChannels*(1+oneIf(c.HasResidual)))
	traffic := float64(blocks)*(0.139+0.000312*float64(blockSteps)*channels+0.0102*tileSteps) + 1.61e-5*results
	return latency + work + traffic/float64(c.Multiprocessors)
}

// pays reports whether a cut should be quicker than the algorithms that copy tiles to shared memory.
func (c *residentConv) pays(cut residentCut) bool {
	padded, err := (&builder{device: c.device}).padConv(c.Conv)
	if err != nil || padded.sourceChannels() < 16 && c.Groups == 1 {
		return true
	}
	phase := padded.phases()[0]
	rival := c.chooseCut(&c.Conv, &phase, mmaTiles).time
	if tilings := padded.patchTilings(&phase); len(tilings) > 0 {
		rival = min(rival, tilings[0].time())
	}
	// Their estimates are for a launch by itself. In a chain of layers they do better, but not on short sums whose channels leave tiles part empty.
	const fewSteps = 4
	if c.steps <= fewSteps && (c.InChannels/c.Groups|c.OutChannels/c.Groups)%wideTile != 0 {
		return cut.time < 1.1*rival
	}
	return cut.time < 0.78*rival
}
