package conv

import "github.com/tenon/tenon/internal/backend"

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
	blockDepth := evenPart(p.depth, p.gradientRows/p.Taps())
	pitch := spreadPitch(blockDepth * p.sumSize)
	if p.lanewise {
		blockDepth, pitch = p.depth, p.pitch
	}
	grid := extent{p.N, p.Out[0], p.Out[1]}
	g := &filterGrad{partials: p.newPartials(grid, fitPatch(grid, reaches, pitch, p.gradientTileBytes/p.pitch, p.patchBytes), blockDepth)}
	g.x = p.newPatch(p.source, &g.tiling, reaches, pitch, false)
	pixel := newReach(1, 1, 1, 0)
	// A panel of a wider Y is copied if it is read many times, lest its rows collide in the cache.
	mayAlias := p.target.channels/p.Groups%p.lanes == 0 && len(p.panels) == 1 || p.lanewise && p.target.channels%p.lanes == 0
	g.y = p.newPatch(p.target, &g.tiling, [2]reach{pixel, pixel}, p.pitch, mayAlias)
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
	if g.lanewise {
		channels = j.sources
	}
	pr := product{
		rows: j.channels * g.Taps(), vectors: j.vectors,
		aRows: &g.patchRows[0], aDepth: &g.patchPoints[0], bStep: g.y.steps[2], c: j.sums, cRows: &g.sumRows[0],
	}
	for index := j.firstTile; index < j.endTile; index++ {
		t := g.at(index)
		pr.depth = t.size.points()
		pr.a = g.x.load(call, worker, &t, j.source+j.firstChannel, channels)
		pr.b = g.y.load(call, worker, &t, j.first, j.panel.channels)
		if g.y.inPlace {
			pr.prefetch(stretchAt(pr.b, pr.depth*pr.bStep).next())
		}
		g.multiply(g.kernel, &pr)
		pr.finish.addend = j.sums
		if j.biasSums != nil {
			g.addRows(j.biasSums, pr.b, pr.depth, pr.bStep, j.vectors, index > j.firstTile)
		}
	}
}
