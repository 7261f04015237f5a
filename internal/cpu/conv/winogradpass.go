package conv

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A winogradPass is a forward pass or an input gradient. It takes a round for
// each run of phases that add up to one result.
type winogradPass struct {
	*winograd
	schedule
	out         *writer
	filter      *packedFilter
	filterPlane int // bytes in a plane of a panel
	inputs      *cellReader
	columns     []int
	sums        planeSet
	pixels      region // a row of cells that the output transform cannot finish
}

func planWinogradPass(w *winograd) *backend.Plan {
	wp := &winogradPass{winograd: w, out: w.newWriter()}
	wp.layOutFilter()
	inputPitch := w.summed() * op.RoundUp(w.depth, w.lanes) * w.sumSize
	cells := max(w.winogradBytes/(w.planes()*(inputPitch+w.pitch)), 2*kernelRows)
	model := costModel{perPanel: 1, perPoint: 0.4 / float64(w.panels[0].vectors)}
	if wp.filter.bytes > w.cachedFilterBytes {
		cells, model.perPanel = max(cells, w.streamingCells), 4
	}
	wp.schedule = w.newSchedule(w.cells, cells, model)
	patch := w.newPatch(w.source, &wp.tiling, w.reaches, w.depth*w.sumSize, false)
	wp.inputs = w.newCellReader(w.transforms.input, patch, &wp.tiling, w.sourceSpacing, w.depth)
	wp.columns, wp.sums = wp.inputs.columns(w.depth), w.newPlaneSet(wp.tile.points(), w.pitch)
	wp.pixels = w.reserve(w.threads, w.side*wp.tile[2]*w.side*w.pitch)
	return wp.filter.plan(wp.tasks(), wp.run)
}

func (wp *winogradPass) rounds() int { return len(wp.phases) / wp.summed() }

func (wp *winogradPass) roundPhases(round int) []combPair {
	return wp.phases[round*wp.summed():][:wp.summed()]
}

// layOutFilter gives each round and panel its planes, with a row for each source
// channel and phase. A task gathers taps into the first planes, and transforms them in place.
func (wp *winogradPass) layOutFilter() {
	channelBytes, blockDepth := wp.summed()*wp.pitch, op.CeilDiv(8, wp.summed())
	plane, blocks := spreadPitch(wp.depth*channelBytes), op.CeilDiv(wp.depth, blockDepth)
	moves, format := make([][]move, wp.rounds()), fmt.Sprint("winograd ", wp.side)
	for _, ph := range wp.phases {
		format += fmt.Sprint(" ", ph.rows.taps, ph.cols.taps)
	}
	for round := range moves {
		for channel := range blockDepth {
			for i, ph := range wp.roundPhases(round) {
				for tap := range wp.taps * wp.taps {
					at := wp.tapOffset(ph.rows.taps[tap/wp.taps], ph.cols.taps[tap%wp.taps]) + channel*wp.depthStride
					moves[round] = append(moves[round], move{tap*plane + channel*channelBytes + i*wp.pitch, at})
				}
			}
		}
	}
	pack := func(dst, filter unsafe.Pointer, task int) {
		set, first := task/blocks, task%blocks*blockDepth
		rowCount := min(blockDepth, wp.depth-first) * wp.summed()
		rows, from := unsafe.Add(dst, set*wp.planes()*plane+first*channelBytes), unsafe.Add(filter, first*wp.depthStride*wp.size)
		wp.gatherRows(rows, from, &wp.panels[set%len(wp.panels)], moves[set/len(wp.panels)][:rowCount*wp.taps*wp.taps])
		wp.transforms.filter(transform{
			vectors: rowCount * wp.panels[0].vectors,
			src:     rows, srcRow: wp.taps * plane, srcCol: plane, dst: rows, dstRow: wp.span * plane, dstCol: plane,
		})
	}
	sets := wp.rounds() * len(wp.panels)
	wp.filterPlane, wp.filter = plane, wp.newPackedFilter(format, sets*wp.planes()*plane, sets*blocks, pack)
}

