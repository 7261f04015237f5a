package conv

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A winograd cuts a 3×3 convolution's result into square cells. It transforms
// each cell's source, and the filter, to side+2 squared planes; multiplies plane
// by plane; and transforms the sums back. For cells of side 4 that takes a
// quarter of the multiplications.
type winograd struct {
	*problem
	side, span int // of a cell, and of the square that it reads
	transforms *winogradKernels
	cells      extent
	reaches    [2]reach
}

func planWinograd(side int) func(*machine, op.Conv) (*backend.Plan, error) {
	return func(m *machine, d op.Conv) (*backend.Plan, error) {
		if ones := [2]int{1, 1}; d.Size != [2]int{3, 3} || d.Stride != ones || d.Dilation != ones || d.Groups != 1 {
			return nil, backend.Refuse("needs a 3×3 filter with no stride, dilation or groups")
		}
		w := newWinograd(newProblem(m, d, false), side)
		if w.transforms == nil {
			return nil, backend.Refuse("has no kernels for %v on %v", d.Type, m.ISA)
		}
		planPass := planWinogradPass
		if d.Pass == op.ConvFilterGrad {
			planPass = planWinogradGrad
		}
		plan := planPass(w)
		plan.Reluctant = !w.wins()
		return plan, nil
	}
}

func newWinograd(p *problem, side int) *winograd {
	w := &winograd{problem: p, side: side, span: side + 2, transforms: p.kernels.winograd[side], cells: extent{p.N}}
	for axis := range 2 {
		pad := p.Pad[axis]
		if p.Pass == op.ConvInputGrad {
			pad = 2 - pad
		}
		w.cells[1+axis], w.reaches[axis] = op.CeilDiv(p.target.size[axis], side), newReach(side, w.span, 1, pad)
	}
	return w
}

func (w *winograd) planes() int { return w.span * w.span }

// wins estimates whether this is quicker than the direct algorithm and the other side of cell.
func (w *winograd) wins() bool {
	direct := float64(w.N*w.target.size[0]*w.target.size[1]) * float64(9*w.depth*op.CeilDiv(w.target.channels, w.lanes))
	return w.cost() < 0.9*direct && w.cost() <= newWinograd(w.problem, 6-w.side).cost()
}

// cost estimates the time, in vector multiplications. Transforms and traffic
// are priced by the vector of a plane.
func (w *winograd) cost() float64 {
	const transformCost, filterCost = 8, 12
	sourceVectors, targetVectors := op.CeilDiv(w.depth, w.lanes), op.CeilDiv(w.target.channels, w.lanes)
	filter := w.depth * targetVectors
	cost := float64(w.cells.points()) * float64(filter+transformCost*(sourceVectors+targetVectors))
	if bytes := w.planes() * filter * w.kernels.vectorBytes; bytes > w.cachedFilterBytes && w.Pass != op.ConvFilterGrad {
		streamCost := 4
		if bytes > 16<<20 { // It comes from memory, not from the last cache.
			streamCost = 16
		}
		cost += float64(streamCost * filter * op.CeilDiv(w.cells.points(), w.streamingCells))
	}
	switch {
	case w.Pass == op.ConvFilterGrad:
		cost += float64(transformCost * filter)
	case !w.ConstFilter:
		cost += float64(filterCost * filter)
	}
	return cost * float64(w.planes())
}

// A planeSet is scratch memory with a row in each plane for each cell, channel or the like.
type planeSet struct {
	memory       region
	pitch, plane int // bytes between rows, and between planes
	rows         []int
}

func (w *winograd) newPlaneSet(rows, pitch int) planeSet {
	plane := spreadPitch(rows * pitch)
	return planeSet{w.reserve(w.threads, w.planes()*plane), pitch, plane, multiples(rows, pitch)}
}

// transformCells fills the planes from the cells of a patch.
func (w *winograd) transformCells(kernel func(transform), to *planeSet, dst unsafe.Pointer, from *patch, src unsafe.Pointer, cells []int, channels int) {
	t := transform{
		vectors: op.CeilDiv(channels, w.lanes), srcRow: from.steps[1], srcCol: from.steps[2],
		dstRow: w.span * to.plane, dstCol: to.plane,
	}
	for i, cell := range cells {
		t.src, t.dst = unsafe.Add(src, cell), unsafe.Add(dst, i*to.pitch)
		kernel(t)
	}
}

// A winogradPass is a forward pass or an input gradient.
type winogradPass struct {
	*winograd
	schedule
	out          *writer
	filter       *packedFilter
	filterPlane  int // bytes in a plane of a panel
	patch        *patch
	patchCells   []int
	inputs, sums planeSet
	channels     []int  // offsets in a row of inputs
	pixels       region // a row of cells that the output transform cannot finish
}

func planWinogradPass(w *winograd) *backend.Plan {
	wp := &winogradPass{winograd: w, out: w.newWriter()}
	wp.layOutFilter()
	inputPitch := op.RoundUp(w.depth, w.lanes) * w.sumSize
	cells := max(w.winogradBytes/(w.planes()*(inputPitch+w.pitch)), 2*kernelRows)
	model := costModel{perPanel: 1, perPoint: 0.4 / float64(w.panels[0].vectors)}
	if wp.filter.bytes > w.cachedFilterBytes {
		cells, model.perPanel = max(cells, w.streamingCells), 4
	}
	wp.schedule = w.newSchedule(w.cells, cells, model)
	wp.patch = w.newPatch(w.source, &wp.tiling, w.reaches, w.depth*w.sumSize, false)
	wp.patchCells, wp.channels = offsets(wp.tile, wp.patch.pointSteps()), multiples(w.depth, w.sumSize)
	wp.inputs, wp.sums = w.newPlaneSet(wp.tile.points(), inputPitch), w.newPlaneSet(wp.tile.points(), w.pitch)
	wp.pixels = w.reserve(w.threads, w.side*wp.tile[2]*w.side*w.pitch)
	return wp.filter.plan(wp.tasks(), wp.run)
}

