package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A winogradPass is a forward pass or an input gradient. It takes a round for
// each run of phases that add up to one result.
type winogradPass struct {
	*winograd
	schedule
	out     *writer
	filter  *winogradFilter
	inputs  *cellReader
	columns []int
	inRuns  bool // of columns
	sums    planeSet
	pixels  region // a row of cells that the output transform cannot finish

	verdicts region // for each round and cell of a tile
	// For a row of a cell that is computed directly, these are the offsets of a tap's terms and of
	// the pixels in the patch, and those of the results in the target and in pixels.
	tapTerms, patchPixels, targetPixels, scratchPixels []int
}

// A verdict says how to compute a cell.
type verdict struct {
	direct bool
	// hasBlanks says that some windows hold only zeros. The transforms would leave the rounding errors
	// of the others in their sums, so factors has 0 for them, and 1 for the rest.
	hasBlanks bool
	factors   outputFactors
}

// outputFactors has a value for each output of the largest cell.
type outputFactors = [4][4]float32

var allOnes = outputFactors{{1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1}}

func planWinogradPass(w *winograd) *backend.Plan {
	wp := newWinogradPass(w)
	return wp.filter.plan(wp.tasks(), wp.run)
}

func newWinogradPass(w *winograd) *winogradPass {
	wp := &winogradPass{winograd: w, out: w.newWriter()}
	wp.filter = wp.newFilter()
	inputPitch := w.summed() * op.RoundUp(w.depth, w.lanes) * w.sumSize
	cells := max(w.winogradBytes/(w.planes()*(inputPitch+w.pitch)), 2*kernelRows)
	model := costModel{perPanel: 1, perPoint: 0.4 / float64(w.panels[0].vectors)}
	if wp.streamsFilter() {
		cells, model.perPanel = max(cells, w.streamingCells), 4
	}
	wp.schedule = w.newSchedule(w.cells, cells, model)
	patch := w.newPatch(w.source, &wp.tiling, w.reaches, w.depth*w.sumSize, false)
	wp.inputs = w.newCellReader(w.transforms.input, patch, &wp.tiling, w.sourceSpacing, w.depth)
	wp.columns, wp.sums = wp.inputs.columns(w.depth), w.newPlaneSet(wp.tile.points(), w.pitch)
	wp.inRuns = w.areRuns(wp.columns)
	wp.pixels = w.reserve(w.threads, w.side*wp.tile[2]*w.side*w.pitch)

	wp.verdicts = w.reserve(w.threads, wp.rounds()*wp.tile.points()*int(unsafe.Sizeof(verdict{})))
	wp.tapTerms = offsets(extent{w.depth, w.sourceSpacing, w.sourceSpacing}, extent{w.sumSize, patch.steps[1], patch.steps[2]})
	wp.patchPixels, wp.scratchPixels = multiples(w.span, w.sourceSpacing*patch.steps[2]), multiples(w.side, w.pitch)
	wp.targetPixels = multiples(w.side, w.targetSpacing*wp.out.steps[2])
	return wp
}

func (wp *winogradPass) rounds() int { return len(wp.phases) / wp.summed() }

func (wp *winogradPass) roundPhases(round int) []combPair {
	return wp.phases[round*wp.summed():][:wp.summed()]
}

func (wp *winogradPass) streamsFilter() bool {
	return wp.filter.transformedBytes > wp.cachedFilterBytes
}

// A cellRow is some adjacent cells, for one round and panel.
type cellRow struct {
	*panel
	phase     combPair
	corner    extent // counts the phase's pixels
	verdicts  []verdict
	allDirect bool
	// These are the first cell's.
	sums, source unsafe.Pointer
	// The filter's set of planes, and its plain taps once a cell has needed them.
	set  int
	taps unsafe.Pointer
}

