package conv

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A phase is the small convolution of a comb of rows and a comb of columns.
type phase struct {
	combPair
	firstRow     int   // of a packed panel
	depth        []int // offsets in the patch of its taps and channels
	inRuns       bool  // of depth
	patchPoints  []int // offsets in the patch of a tile's points
	targetPoints []int // and in the target
}

// An imagePass is a forward pass or an input gradient, computed directly.
type imagePass struct {
	*writer
	schedule
	filter     *packedFilter
	panelBytes int
	patch      *patch
	phases     []phase
	reaches    [2]reach
	pointSteps extent // in the target
	blockDepth int
	sums       region
	sumRows    []int
	// copies says that kernels finish even the sums that they cannot store in the target.
	copies bool
	biases region
	// finishesInPlace says that whole panels store their sums in the target, for the epilogue to sweep several at once.
	finishesInPlace bool
}

func newImagePass(p *problem) *imagePass {
	ip := &imagePass{writer: p.newWriter(), blockDepth: p.filterBlockBytes / p.pitch}
	rowCombs, rowSpacing, rowReach := p.combs(0)
	colCombs, colSpacing, colReach := p.combs(1)
	for _, pair := range pairCombs(rowCombs, colCombs) {
		ip.phases = append(ip.phases, phase{combPair: pair})
	}
	ip.pointSteps = extent{ip.steps[0], rowSpacing * ip.steps[1], colSpacing * ip.steps[2]}
	ip.grid, ip.reaches = extent{p.N, rowCombs[0].count, colCombs[0].count}, [2]reach{rowReach, colReach}
	return ip
}

func planImagePass(p *problem) *backend.Plan {
	ip := newImagePass(p)
	ip.layOutFilter()
	pixelBytes := p.source.channels * p.sumSize
	if p.Groups > 1 { // Kernels walk down the pixels of a few channels.
		pixelBytes = spreadPitch(pixelBytes)
	}
	// A lanewise kernel reads whole vectors, which must not pass the operand's end.
	ip.cut(pixelBytes, p.sumSize, !p.lanewise || isDepthwise(&p.Conv) && p.source.channels%p.lanes == 0)
	if !ip.fuses(&p.panels[len(p.panels)-1]) { // If any panel is ragged, the last is.
		ip.sums, ip.sumRows = p.reserve(p.threads, ip.tile.points()*p.pitch), multiples(ip.tile.points(), p.pitch)
		ip.copies, ip.biases = ip.fusable && !p.HasResidual && !p.Accumulate, p.reserve(p.threads, p.pitch)
	}
	ip.finishesInPlace = !ip.fusable && !p.Type.IsHalf() && !p.Accumulate && len(ip.phases) == 1
	return ip.filter.plan(ip.tasks(), ip.run)
}

// cut chooses the tiles and their patch, for a kernel that takes termBytes of a pixel in each step.
func (ip *imagePass) cut(pixelBytes, termBytes int, mayAlias bool) {
	const shallowTerms = 128
	// Shallow sums need more points to make a task worth its overhead.
	points := ip.tilePoints * min(max(1, 64/(ip.Taps()*ip.depth)), 4)
	if ip.Groups > 1 && ip.pitch < cacheLine { // Several panels write to each line, so the tile must stay in the cache.
		points = min(points, max(ip.patchBytes/2/ip.steps[2], 4*kernelRows))
	}
	points = fitPatch(ip.grid, ip.reaches, pixelBytes, points, ip.patchBytes)
	work := float64(ip.Taps() * ip.depth * ip.panels[0].vectors)
	model := costModel{perPanel: 4 + 400/work, perPoint: float64(pixelBytes) / 16 / work}
	if ip.Taps()*ip.depth < shallowTerms || ip.pitch < cacheLine {
		model.perSeam = 200 / work
	}
	ip.schedule = ip.newSchedule(ip.grid, points, model)
	ip.patch = ip.newPatch(ip.source, &ip.tiling, ip.reaches, pixelBytes, mayAlias)
	for i := range ip.phases {
		ip.tabulate(&ip.phases[i], termBytes)
	}
}

// layOutFilter gives each panel a row for each phase, tap and source channel, in that order.
func (ip *imagePass) layOutFilter() {
	var rows []move
	var taps []int
	for i := range ip.phases {
		ph := &ip.phases[i]
		ph.firstRow = len(rows)
		for _, row := range ph.rows.taps {
			for _, col := range ph.cols.taps {
				taps = append(taps, row*ip.Size[1]+col)
				for channel := range ip.depth {
					rows = append(rows, move{len(rows) * ip.pitch, ip.tapOffset(row, col) + channel*ip.depthStride})
				}
			}
		}
	}
	sortMoves(rows)
	ip.panelBytes = max(len(rows), 1) * ip.pitch
	blocks := op.CeilDiv(len(rows), packRows)
	format := fmt.Sprint("taps ", taps, " lanewise ", ip.lanewise)
	ip.filter = ip.newPackedFilter(format, len(ip.panels)*ip.panelBytes, len(ip.panels)*blocks, func(task int) filterPart {
		index := task / blocks
		return filterPart{problem: ip.problem, panel: &ip.panels[index], moves: block(rows, task%blocks), packed: index * ip.panelBytes}
	})
	ip.filter.lacksTaps = len(taps) < ip.Taps()
}

func (ip *imagePass) tabulate(ph *phase, termBytes int) {
	for _, row := range ph.rows.offsets {
		for _, col := range ph.cols.offsets {
			tap := ip.patch.tap(row, col)
			for at := 0; at < ip.depth*ip.sumSize; at += termBytes {
				ph.depth = append(ph.depth, tap+at)
			}
		}
	}
	ph.inRuns = ip.areRuns(ph.depth)
	size := ph.clip(&tile{size: ip.tile})
	ph.patchPoints, ph.targetPoints = offsets(size, ip.patch.pointSteps()), offsets(size, ip.pointSteps)
}