// layOutFilter gives each panel its planes, with a row for each source channel.
// A task gathers the nine taps into the first nine planes, and transforms them in place.
func (wp *winogradPass) layOutFilter() {
	const blockDepth = 8
	plane, blocks := spreadPitch(wp.depth*wp.pitch), op.CeilDiv(wp.depth, blockDepth)
	var moves []move
	for channel := range blockDepth {
		for tap := range 9 {
			to := tap
			if wp.Pass == op.ConvInputGrad {
				to = 8 - tap
			}
			moves = append(moves, move{to*plane + channel*wp.pitch, wp.tapOffset(tap/3, tap%3) + channel*wp.depthStride})
		}
	}
	pack := func(dst, filter unsafe.Pointer, task int) {
		index, first := task/blocks, task%blocks*blockDepth
		channels := min(blockDepth, wp.depth-first)
		rows := unsafe.Add(dst, index*wp.planes()*plane+first*wp.pitch)
		wp.gatherRows(rows, unsafe.Add(filter, first*wp.depthStride*wp.size), &wp.panels[index], moves[:9*channels])
		wp.transforms.filter(transform{
			vectors: channels * wp.panels[0].vectors,
			src:     rows, srcRow: 3 * plane, srcCol: plane, dst: rows, dstRow: wp.span * plane, dstCol: plane,
		})
	}
	wp.filterPlane = plane
	wp.filter = wp.newPackedFilter(fmt.Sprint("winograd ", wp.side), len(wp.panels)*wp.planes()*plane, len(wp.panels)*blocks, pack)
}

func (wp *winogradPass) run(call *backend.Call, _, worker, task int) {
	t, first, end := wp.task(task, len(wp.panels))
	cells, inputs, sums := t.size.points(), wp.inputs.memory.at(call, worker), wp.sums.memory.at(call, worker)
	patch := wp.patch.load(call, worker, &t, 0, wp.depth)
	wp.transformCells(wp.transforms.input, &wp.inputs, inputs, wp.patch, patch, wp.patchCells[:cells], wp.depth)
	pr := product{rows: cells, depth: wp.depth, aRows: &wp.inputs.rows[0], aDepth: &wp.channels[0], bStep: wp.pitch, cRows: &wp.sums.rows[0]}
	source, target := wp.under(call, &wp.source, &t), wp.under(call, &wp.target, &t)
	for index := first; index < end; index++ {
		pr.vectors = wp.panels[index].vectors
		for plane := range wp.planes() {
			pr.a, pr.c = unsafe.Add(inputs, plane*wp.inputs.plane), unsafe.Add(sums, plane*wp.sums.plane)
			pr.b = wp.filter.at(call, (index*wp.planes()+plane)*wp.filterPlane)
			if wp.filter.bytes > wp.cachedFilterBytes {
				pr.prefetch(stretchAt(pr.b, wp.filterPlane).next())
			} else {
				pr.prefetch(partOfTwo(target, source.next(), (index-first)*wp.planes()+plane, (end-first)*wp.planes()))
			}
			wp.multiply(wp.kernel, &pr)
		}
		for row := range t.size[0] * t.size[1] {
			corner := extent{t.origin[0] + row/t.size[1], (t.origin[1] + row%t.size[1]) * wp.side, t.origin[2] * wp.side}
			wp.storeCells(call, worker, &wp.panels[index], unsafe.Add(sums, row*t.size[2]*wp.pitch), corner, t.size[2])
		}
	}
}

// storeCells transforms the sums of a row of cells into the target, from the pixel at a corner.
func (wp *winogradPass) storeCells(call *backend.Call, worker int, pn *panel, sums unsafe.Pointer, corner extent, cells int) {
	steps, fused := wp.out.steps, wp.out.fuses(pn)
	pixel, cols := corner.dot(steps), min(cells*wp.side, wp.target.size[1]-corner[2])
	t := transform{
		vectors: pn.vectors, srcRow: wp.span * wp.sums.plane, srcCol: wp.sums.plane,
		dstRow: cols * wp.pitch, dstCol: wp.pitch, rows: min(wp.side, wp.target.size[0]-corner[1]),
	}
	if fused {
		t.dstRow, t.dstCol = steps[1], steps[2]
	}
	scratch := wp.pixels.at(call, worker)
	for cell := range cells {
		col := cell * wp.side
		t.src, t.dst, t.cols = unsafe.Add(sums, cell*wp.pitch), unsafe.Add(scratch, col*wp.pitch), cols-col
		if fused {
			t.dst, t.finish = wp.out.fused(call, pn, pixel+col*steps[2])
		}
		wp.transforms.output(t)
	}
	for row := 0; row < t.rows && !fused; row++ {
		wp.out.flush(call, pn, unsafe.Add(scratch, row*t.dstRow), wp.pitch, cols, pixel+row*steps[1], steps[2])
	}
}
