package conv

import (
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A linePass is a forward pass with a constant filter of one row, as in models of sound, by Winograd's method in one dimension.
// That takes about half of the multiplications.
//
// A cell is four outputs that lie a dilation apart, and a block is the cells that interleave to make 4·dilation adjacent outputs.
// A long filter is cut into segments of four taps. Each meets the source of the next block, so a cell's source is transformed once.
//
// An output whose window is much smaller than the rest of its cell is computed again directly: see magnitude.go.
type linePass struct {
	*writer
	schedule // of the blocks in one row
	lineShape
	filter   *lineFilter
	dilation int
	patch    *patch

	inputs, outputs []combination // one for each plane, and for each output of a cell
	inputVectors    int
	// These are the offsets of each cell's runs of inputVectors, in the patch and in a plane.
	patchRuns, planeRuns []int
	planeRows, sumRows   []int // of the cells
	pixelRows            []int // of the cells' first outputs
	planeTerms, tapTerms []int
	planeBytes, sumBytes int
	pixelPitch           int // a row of pixels has the results of several panels, for one sweep of the epilogue

	planes, sums, pixels, peak, magnitudes, redoneSources, redonePixels region
}

const lineSide = 4

func planWinogradLine(m *machine, d op.Conv) (*backend.Plan, error) {
	switch {
	case d.Pass != op.ConvForward || !d.ConstFilter || d.Type != op.Float32:
		return nil, backend.Refuse("needs a forward pass in float32 with a constant filter")
	case d.Size[0] != 1 || d.Size[1] < 3 || d.Stride != [2]int{1, 1} || d.Pad[0] != 0 || d.In[0] != d.Out[0] || d.Groups != 1:
		return nil, backend.Refuse("needs a filter of one row and at least 3 taps, with no stride or groups")
	case d.Dilation[1] > mostLineDilation || d.Size[1] > mostLineTaps:
		return nil, backend.Refuse("needs at most %d taps, and a dilation of at most %d", mostLineTaps, mostLineDilation)
	case d.Compact:
		return nil, backend.Refuse("would go beyond the device's limit for Winograd's filters")
	}
	p := newProblem(m, d, false)
	if p.kernels.gauge == nil || p.depth%p.lanes != 0 {
		return nil, backend.Refuse("needs vector instructions, and input channels that fill whole vectors")
	}
	lp := newLinePass(p)
	plan := lp.filter.plan(d.N*d.Out[0]*lp.tasks(), lp.run)
	plan.Packing.Enlarges, plan.Reluctant = true, !lp.wins()
	return plan, nil
}

// These bound a tile's memory.
const mostLineTaps, mostLineDilation = 64, 32

// wins holds where the transforms cost little beside the products, and the larger filter is read seldom beside its uses.
func (lp *linePass) wins() bool {
	const leastChannels, leastTerms, leastOutputs, leastWork = 32, 160, 128, 1 << 20
	halo := (lp.segments - 1) * lp.dilation * lineSide
	channels := min(lp.depth, lp.OutChannels)
	return channels >= leastChannels && channels*lp.taps >= leastTerms && lp.Out[1]*lp.depth*lp.OutChannels >= leastWork &&
		lp.Out[1] >= max(leastOutputs, 3*lp.depth/2, 4*halo, 16*lp.dilation)
}

func newLinePass(p *problem) *linePass {
	lp := &linePass{writer: p.newWriter(), lineShape: newLineShape(p.Size[1]), dilation: p.Dilation[1]}
	lp.filter = lp.newFilter()
	pixel, d := p.depth*p.sumSize, lp.dilation
	const mostCells, widestPixel = 96, 512
	cells := min(max(p.winogradBytes/2/(lp.span*pixel), p.streamingCells), mostCells)
	model := costModel{perPanel: 4 / float64(d), perPoint: 2 / float64(lp.segments*p.panels[0].vectors)}
	lp.schedule = p.newSchedule(extent{1, 1, op.CeilDiv(p.Out[1], lineSide*d)}, max(cells/d, 2*lp.segments), model)
	cells = lp.tile[2] * d
	reaches := [2]reach{newReach(1, 1, 1, 0), newReach(lineSide*d, lp.cellPixels()*d, 1, p.Pad[1])}
	lp.patch = p.newPatch(p.source, &lp.tiling, reaches, pixel, false)

	for lp.inputVectors = p.kernels.maxVectors; p.depth/p.lanes%lp.inputVectors != 0; {
		lp.inputVectors--
	}
	blocks, run, pitch := lp.tile[2]+lp.segments-1, lp.inputVectors*p.kernels.vectorBytes, spreadPitch(pixel)
	lp.patchRuns = offsets(extent{blocks, d, pixel / run}, extent{lineSide * d * pixel, pixel, run})
	lp.planeRuns = offsets(extent{blocks, d, pixel / run}, extent{d * pitch, pitch, run})
	lp.planeRows, lp.planeBytes = multiples(cells, pitch), spreadPitch(blocks*d*pitch)
	lp.sumRows, lp.sumBytes = multiples(cells, p.pitch), spreadPitch(cells*p.pitch)
	lp.pixelPitch = min(max(widestPixel/p.pitch, 1), lp.panelsPerPart) * p.pitch
	lp.pixelRows = offsets(extent{1, lp.tile[2], d}, extent{0, lineSide * d * lp.pixelPitch, lp.pixelPitch})
	lp.planeTerms = offsets(extent{1, lp.segments, p.depth}, extent{0, d * pitch, p.sumSize})
	lp.tapTerms = offsets(extent{1, p.Size[1], p.depth}, extent{0, d * pixel, p.sumSize})
	lp.inputs, lp.outputs = p.combinations(lp.inputMatrix, d*pixel), p.combinations(lp.outputMatrix, lp.sumBytes)

	lp.planes, lp.sums = p.reserve(p.threads, lp.span*lp.planeBytes), p.reserve(p.threads, lp.span*lp.sumBytes)
	lp.pixels, lp.magnitudes = p.reserve(p.threads, lineSide*cells*lp.pixelPitch), p.reserve(p.threads, lp.patch.axes[1].runSlots*p.sumSize)
	lp.peak = p.reserve(p.threads, int(unsafe.Sizeof(peak{})))
	tableBytes := lineSide * cells * int(unsafe.Sizeof(0))
	lp.redoneSources, lp.redonePixels = p.reserve(p.threads, tableBytes), p.reserve(p.threads, tableBytes)
	return lp
}

func (lp *linePass) run(call *backend.Call, _, worker, task int) {
	t, first, end := lp.task(task%lp.tasks(), len(lp.panels))
	t.origin[0], t.origin[1] = task/lp.tasks()/lp.Out[0], task/lp.tasks()%lp.Out[0]
	patch, planes := lp.patch.load(call, worker, &t, 0, lp.depth), lp.planes.at(call, worker)
	runs := len(lp.patchRuns) / (lp.tile[2] + lp.segments - 1) * (t.size[2] + lp.segments - 1)
	for plane := range lp.inputs {
		lp.combine(&lp.inputs[plane], unsafe.Add(planes, plane*lp.planeBytes), patch, lp.planeRuns[:runs], lp.patchRuns, lp.inputVectors)
	}
	start := t.origin[2] * lineSide * lp.dilation
	count := min(t.size[2]*lineSide*lp.dilation, lp.Out[1]-start)
	pixels, target := lp.pixels.at(call, worker), extent{t.origin[0], t.origin[1], start}.dot(lp.steps)
	spoiled := lp.findSpoiled(call, worker, patch, t.size[2], count, slices.ContainsFunc(lp.filter.peaks(call), peak.isTooLarge))
	unfinished := panel{first: lp.panels[first].first}
	upcoming := lp.upcoming(call, target, count, extent{t.origin[0], t.origin[1], start + count})
	for index := first; index < end; index++ {
		pn, results := &lp.panels[index], unsafe.Add(pixels, unfinished.channels*lp.sumSize)
		shares := upcoming
		for i := range shares {
			shares[i] = shares[i].part(index-first, end-first)
		}
		lp.multiplyPlanes(call, worker, index, t.size[2]*lp.dilation, results, &shares)
		if spoiled.rows > 0 {
			spoiled.vectors, spoiled.b, spoiled.c, spoiled.ahead = pn.vectors, lp.filter.taps(call, index), results, 0
			lp.multiply(lp.kernel, &spoiled)
		}
		if unfinished.channels += pn.channels; index == end-1 || unfinished.channels*lp.sumSize == lp.pixelPitch {
			lp.flush(call, &unfinished, pixels, lp.pixelPitch, count, target, lp.steps[2])
			unfinished = panel{first: pn.first + pn.channels}
		}
	}
}

// upcoming returns what a tile's epilogue will write and read, and the source of the next tile, which starts at a point.
func (lp *linePass) upcoming(call *backend.Call, target, count int, next extent) (all [3]stretch) {
	at := func(operand, offset, bytes int) stretch {
		return stretch{uintptr(call.Args[operand].Host()) + uintptr(offset), bytes}
	}
	all[0], all[1] = at(op.ConvY, target, count*lp.steps[2]), at(op.ConvX, next.dot(lp.patch.from), count*lp.patch.from[2])
	if all[2] = all[0]; lp.HasResidual {
		all[2] = at(op.ConvResidual, target, all[0].bytes)
	}
	return all
}

// multiplyPlanes computes one panel of some cells' outputs from the worker's planes.
// Meanwhile it prefetches the filter or, if that stays in the cache, the upcoming stretches.
func (lp *linePass) multiplyPlanes(call *backend.Call, worker, index, cells int, results unsafe.Pointer, upcoming *[3]stretch) {
	planes, sums := lp.planes.at(call, worker), lp.sums.at(call, worker)
	pr := product{
		rows: cells, vectors: lp.panels[index].vectors, aRows: &lp.planeRows[0], aDepth: &lp.planeTerms[0], inRuns: lp.depth%termRun == 0,
		bStep: lp.pitch, cRows: &lp.sumRows[0],
	}
	for plane := range lp.span {
		pr.a, pr.c = unsafe.Add(planes, plane*lp.planeBytes), unsafe.Add(sums, plane*lp.sumBytes)
		pr.b, pr.depth = lp.filter.plane(call, index, plane), lp.segmentsIn(plane)*lp.depth
		if lp.filter.tapStart > lp.cachedFilterBytes/2 {
			pr.prefetch(stretchAt(pr.b, lp.filter.planeBytes).next())
		} else {
			pr.prefetch(upcoming[min(plane/2, 2)].part(plane%2, 2))
		}
		lp.multiply(lp.kernel, &pr)
	}
	for i := range lp.outputs {
		lp.combine(&lp.outputs[i], unsafe.Add(results, i*lp.dilation*lp.pixelPitch), sums, lp.pixelRows[:cells], lp.sumRows, pr.vectors)
	}
}

// findSpoiled returns the direct product for those of a tile's first count outputs that the transforms would
// spoil, or for all of them. It lacks only a panel. The verdict on an output depends on its cell's pixels alone.
func (lp *linePass) findSpoiled(call *backend.Call, worker int, patch unsafe.Pointer, blocks, count int, all bool) product {
	d, pixel := lp.dilation, lp.patch.steps[2]
	sources, pixels := unsafe.Slice((*int)(lp.redoneSources.at(call, worker)), count), unsafe.Slice((*int)(lp.redonePixels.at(call, worker)), count)
	pr := product{depth: len(lp.tapTerms), a: patch, aRows: &sources[0], aDepth: &lp.tapTerms[0], bStep: lp.pitch, cRows: &pixels[0], inRuns: lp.depth%termRun == 0}
	magnitudes := unsafe.Slice((*magnitude)(lp.magnitudes.at(call, worker)), ((blocks-1)*lineSide+lp.cellPixels())*d)
	most := (*peak)(lp.peak.at(call, worker))
	*most = peak{}
	g := lp.newGauge(most, lp.depth)
	g.rows, g.pixels, g.src, g.srcStep, g.magnitudes = 1, len(magnitudes), patch, pixel, unsafe.Pointer(&magnitudes[0])
	lp.measure(g)
	if !all && !spoils(most.value(), slices.Min(magnitudes)) {
		return pr
	}
	largest := func(first, taps int) (most magnitude) {
		for i := range taps {
			most = max(most, magnitudes[first+i*d])
		}
		return most
	}
	for cell := range blocks * d {
		first := cell/d*lineSide*d + cell%d
		cellPeak := largest(first, lp.cellPixels())
		for output := first; output < min(first+lineSide*d, count); output += d {
			if all || spoils(cellPeak, largest(output, lp.Size[1])) {
				sources[pr.rows], pixels[pr.rows] = output*pixel, output*lp.pixelPitch
				pr.rows++
			}
		}
	}
	return pr
}

// spoils reports whether a cell's largest value would overflow in the transforms, or drown a window's in rounding errors.
func spoils(cell, window magnitude) bool {
	return cell >= tooLarge || cell > window+widestRatio || window == 0 && cell != 0
}