func (ip *imagePass) run(call *backend.Call, _, worker, task int) {
	t, first, end := ip.task(task, len(ip.panels))
	firstChannel, last := ip.panels[first].source, &ip.panels[end-1]
	patch := ip.patch.load(call, worker, &t, firstChannel, last.source+last.sources-firstChannel)
	unfinished := panel{first: ip.panels[first].first}
	for index := first; index < end; index++ {
		channels := unsafe.Add(patch, (ip.panels[index].source-firstChannel)*ip.sumSize)
		for i := range ip.phases {
			ip.runPhase(call, worker, &t, &ip.phases[i], index, channels, last.first+last.channels)
		}
		if !ip.finishesInPlace {
			continue
		}
		pn := &ip.panels[index]
		if ip.isWhole(pn) {
			unfinished.channels += pn.channels
		}
		if !ip.isWhole(pn) || index == end-1 || unfinished.channels*ip.size*t.size.points() >= ip.unfinishedBytes {
			ip.finishInPlace(call, &unfinished, ip.phases[0].clip(&t).points(), ip.firstPixel(&t, &ip.phases[0]), ip.steps[2])
			unfinished = panel{first: pn.first + pn.channels}
		}
	}
}

// runPhase belongs to a task that goes on to write the channels before end.
func (ip *imagePass) runPhase(call *backend.Call, worker int, t *tile, ph *phase, index int, patch unsafe.Pointer, end int) {
	pn, size := &ip.panels[index], ph.clip(t)
	if size.points() == 0 {
		return
	}
	pr := product{rows: size.points(), vectors: pn.vectors, a: patch, aRows: &ph.patchPoints[0], bStep: ip.pitch, inRuns: ph.inRuns}
	// A ragged panel may spill over the channels that later ones overwrite.
	fused := ip.fuses(pn) || ip.fusable && !ip.Accumulate && pn.first+pn.vectors*ip.lanes <= end
	if fused = fused || ip.finishesInPlace && ip.isWhole(pn); fused {
		pr.c, pr.finish = ip.fused(call, pn, ip.firstPixel(t, ph))
		pr.cRows = &ph.targetPoints[0]
	} else {
		pr.c, pr.cRows = ip.sums.at(call, worker), &ip.sumRows[0]
		pr.finish = ip.finishApart(call, worker, pn)
	}
	if len(ph.depth) == 0 {
		ip.multiply(ip.kernel, &pr) // No tap reaches these pixels, but they have an epilogue.
	} else {
		ip.sumBlocks(&pr, ph.depth, ip.filter.at(call, index*ip.panelBytes+ph.firstRow*ip.pitch), len(ph.depth)*ip.pitch)
	}
	if !fused {
		ip.flushPhase(call, t, ph, pn, pr.c)
	}
}

// finishApart pads a ragged panel's bias. Copying finished rows is quicker than an epilogue
// with masked stores, which some processors take a dozen cycles over.
func (ip *imagePass) finishApart(call *backend.Call, worker int, pn *panel) (f finish) {
	if f.relu = ip.copies && ip.Activation == op.ReLU; ip.copies && ip.HasBias {
		f.bias = ip.biases.at(call, worker)
		padded := bytesAt(f.bias, 0, ip.pitch)
		clear(padded[copy(padded, bytesAt(call.Args[op.ConvBias].Host(), pn.first*ip.size, pn.channels*ip.size)):])
	}
	return f
}

func (ip *imagePass) firstPixel(t *tile, ph *phase) int {
	return t.origin.dot(ip.pointSteps) + ph.firstPixel(ip.steps)
}

func (ip *imagePass) flushPhase(call *backend.Call, t *tile, ph *phase, pn *panel, sums unsafe.Pointer) {
	size, pixel := ph.clip(t), ip.firstPixel(t, ph)
	run, step := size[2], ip.pointSteps[2]
	if len(ip.phases) == 1 { // The tile's pixels are adjacent.
		run, step = size.points(), ip.steps[2]
	}
	for point := 0; point < size.points(); point += run {
		from, at := unsafe.Add(sums, point*ip.pitch), pixel+ph.targetPoints[point]
		if !ip.copies {
			ip.flush(call, pn, from, ip.pitch, run, at, step)
			continue
		}
		to := unsafe.Add(call.Args[ip.target.operand].Host(), at+pn.first*ip.size)
		ip.kernels.copy(rowCopy{rows: run, bytes: pn.channels * ip.size, src: from, srcStep: ip.pitch, dst: to, dstStep: step})
	}
}

// sumBlocks runs a product over blocks of the filter that stay in the cache. The next call's part of the filter starts next bytes on.
func (ip *imagePass) sumBlocks(pr *product, depth []int, filter unsafe.Pointer, next int) {
	relu, step := pr.finish.relu, evenPart(len(depth), ip.blockDepth)
	if pr.inRuns {
		step = op.RoundUp(step, termRun)
	}
	for k := 0; k < len(depth); k += step {
		pr.depth, pr.aDepth, pr.b = min(step, len(depth)-k), &depth[k], unsafe.Add(filter, k*ip.pitch)
		pr.finish.relu = relu && k+step >= len(depth)
		if ip.filter.bytes > ip.cachedFilterBytes/2 {
			ahead := stretchAt(pr.b, pr.depth*ip.pitch).next()
			if k+step >= len(depth) {
				ahead.start = uintptr(filter) + uintptr(next)
			}
			pr.prefetch(ahead)
		}
		ip.multiply(ip.kernel, pr)
		pr.finish = finish{addend: pr.c}
	}
}
