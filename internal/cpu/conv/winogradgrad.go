package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A winogradGrad is the filter gradient Gᵀ[Σ (Bᵀ·x·B) ⊙ (A·dy·Aᵀ)]G, summed over the cells.
type winogradGrad struct {
	*winograd
	jobs      *partials
	x, y      *cellReader
	wholeCell []combPair // the one phase of y
	columns   []int
	sums      planeSet // with a row for each of x's columns
}

func planWinogradGrad(w *winograd) *backend.Plan {
	blockDepth := evenPart(op.CeilDiv(w.depth, w.lanes), w.winogradGradDepth/w.sourceSpacing/w.lanes) * w.lanes
	g := &winogradGrad{winograd: w, jobs: w.newPartials(w.cells, w.winogradGradCells, blockDepth)}
	t, cell := &g.jobs.tiling, newReach(w.side, w.side, 1, 0)
	x := w.newPatch(w.source, t, w.reaches, min(blockDepth, w.depth)*w.sumSize, false)
	y := w.newPatch(w.target, t, [2]reach{cell, cell}, w.pitch, w.target.channels%w.lanes == 0)
	g.x = w.newCellReader(w.transforms.input, x, t, w.sourceSpacing, blockDepth)
	g.y = w.newCellReader(w.transforms.outputGrad, y, t, 1, w.panels[0].channels)
	whole := []comb{{offsets: cell.offsets}}
	g.wholeCell, g.columns = pairCombs(whole, whole), g.x.columns(min(blockDepth, w.depth))
	g.sums = w.newPlaneSet(len(g.columns), w.pitch)
	return g.jobs.plan(g.run)
}

func (g *winogradGrad) run(call *backend.Call, _, worker, task int) {
	j := g.jobs.job(call, task)
	inputs, gradients, sums := g.x.planes.at(call, worker), g.y.planes.at(call, worker), g.sums.planes.at(call, worker)
	pr := product{
		rows: j.channels * len(g.phases), vectors: j.vectors,
		aRows: &g.columns[0], aDepth: &g.x.rows[0], bStep: g.y.pitch, cRows: &g.sums.rows[0],
	}
	for index := j.firstTile; index < j.endTile; index++ {
		t := g.jobs.at(index)
		pr.depth = t.size.points()
		g.x.read(inputs, g.x.load(call, worker, &t, j.firstChannel, j.channels), g.phases, pr.depth, j.channels)
		g.y.read(gradients, g.y.load(call, worker, &t, j.first, j.panel.channels), g.wholeCell, pr.depth, j.panel.channels)
		for plane := range g.planes() {
			pr.a, pr.b = unsafe.Add(inputs, plane*g.x.plane), unsafe.Add(gradients, plane*g.y.plane)
			pr.c = unsafe.Add(sums, plane*g.sums.plane)
			if index > j.firstTile {
				pr.finish.addend = pr.c
			}
			pr.prefetch(stretchAt(pr.b, g.y.plane).next())
			g.multiply(g.kernel, &pr)
		}
		if j.biasSums != nil {
			// The second row of A is all ones, so plane (1, 1) holds each cell's plain sum.
			cellSums := unsafe.Add(gradients, (g.span+1)*g.y.plane)
			g.jobs.addRows(j.biasSums, cellSums, pr.depth, g.y.pitch, j.vectors, index > j.firstTile)
		}
	}
	tapStep := g.sourceSpacing * g.pitch
	back := transform{vectors: j.vectors, srcRow: g.span * g.sums.plane, srcCol: g.sums.plane, dstRow: g.Size[1] * tapStep, dstCol: tapStep}
	for row := range pr.rows {
		channel, ph := row/len(g.phases), g.phases[row%len(g.phases)]
		firstTap := ph.rows.taps[0]*g.Size[1] + ph.cols.taps[0]
		back.src, back.dst = unsafe.Add(sums, row*g.pitch), unsafe.Add(j.sums, (channel*g.Taps()+firstTap)*g.pitch)
		g.transforms.filterGrad(back)
	}
}
