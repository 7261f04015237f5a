package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A winogradShape is the side of a square of outputs, a cell, and of the filter that makes it.
type winogradShape struct{ side, taps int }

// A winograd transforms the filter, and the source of each cell, to a square of
// planes; multiplies plane by plane; and transforms the sums back. For cells of
// side 4 and a 3×3 filter that takes a quarter of the multiplications.
//
// With a stride s, the filter is s² smaller ones of stride 1, each of which meets
// every s-th row and column of X. These are its phases.
//
// A cell with an outlier is computed directly: see magnitude.go.
type winograd struct {
	*problem
	winogradShape
	span       int // the side of the square of planes
	transforms *winogradKernels
	cells      extent
	reaches    [2]reach
	phases     []combPair
	// The distances between the pixels that a phase meets.
	sourceSpacing, targetSpacing int
}

func planWinograd(side int) func(*machine, op.Conv) (*backend.Plan, error) {
	return func(m *machine, d op.Conv) (*backend.Plan, error) {
		square := d.Size[0] == d.Size[1] && d.Stride[0] == d.Stride[1]
		if !square || d.Size[0]%d.Stride[0] != 0 || d.Dilation != [2]int{1, 1} || d.Groups != 1 {
			return nil, backend.Refuse("needs a square filter that is a multiple of its stride, with no dilation or groups")
		}
		if d.Compact {
			return nil, backend.Refuse("would go beyond the device's limit for Winograd's filters")
		}
		w := newWinograd(newProblem(m, d, false), side)
		if w == nil {
			return nil, backend.Refuse("has no kernels for a filter of %d at stride %d, in %v on %v", d.Size[0], d.Stride[0], d.Type, m.ISA)
		}
		planPass := planWinogradPass
		if d.Pass == op.ConvFilterGrad {
			planPass = planWinogradGrad
		}
		plan := planPass(w)
		if plan.Reluctant = !w.wins(); plan.Packing != nil {
			plan.Packing.Enlarges = true
		}
		return plan, nil
	}
}

// newWinograd returns nil if there are no kernels for the problem.
func newWinograd(p *problem, side int) *winograd {
	stride := p.Stride[0]
	shape := winogradShape{side, p.Size[0] / stride}
	w := &winograd{
		problem: p, winogradShape: shape, span: side + shape.taps - 1, transforms: p.kernels.winograd[shape],
		cells: extent{p.N}, sourceSpacing: stride, targetSpacing: 1,
	}
	if w.transforms == nil {
		return nil
	}
	if p.Pass == op.ConvInputGrad {
		w.sourceSpacing, w.targetSpacing = 1, stride
	}
	combs := [2][]comb{w.phaseCombs(0), w.phaseCombs(1)}
	for axis, all := range combs {
		first, last := all[0].offsets[0], all[len(all)-1].offsets[0]+(w.span-1)*w.sourceSpacing
		w.cells[1+axis], w.reaches[axis] = op.CeilDiv(all[0].count, side), newReach(side*w.sourceSpacing, last-first+1, 1, -first)
	}
	w.phases = pairCombs(combs[0], combs[1])
	return w
}

// phaseCombs returns an axis's phases, in the order of the first pixel that they read.
func (w *winograd) phaseCombs(axis int) []comb {
	if w.Pass == op.ConvInputGrad {
		combs, _, _ := w.combs(axis)
		return combs
	}
	combs := make([]comb, w.sourceSpacing)
	for tap := range w.Size[axis] {
		c := &combs[tap%len(combs)]
		c.count, c.taps, c.offsets = w.Out[axis], append(c.taps, tap), append(c.offsets, tap-w.Pad[axis])
	}
	return combs
}

func (w *winograd) planes() int { return w.span * w.span }

// summed is how many phases add up to one result. Those of an input gradient each have their own.
func (w *winograd) summed() int { return w.sourceSpacing * w.sourceSpacing }

