package conv

import "github.com/tenon/tenon/internal/backend"

const (
	// A tile of Y's gradient is read once for every few rows of sums, so it should stay in the first-level cache.
	gradientTileBytes = 24 << 10
	gradientRows      = 576 // of sums in a job
)

// A filterGrad is a filter gradient, computed directly.
type filterGrad struct {
	*partials
	x, y        *patch
	patchRows   []int // offsets in x's patch of a job's channels and taps
	patchPoints []int
	sumRows     []int
}

func planFilterGrad(p *problem) *backend.Plan {
	var reaches [2]reach
	for axis := range reaches {
		reaches[axis] = newReach(p.Stride[axis], p.Size[axis], p.Dilation[axis], p.Pad[axis])
	}
	blockDepth := evenPart(p.depth, gradientRows/p.Taps())
	pitch := spreadPitch(blockDepth * p.sumSize)
	if p.depthwise {
		pitch = p.pitch
	}
	grid := extent{p.N, p.Out[0], p.Out[1]}
	g := &filterGrad{partials: p.newPartials(grid, fitPatch(grid, reaches, pitch, gradientTileBytes/p.pitch, patchBytes), blockDepth)}
	g.x = p.newPatch(p.source, &g.tiling, reaches, pitch, false)
	pixel := newReach(1, 1, 1, 0)
	g.y = p.newPatch(p.target, &g.tiling, [2]reach{pixel, pixel}, p.pitch, p.target.channels*p.sumSize == p.pitch && len(p.panels) == 1)
	// Neighbouring rows take neighbouring channels, which share a cache line.
	// Each table lists those that the last block has first.
	shared := p.depth - (g.blocks-1)*blockDepth
	for _, channels := range [][2]int{{0, shared}, {shared, blockDepth}} {
		for tap := range p.Taps() {
			at := g.x.tap(reaches[0].offsets[tap/p.Size[1]], reaches[1].offsets[tap%p.Size[1]])
			for channel := channels[0]; channel < channels[1]; channel++ {
				g.patchRows, g.sumRows = append(g.patchRows, at+channel*p.sumSize), append(g.sumRows, (channel*p.Taps()+tap)*p.pitch)
			}
		}
	}
	g.patchPoints = offsets(g.tile, g.x.pointSteps())
	return g.plan(g.run)
}

// spreadPitch pads a long row to an odd number of cache lines, so that a walk
// down a column uses every set of the cache.
func spreadPitch(bytes int) int {
	if bytes <= 2*cacheLine {
		return bytes
	}
	return ((bytes+cacheLine-1)/cacheLine | 1) * cacheLine
}

func (g *filterGrad) run(call *backend.Call, _, worker, task int) {
	j := g.job(call, task)
	channels := j.channels
	if g.depthwise {
		channels = j.panel.channels
	}
	pr := product{
		rows: j.channels * g.Taps(), vectors: j.vectors,
		aRows: &g.patchRows[0], aDepth: &g.patchPoints[0], bStep: g.pitch, c: j.sums, cRows: &g.sumRows[0],
	}
	for index := j.firstTile; index < j.endTile; index++ {
		t := g.at(index)
		pr.depth = t.size.points()
		pr.a = g.x.load(call, worker, &t, j.source+j.firstChannel, channels)
		pr.b = g.y.load(call, worker, &t, j.first, j.panel.channels)
		g.multiply(g.kernel, &pr)
		pr.finish.addend = j.sums
		if j.biasSums != nil {
			g.addRows(j.biasSums, pr.b, pr.depth, g.pitch, j.vectors, index > j.firstTile)
		}
	}
}