func (wp *winogradPass) run(call *backend.Call, _, worker, task int) {
	t, first, end := wp.task(task, len(wp.panels))
	patch := wp.inputs.load(call, worker, &t, 0, wp.depth)
	inputs, sums := wp.inputs.planes.at(call, worker), wp.sums.planes.at(call, worker)
	pr := product{
		rows: t.size.points(), depth: len(wp.columns),
		aRows: &wp.inputs.rows[0], aDepth: &wp.columns[0], bStep: wp.pitch, cRows: &wp.sums.rows[0],
	}
	nextSource := wp.under(call, &wp.source, &t, wp.side*wp.sourceSpacing).next()
	target := wp.under(call, &wp.target, &t, wp.side*wp.targetSpacing)
	done, products := 0, wp.rounds()*(end-first)*wp.planes()
	for round := range wp.rounds() {
		phases := wp.roundPhases(round)
		wp.inputs.read(inputs, patch, phases, pr.rows, wp.depth)
		for index := first; index < end; index++ {
			pr.vectors = wp.panels[index].vectors
			for plane := range wp.planes() {
				pr.a, pr.c = unsafe.Add(inputs, plane*wp.inputs.plane), unsafe.Add(sums, plane*wp.sums.plane)
				pr.b = wp.filter.at(call, ((round*len(wp.panels)+index)*wp.planes()+plane)*wp.filterPlane)
				if wp.filter.bytes > wp.cachedFilterBytes {
					pr.prefetch(stretchAt(pr.b, wp.filterPlane).next())
				} else {
					pr.prefetch(partOfTwo(target, nextSource, done, products))
				}
				wp.multiply(wp.kernel, &pr)
				done++
			}
			for row := range t.size[0] * t.size[1] {
				corner := extent{t.origin[0] + row/t.size[1], (t.origin[1] + row%t.size[1]) * wp.side, t.origin[2] * wp.side}
				wp.storeCells(call, worker, &wp.panels[index], phases[0], unsafe.Add(sums, row*t.size[2]*wp.pitch), corner, t.size[2])
			}
		}
	}
}

// storeCells transforms the sums of a row of cells into the target. The corner counts the phase's pixels.
func (wp *winogradPass) storeCells(call *backend.Call, worker int, pn *panel, ph combPair, sums unsafe.Pointer, corner extent, cells int) {
	size := ph.clip(&tile{corner, extent{1, wp.side, cells * wp.side}})
	if size.points() == 0 {
		return
	}
	steps, fused := wp.out.steps, wp.out.fuses(pn)
	pixel := ph.firstPixel(steps)
	steps[1], steps[2] = steps[1]*wp.targetSpacing, steps[2]*wp.targetSpacing
	pixel += corner.dot(steps)
	t := transform{
		vectors: pn.vectors, srcRow: wp.span * wp.sums.plane, srcCol: wp.sums.plane,
		dstRow: size[2] * wp.pitch, dstCol: wp.pitch, rows: size[1],
	}
	if fused {
		t.dstRow, t.dstCol = steps[1], steps[2]
	}
	scratch := wp.pixels.at(call, worker)
	for cell, col := 0, 0; col < size[2]; cell, col = cell+1, col+wp.side {
		t.src, t.dst, t.cols = unsafe.Add(sums, cell*wp.pitch), unsafe.Add(scratch, col*wp.pitch), size[2]-col
		if fused {
			t.dst, t.finish = wp.out.fused(call, pn, pixel+col*steps[2])
		}
		wp.transforms.output(t)
	}
	for row := 0; row < t.rows && !fused; row++ {
		wp.out.flush(call, pn, unsafe.Add(scratch, row*t.dstRow), wp.pitch, size[2], pixel+row*steps[1], steps[2])
	}
}
