package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A winogradGrad is the filter gradient Gᵀ[Σ (Bᵀ·x·B) ⊙ (A·dy·Aᵀ)]G, summed over the cells.
type winogradGrad struct {
	*winograd
	jobs                    *partials
	x, y                    *patch
	xCells, yCells          []int
	inputs, gradients, sums planeSet
	channels                []int // offsets in a row of inputs
}

func planWinogradGrad(w *winograd) *backend.Plan {
	blockDepth := evenPart(op.CeilDiv(w.depth, w.lanes), w.winogradGradDepth/w.lanes) * w.lanes
	g := &winogradGrad{winograd: w, jobs: w.newPartials(w.cells, w.winogradGradCells, blockDepth)}
	t, cell := &g.jobs.tiling, newReach(w.side, w.side, 1, 0)
	g.x = w.newPatch(w.source, t, w.reaches, min(blockDepth, w.depth)*w.sumSize, false)
	g.y = w.newPatch(w.target, t, [2]reach{cell, cell}, w.pitch, w.target.channels%w.lanes == 0)
	g.xCells, g.yCells = offsets(t.tile, g.x.pointSteps()), offsets(t.tile, g.y.pointSteps())
	g.inputs, g.gradients = w.newPlaneSet(t.tile.points(), blockDepth*w.sumSize), w.newPlaneSet(t.tile.points(), w.pitch)
	g.sums, g.channels = w.newPlaneSet(blockDepth, w.pitch), multiples(blockDepth, w.sumSize)
	return g.jobs.plan(g.run)
}

func (g *winogradGrad) run(call *backend.Call, _, worker, task int) {
	j := g.jobs.job(call, task)
	inputs, gradients, sums := g.inputs.memory.at(call, worker), g.gradients.memory.at(call, worker), g.sums.memory.at(call, worker)
	pr := product{
		rows: j.channels, vectors: j.vectors,
		aRows: &g.channels[0], aDepth: &g.inputs.rows[0], bStep: g.pitch, cRows: &g.sums.rows[0],
	}
	for index := j.firstTile; index < j.endTile; index++ {
		t := g.jobs.at(index)
		pr.depth = t.size.points()
		x := g.x.load(call, worker, &t, j.firstChannel, j.channels)
		g.transformCells(g.transforms.input, &g.inputs, inputs, g.x, x, g.xCells[:pr.depth], j.channels)
		y := g.y.load(call, worker, &t, j.first, j.panel.channels)
		g.transformCells(g.transforms.outputGrad, &g.gradients, gradients, g.y, y, g.yCells[:pr.depth], j.panel.channels)
		for plane := range g.planes() {
			pr.a, pr.b = unsafe.Add(inputs, plane*g.inputs.plane), unsafe.Add(gradients, plane*g.gradients.plane)
			pr.c = unsafe.Add(sums, plane*g.sums.plane)
			if index > j.firstTile {
				pr.finish.addend = pr.c
			}
			pr.prefetch(stretchAt(pr.b, g.gradients.plane).next())
			g.multiply(g.kernel, &pr)
		}
		if j.biasSums != nil {
			// The second row of A is all ones, so plane (1, 1) holds each cell's plain sum.
			cellSums := unsafe.Add(gradients, (g.span+1)*g.gradients.plane)
			g.jobs.addRows(j.biasSums, cellSums, pr.depth, g.pitch, j.vectors, index > j.firstTile)
		}
	}
	back := transform{vectors: j.vectors, srcRow: g.span * g.sums.plane, srcCol: g.sums.plane, dstRow: 3 * g.pitch, dstCol: g.pitch}
	for channel := range j.channels {
		back.src, back.dst = unsafe.Add(sums, channel*g.pitch), unsafe.Add(j.sums, channel*9*g.pitch)
		g.transforms.filterGrad(back)
	}
}
