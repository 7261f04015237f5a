package conv

import (
	"math/bits"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A winogradGrad is the filter gradient Gᵀ[Σ (Bᵀ·x·B) ⊙ (A·dy·Aᵀ)]G, summed over the cells.
// The cells that the transforms would spoil, and those with few gradients, are summed directly.
type winogradGrad struct {
	*winograd
	jobs      *partials
	x, y      *cellReader
	wholeCell []combPair // the one phase of y
	columns   []int
	sums      planeSet // with a row for each of x's columns

	lists                      [3]region // of a cellSorting
	directGradients, directSum region
	// For each row of a job's sums, these are its offset and that of its tap and channel in x's patch.
	sumRows, patchRows []int
}

// A cellSorting divides a tile's work, as offsets in the patches.
type cellSorting struct {
	xCells, yCells []int // of the cells to transform
	// xPixels has the windows to sum directly. Their gradients are copied to adjacent rows.
	xPixels   []int
	gradients unsafe.Pointer
}

func planWinogradGrad(w *winograd) *backend.Plan {
	g := newWinogradGrad(w)
	return g.jobs.plan(g.run)
}

func newWinogradGrad(w *winograd) *winogradGrad {
	// A job transforms all of x for its one panel, so narrow vectors take several kernels' worth.
	w.cutPanels(w.winogradGradPitch)
	blockDepth := evenPart(op.CeilDiv(w.depth, w.lanes), w.winogradGradDepth/w.sourceSpacing/w.lanes) * w.lanes
	g := &winogradGrad{winograd: w, jobs: w.newPartials(w.cells, w.winogradGradCells, blockDepth)}
	t, cell, channels := &g.jobs.tiling, newReach(w.side, w.side, 1, 0), min(blockDepth, w.depth)
	x := w.newPatch(w.source, t, w.reaches, channels*w.sumSize, false)
	y := w.newPatch(w.target, t, [2]reach{cell, cell}, w.pitch, w.target.channels%w.lanes == 0)
	g.x = w.newCellReader(w.transforms.input, x, t, w.sourceSpacing, blockDepth)
	g.y = w.newCellReader(w.transforms.outputGrad, y, t, 1, w.panels[0].channels)
	whole := []comb{{offsets: cell.offsets}}
	g.wholeCell, g.columns = pairCombs(whole, whole), g.x.columns(channels)
	g.sums = w.newPlaneSet(len(g.columns), w.pitch)

	cells := t.tile.points()
	for i, length := range []int{cells, cells, cells * w.side * w.side} {
		g.lists[i] = w.reserve(w.threads, length*int(unsafe.Sizeof(0)))
	}
	g.jobs.allowRows(cells * w.side * w.side)
	g.patchRows = offsets(extent{channels, w.Size[0], w.Size[1]}, extent{w.sumSize, x.steps[1], x.steps[2]})
	g.sumRows = multiples(len(g.patchRows), w.pitch)
	g.directGradients, g.directSum = w.reserve(w.threads, cells*w.side*w.side*w.pitch), w.reserve(w.threads, len(g.sumRows)*w.pitch)
	return g
}

func (g *winogradGrad) run(call *backend.Call, _, worker, task int) {
	j := g.jobs.job(call, task)
	inputs, gradients, sums := g.x.planes.at(call, worker), g.y.planes.at(call, worker), g.sums.planes.at(call, worker)
	pr := product{
		rows: j.channels * len(g.phases), vectors: j.vectors,
		aRows: &g.columns[0], aDepth: &g.x.rows[0], bStep: g.y.pitch, cRows: &g.sums.rows[0],
	}
	direct := product{rows: j.channels * g.Taps(), vectors: j.vectors, aRows: &g.patchRows[0], bStep: g.pitch, c: g.directSum.at(call, worker), cRows: &g.sumRows[0]}
	addToBias := func(rows unsafe.Pointer, count, step int) {
		if j.biasSums != nil {
			g.jobs.addRows(j.biasSums, rows, count, step, j.vectors, true)
		}
	}
	if j.biasSums != nil {
		clear(bytesAt(j.biasSums, 0, g.pitch))
	}
	transformed := false
	for index := j.firstTile; index < j.endTile; index++ {
		t := g.jobs.at(index)
		x, y := g.x.surveyor.load(call, worker, &t, j.firstChannel, j.channels), g.y.surveyor.load(call, worker, &t, j.first, j.panel.channels)
		sorted := g.sortCells(call, worker, &j, &t, y)
		if direct.depth = len(sorted.xPixels); direct.depth > 0 {
			direct.a, direct.aDepth, direct.b = x, &sorted.xPixels[0], sorted.gradients
			g.multiply(g.kernel, &direct)
			direct.finish.addend = direct.c
			addToBias(direct.b, direct.depth, g.pitch)
		}
		if pr.depth = len(sorted.xCells); pr.depth == 0 {
			continue
		}
		g.x.read(inputs, x, g.phases, sorted.xCells, j.channels)
		g.y.read(gradients, y, g.wholeCell, sorted.yCells, j.panel.channels)
		for plane := range g.planes() {
			pr.a, pr.b = unsafe.Add(inputs, plane*g.x.plane), unsafe.Add(gradients, plane*g.y.plane)
			pr.c = unsafe.Add(sums, plane*g.sums.plane)
			if transformed {
				pr.finish.addend = pr.c
			}
			if lastPlanes := g.planes() / 4; plane < g.planes()-lastPlanes || !g.y.inPlace || len(g.panels) > 1 {
				pr.prefetch(stretchAt(pr.b, g.y.plane).next())
			} else { // No copy will hide the measuring of the next tile's gradients.
				pr.prefetch(g.under(call, &g.target, &t, g.side).next().part(plane+lastPlanes-g.planes(), lastPlanes))
			}
			g.multiply(g.kernel, &pr)
		}
		transformed = true
		// The second row of A is all ones, so plane (1, 1) holds each cell's plain sum.
		addToBias(unsafe.Add(gradients, (g.span+1)*g.y.plane), pr.depth, g.y.pitch)
	}
	if transformed {
		g.transformSums(&j, sums)
	} else {
		clear(bytesAt(j.sums, 0, direct.rows*g.pitch))
	}
	for row := 0; row < direct.rows && direct.finish.addend != nil; row++ {
		g.jobs.addRows(unsafe.Add(j.sums, row*g.pitch), unsafe.Add(direct.c, row*g.pitch), 1, 0, j.vectors, true)
	}
}

// transformSums turns a job's planes of sums into its taps.
func (g *winogradGrad) transformSums(j *job, sums unsafe.Pointer) {
	tapStep := g.sourceSpacing * g.pitch
	back := transform{vectors: j.vectors, srcRow: g.span * g.sums.plane, srcCol: g.sums.plane, dstRow: g.Size[1] * tapStep, dstCol: tapStep}
	for row := range j.channels * len(g.phases) {
		channel, ph := row/len(g.phases), g.phases[row%len(g.phases)]
		firstTap := ph.rows.taps[0]*g.Size[1] + ph.cols.taps[0]
		back.src, back.dst = unsafe.Add(sums, row*g.pitch), unsafe.Add(j.sums, (channel*g.Taps()+firstTap)*g.pitch)
		g.transforms.filterGrad(back)
	}
}

// A gradCell is a cell with the surveys of its image.
type gradCell struct {
	x, y             survey
	xCorner, yCorner int
	top, left        int // its first output
}

func (g *winogradGrad) sortCells(call *backend.Call, worker int, j *job, t *tile, y unsafe.Pointer) cellSorting {
	list := func(i, room int) []int { return unsafe.Slice((*int)(g.lists[i].at(call, worker)), room)[:0] }
	cells, cell := t.size.points(), 0
	s := cellSorting{list(0, cells), list(1, cells), list(2, cells*g.side*g.side), g.directGradients.at(call, worker)}
	for image := range t.size[0] {
		c := gradCell{x: g.x.surveyor.survey(call, worker, t, image), y: g.y.surveyor.survey(call, worker, t, image)}
		for top := 0; top < t.size[1]*g.side; top += g.side {
			for left := 0; left < t.size[2]*g.side; left, cell = left+g.side, cell+1 {
				c.xCorner, c.yCorner, c.top, c.left = top*c.x.width+left, top*c.y.width+left, t.origin[1]*g.side+top, t.origin[2]*g.side+left
				pixels, isDirect := g.directPixels(&c)
				if !isDirect {
					s.xCells, s.yCells = append(s.xCells, g.x.cells[cell]), append(s.yCells, g.y.cells[cell])
				}
				for ; pixels != 0; pixels &= pixels - 1 {
					bit := bits.TrailingZeros64(uint64(pixels))
					at, bytes := extent{0, bit / pixelSetWidth, bit % pixelSetWidth}, j.vectors*g.kernels.vectorBytes
					copy(bytesAt(s.gradients, len(s.xPixels)*g.pitch, bytes), bytesAt(y, g.y.cells[cell]+at.dot(g.y.steps), bytes))
					s.xPixels = append(s.xPixels, g.x.cells[cell]+g.sourceSpacing*at.dot(g.x.steps))
				}
			}
		}
	}
	return s
}

// directPixels reports whether a cell is to be summed directly, and if so which of its outputs count.
func (g *winogradGrad) directPixels(c *gradCell) (pixels pixelSet, isDirect bool) {
	rows, cols, half := min(g.Out[0]-c.top, g.side), min(g.Out[1]-c.left, g.side), g.side/2
	outputs, xSpoils := firstPixels(rows, cols), false
	if !c.x.plainlyEven(c.xCorner, rows, cols, g.taps) {
		x := c.x.profile(c.xCorner, g.span)
		if x.overflows { // Its product with a gradient of 0 may be NaN.
			return outputs, true
		}
		// Some taps never meet the pixels at the image's edge, and must not feel their rounding errors.
		skipped := g.taps - 1
		metByAll := firstPixels(g.Out[0]-c.top, g.Out[1]-c.left) &^ firstPixels(skipped-c.top, g.span) &^ firstPixels(g.span, skipped-c.left)
		xSpoils = x.spoils(firstPixels(g.side, g.side), g.taps) || x.large != 0 && x.large&metByAll == 0
	}
	// Up to so many outputs take no more multiplications than the planes do.
	few := g.planes() / (g.taps * g.taps)
	if !xSpoils && rows*cols > few && c.y.plainlyEven(c.yCorner, min(rows, half+1), min(cols, half+1), half) {
		return 0, false
	}
	y, quarters := c.y.profile(c.yCorner, g.side), pixelSet(1|1<<half)*(1|1<<(half*pixelSetWidth))
	if xSpoils || bits.OnesCount64(uint64(y.nonzero)) <= few || y.spoils(quarters, half) {
		return y.nonzero, true
	}
	return 0, false
}