func (wp *winogradPass) run(call *backend.Call, _, worker, task int) {
	t, first, end := wp.task(task, len(wp.panels))
	patch := wp.inputs.surveyor.load(call, worker, &t, 0, wp.depth)
	verdicts := wp.judge(call, worker, &t)
	inputs, sums := wp.inputs.planes.at(call, worker), wp.sums.planes.at(call, worker)
	pr := product{
		rows: t.size.points(), depth: len(wp.columns), inRuns: wp.inRuns,
		aRows: &wp.inputs.rows[0], aDepth: &wp.columns[0], bStep: wp.pitch, cRows: &wp.sums.rows[0],
	}
	nextSource := wp.under(call, &wp.source, &t, wp.side*wp.sourceSpacing).next()
	target := wp.under(call, &wp.target, &t, wp.side*wp.targetSpacing)
	done, products := 0, wp.rounds()*(end-first)*wp.planes()
	for round := range wp.rounds() {
		phases := wp.roundPhases(round)
		wp.inputs.read(inputs, patch, phases, wp.inputs.cells[:pr.rows], wp.depth)
		source := unsafe.Add(patch, wp.inputs.tap(phases[0].rows.offsets[0], phases[0].cols.offsets[0]))
		for index := first; index < end; index++ {
			set := round*len(wp.panels) + index
			pr.vectors = wp.panels[index].vectors
			for plane := range wp.planes() {
				pr.a, pr.c = unsafe.Add(inputs, plane*wp.inputs.plane), unsafe.Add(sums, plane*wp.sums.plane)
				pr.b = wp.filter.at(call, (set*wp.planes()+plane)*wp.filter.plane)
				if wp.streamsFilter() {
					pr.prefetch(stretchAt(pr.b, wp.filter.plane).next())
				} else {
					pr.prefetch(partOfTwo(target, nextSource, done, products))
				}
				wp.multiply(wp.kernel, &pr)
				done++
			}
			r := cellRow{panel: &wp.panels[index], phase: phases[0], set: set, allDirect: wp.filter.isTooLarge(call, set)}
			for row := range t.size[0] * t.size[1] {
				cell := row * t.size[2]
				r.corner = extent{t.origin[0] + row/t.size[1], (t.origin[1] + row%t.size[1]) * wp.side, t.origin[2] * wp.side}
				r.sums, r.source = unsafe.Add(sums, cell*wp.pitch), unsafe.Add(source, wp.inputs.cells[cell])
				r.verdicts = verdicts[round*pr.rows+cell:][:t.size[2]]
				wp.storeCells(call, worker, &r)
			}
		}
	}
}

// judge returns a verdict for each round and cell of a loaded tile. It depends on that cell's pixels alone.
func (wp *winogradPass) judge(call *backend.Call, worker int, t *tile) []verdict {
	verdicts := unsafe.Slice((*verdict)(wp.verdicts.at(call, worker)), wp.rounds()*t.size.points())
	for image := range t.size[0] {
		s := wp.inputs.surveyor.survey(call, worker, t, image)
		for round := range wp.rounds() {
			ph, next := wp.phases[round*wp.summed()], round*t.size.points()+image*t.size[1]*t.size[2]
			first := wp.inputs.axes[0].slot(ph.rows.offsets[0])*s.width + wp.inputs.axes[1].slot(ph.cols.offsets[0])
			height, width := ph.rows.count-t.origin[1]*wp.side, ph.cols.count-t.origin[2]*wp.side
			for top := 0; top < t.size[1]*wp.side; top += wp.side {
				for left := 0; left < t.size[2]*wp.side; left, next = left+wp.side, next+1 {
					v, corner, rows, cols := &verdicts[next], first+top*s.width+left, min(height-top, wp.side), min(width-left, wp.side)
					if v.direct, v.hasBlanks = false, false; min(rows, cols) > 0 && !s.plainlyEven(corner, rows, cols, wp.taps) {
						wp.judgeCell(v, s.profile(corner, wp.span), firstPixels(rows, cols))
					}
				}
			}
		}
	}
	return verdicts
}