// wins estimates whether this is quicker than the direct algorithm and every other side of cell.
func (w *winograd) wins() bool {
	for shape := range w.kernels.winograd {
		if other := newWinograd(w.problem, shape.side); other != nil && other.cost() < w.cost() {
			return false
		}
	}
	direct := float64(w.N*w.Out[0]*w.Out[1]) * float64(w.Taps()*w.depth*op.CeilDiv(w.target.channels, w.lanes))
	return w.cost() < 0.9*direct
}

// cost estimates the time, in vector multiplications. Transforms and traffic
// are priced by the vector of a plane.
func (w *winograd) cost() float64 {
	const transformCost, filterCost = 8, 12
	sourceVectors, targetVectors := op.CeilDiv(w.depth, w.lanes), op.CeilDiv(w.target.channels, w.lanes)
	filter := len(w.phases) * w.depth * targetVectors
	transformed := len(w.phases)*sourceVectors + len(w.phases)/w.summed()*targetVectors
	cost := float64(w.cells.points()) * float64(filter+transformCost*transformed)
	if w.Pass == op.ConvFilterGrad {
		return (cost + float64(transformCost*filter)) * float64(w.planes())
	}
	if bytes := w.planes() * filter * w.kernels.vectorBytes; bytes > w.cachedFilterBytes {
		streamCost := 4
		if bytes > 16<<20 { // It comes from memory, not from the last cache.
			streamCost = 16
		}
		// Threads that share a panel each read it, and with few cells they wait for that.
		const rereadCost = 16
		readings := op.CeilDiv(w.cells.points(), w.streamingCells)
		cost += float64(streamCost*filter*readings) + host.Crowding(w.threads)*float64(rereadCost*filter*max(w.threads/len(w.panels)-readings, 0))
	}
	if !w.ConstFilter {
		cost += float64(filterCost * filter)
	}
	return cost * float64(w.planes())
}

// A planeSet is scratch memory with a row in each plane for each cell, channel or the like.
type planeSet struct {
	planes       region
	pitch, plane int // bytes between rows, and between planes
	rows         []int
}

func (w *winograd) newPlaneSet(rows, pitch int) planeSet {
	plane := spreadPitch(rows * pitch)
	return planeSet{w.reserve(w.threads, w.planes()*plane), pitch, plane, multiples(rows, pitch)}
}

// A cellReader transforms the cells of a patch into planes. A row of those has
// the channels of some phases side by side, each padded to whole vectors.
type cellReader struct {
	planeSet
	*patch
	surveyor   surveyor
	kernel     func(transform)
	template   transform
	cells      []int // offsets in the patch
	phaseBytes int
}

func (w *winograd) newCellReader(kernel func(transform), from *patch, t *tiling, spacing, channels int) *cellReader {
	r := &cellReader{patch: from, surveyor: w.newSurveyor(from, t, spacing), kernel: kernel, cells: offsets(t.tile, from.pointSteps())}
	r.phaseBytes = op.RoundUp(channels, w.lanes) * w.sumSize
	r.planeSet = w.newPlaneSet(len(r.cells), spacing*spacing*r.phaseBytes)
	r.template = transform{srcRow: spacing * from.steps[1], srcCol: spacing * from.steps[2], dstRow: w.span * r.plane, dstCol: r.plane}
	return r
}

// read fills the planes from some phases and cells of a loaded patch.
func (r *cellReader) read(planes, patch unsafe.Pointer, phases []combPair, cells []int, channels int) {
	t := r.template
	t.vectors = op.CeilDiv(channels*r.sumSize, r.kernels.vectorBytes)
	for i, ph := range phases {
		first := r.tap(ph.rows.offsets[0], ph.cols.offsets[0])
		for cell, at := range cells {
			t.src, t.dst = unsafe.Add(patch, first+at), unsafe.Add(planes, cell*r.pitch+i*r.phaseBytes)
			r.kernel(t)
		}
	}
}

// columns lists the offsets in a row of the planes of each channel, and within it each phase.
func (r *cellReader) columns(channels int) []int {
	return offsets(extent{1, channels, r.pitch / r.phaseBytes}, extent{0, r.sumSize, r.phaseBytes})
}