func (wp *winogradPass) judgeCell(v *verdict, p profile, outputs pixelSet) {
	filled := p.nonzero.windows(wp.taps)
	if v.direct, v.hasBlanks = p.spoils(outputs, wp.taps), filled != 0 && outputs&^filled != 0; !v.hasBlanks {
		return
	}
	for row := range v.factors {
		v.factors[row], filled = factorRows[filled%16], filled>>pixelSetWidth
	}
}

// factorRows spells out each set of four bits.
var factorRows = func() (rows [16][4]float32) {
	for bits := range rows {
		for col := range rows[bits] {
			rows[bits][col] = float32(bits >> col & 1)
		}
	}
	return rows
}()

// storeCells finishes a row of cells into the target.
func (wp *winogradPass) storeCells(call *backend.Call, worker int, r *cellRow) {
	size := r.phase.clip(&tile{r.corner, extent{1, wp.side, len(r.verdicts) * wp.side}})
	if size.points() == 0 {
		return
	}
	steps, fused := wp.out.steps, wp.out.fuses(r.panel)
	pixel := r.phase.firstPixel(steps)
	steps[1], steps[2] = steps[1]*wp.targetSpacing, steps[2]*wp.targetSpacing
	pixel += r.corner.dot(steps)
	t := transform{
		vectors: r.vectors, srcRow: wp.span * wp.sums.plane, srcCol: wp.sums.plane,
		dstRow: size[2] * wp.pitch, dstCol: wp.pitch, rows: size[1],
	}
	dstPixels := wp.scratchPixels
	if fused {
		t.dstRow, t.dstCol, dstPixels = steps[1], steps[2], wp.targetPixels
	}
	scratch := wp.pixels.at(call, worker)
	for cell, col := 0, 0; col < size[2]; cell, col = cell+1, col+wp.side {
		t.src, t.dst, t.cols = unsafe.Add(r.sums, cell*wp.pitch), unsafe.Add(scratch, col*wp.pitch), size[2]-col
		if fused {
			t.dst, t.finish = wp.out.fused(call, r.panel, pixel+col*steps[2])
		}
		v := &r.verdicts[cell]
		if v.direct || r.allDirect {
			if r.taps == nil {
				r.taps = wp.filter.plainTaps(call, worker, r.set)
			}
			wp.convolveCell(&t, dstPixels, unsafe.Add(r.source, col*wp.patchPixels[1]), r.taps)
			continue
		}
		if t.factors = &allOnes; v.hasBlanks {
			t.factors = &v.factors
		}
		wp.transforms.output(t)
	}
	for row := 0; row < t.rows && !fused; row++ {
		wp.out.flush(call, r.panel, unsafe.Add(scratch, row*t.dstRow), wp.pitch, size[2], pixel+row*steps[1], steps[2])
	}
}

// convolveCell computes directly what an output transform would have stored. It adds one tap at a time.
func (wp *winogradPass) convolveCell(t *transform, dstPixels []int, source, taps unsafe.Pointer) {
	pr := product{
		rows: min(t.cols, wp.side), vectors: t.vectors, depth: len(wp.tapTerms),
		aRows: &wp.patchPixels[0], aDepth: &wp.tapTerms[0], bStep: wp.pitch, cRows: &dstPixels[0],
	}
	for tap := range wp.filter.tapPlanes {
		pr.b = unsafe.Add(taps, tap*wp.filter.plane)
		for row := range t.rows {
			pr.a = unsafe.Add(source, (row+tap/wp.taps)*wp.sourceSpacing*wp.inputs.steps[1]+wp.patchPixels[tap%wp.taps])
			pr.c = unsafe.Add(t.dst, row*t.dstRow)
			pr.finish = finish{addend: pr.c, relu: t.finish.relu && tap == wp.filter.tapPlanes-1}
			if tap == 0 {
				if pr.finish = (finish{bias: t.finish.bias}); t.finish.addend != nil {
					pr.finish.addend = unsafe.Add(t.finish.addend, row*t.dstRow)
				}
			}
			wp.multiply(wp.kernel, &pr)
		}
	}
}
