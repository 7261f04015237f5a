package conv

import (
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/op"
)

// A reach says which pixels a grid reads along one axis: point i reads
// i·stride plus each of the offsets, which ascend.
type reach struct {
	stride  int
	offsets []int
}

// newReach returns the reach of a window of evenly spaced taps.
func newReach(stride, taps, dilation, pad int) reach {
	r := reach{stride, multiples(taps, dilation)}
	for i := range r.offsets {
		r.offsets[i] -= pad
	}
	return r
}

// span is the distance from the first pixel that some adjacent points read to the last, both included.
func (r *reach) span(points int) int {
	return (points-1)*r.stride + r.offsets[len(r.offsets)-1] - r.offsets[0] + 1
}

// slots is the room that a patch needs along the axis.
func (r *reach) slots(points int) int { return min(r.span(points), points*len(r.offsets)) }

// A patchAxis lays out one axis of a patch, as runs of slots that are filled
// from evenly spaced pixels. Mostly there is one run, the whole span. Where a
// wide stride or dilation would leave most of that unread, each offset has its own.
type patchAxis struct {
	reach
	starts    []int // the offset where each run starts
	runSlots  int
	pixelStep int // from a slot's pixel to the next slot's
	pointStep int // from a point's slot to the next point's
}

func newPatchAxis(r reach, points int, whole bool) patchAxis {
	if whole || r.slots(points) == r.span(points) {
		return patchAxis{reach: r, starts: r.offsets[:1], runSlots: r.span(points), pixelStep: 1, pointStep: r.stride}
	}
	return patchAxis{reach: r, starts: r.offsets, runSlots: points, pixelStep: r.stride, pointStep: 1}
}

// slot is where the first point finds one of its offsets.
func (a *patchAxis) slot(offset int) int {
	if len(a.starts) == 1 {
		return offset - a.starts[0]
	}
	run, _ := slices.BinarySearch(a.starts, offset)
	return run * a.runSlots
}

// A patch holds the pixels that a tile reads, in the type of the sums and with
// zeros for padding, so that kernels meet no edge.
type patch struct {
	images
	size    int    // bytes in an element of the operand
	from    extent // the operand's steps
	axes    [2]patchAxis
	steps   extent // between images, rows of slots, and slots
	sumSize int
	kernels *kernelSet
	widen   *elementwise.Kernel // for half types
	inPlace bool                // the operand serves as it is
	memory  region
}

// newPatch lays out a patch with pitch bytes for each pixel. If mayAlias holds
// and there is nothing to pad or convert, it is only a view of the operand.
func (p *problem) newPatch(of images, t *tiling, reaches [2]reach, pitch int, mayAlias bool) *patch {
	pa := &patch{images: of, size: p.size, sumSize: p.sumSize, kernels: p.kernels, from: of.steps(p.size), inPlace: mayAlias && !p.Type.IsHalf()}
	for axis, r := range reaches {
		pa.inPlace = pa.inPlace && r.offsets[0] >= 0 && r.offsets[0]+r.span(t.grid[1+axis]) <= of.size[axis]
	}
	for axis, r := range reaches {
		pa.axes[axis] = newPatchAxis(r, t.tile[1+axis], pa.inPlace)
	}
	if pa.inPlace {
		pa.steps = pa.from
		return pa
	}
	rowBytes := len(pa.axes[1].starts) * pa.axes[1].runSlots * pitch
	pa.steps = extent{len(pa.axes[0].starts) * pa.axes[0].runSlots * rowBytes, rowBytes, pitch}
	pa.memory = p.reserve(p.threads, t.tile[0]*pa.steps[0])
	if p.Type.IsHalf() {
		pa.widen = elementwise.Compile(p.isa, elementwise.Spec{
			Program: op.Identity.Program(), Compute: op.Float32,
			Types: [op.MaxOperands]op.DType{p.Type, op.Float32}, Cols: [op.MaxOperands]int{1, 1},
		})
	}
	return pa
}

// pointSteps returns the distances in the patch between the points of a tile.
func (pa *patch) pointSteps() extent {
	return extent{pa.steps[0], pa.axes[0].pointStep * pa.steps[1], pa.axes[1].pointStep * pa.steps[2]}
}

// tap is the distance in the patch from a point to the pixel at two of its offsets.
func (pa *patch) tap(rowOffset, colOffset int) int {
	return pa.axes[0].slot(rowOffset)*pa.steps[1] + pa.axes[1].slot(colOffset)*pa.steps[2]
}

// load returns the patch of a tile, for some adjacent channels.
func (pa *patch) load(call *backend.Call, worker int, t *tile, firstChannel, channels int) unsafe.Pointer {
	rows, cols := &pa.axes[0], &pa.axes[1]
	top, left := t.origin[1]*rows.stride, t.origin[2]*cols.stride
	operand := unsafe.Add(call.Args[pa.operand].Host(), t.origin[0]*pa.from[0]+firstChannel*pa.size)
	if pa.inPlace {
		return unsafe.Add(operand, (top+rows.starts[0])*pa.from[1]+(left+cols.starts[0])*pa.from[2])
	}
	memory := pa.memory.at(call, worker)
	for image := range t.size[0] {
		for run, start := range rows.starts {
			for slot := range rows.runSlots {
				dst := unsafe.Add(memory, image*pa.steps[0]+(run*rows.runSlots+slot)*pa.steps[1])
				if row := top + start + slot*rows.pixelStep; row >= 0 && row < pa.images.size[0] {
					pa.loadRow(dst, unsafe.Add(operand, image*pa.from[0]+row*pa.from[1]), left, channels)
				} else {
					clear(bytesAt(dst, 0, pa.steps[1]))
				}
			}
		}
	}
	return memory
}

func (pa *patch) loadRow(dst, src unsafe.Pointer, left, channels int) {
	cols, pitch := &pa.axes[1], pa.steps[2]
	if bytes := channels * pa.sumSize; bytes < pitch && bytes%pa.kernels.vectorBytes != 0 {
		clear(bytesAt(dst, 0, pa.steps[1])) // Kernels compute on the spare lanes, and stray subnormals are slow.
	}
	for run, start := range cols.starts {
		// Slots from first to end lie within the row.
		first, end := max(-left-start, 0), max(pa.images.size[1]-left-start, 0)
		if cols.pixelStep > 1 {
			first, end = op.CeilDiv(first, cols.pixelStep), op.CeilDiv(end, cols.pixelStep)
		}
		first, end = min(first, cols.runSlots), min(end, cols.runSlots)
		slots := unsafe.Add(dst, run*cols.runSlots*pitch)
		clear(bytesAt(slots, 0, first*pitch))
		if first < end {
			pixels := unsafe.Add(src, (left+start+first*cols.pixelStep)*pa.from[2])
			pa.copyPixels(unsafe.Add(slots, first*pitch), pixels, end-first, channels)
		}
		clear(bytesAt(slots, end*pitch, (cols.runSlots-end)*pitch))
	}
}

func (pa *patch) copyPixels(dst, src unsafe.Pointer, pixels, channels int) {
	pitch, srcPitch := pa.steps[2], pa.axes[1].pixelStep*pa.from[2]
	if pitch == channels*pa.sumSize && srcPitch == channels*pa.size {
		pixels, channels = 1, pixels*channels
	}
	if pa.widen != nil {
		block := elementwise.Block{Rows: pixels, Cols: channels}
		block.Ptr[0], block.RowBytes[0] = src, srcPitch
		block.Ptr[1], block.RowBytes[1] = dst, pitch
		pa.widen.Run(&block)
		return
	}
	pa.kernels.copy(rowCopy{rows: pixels, bytes: channels * pa.size, src: src, srcStep: srcPitch, dst: dst, dstStep: pitch})
}

// fitPatch lowers the number of points in a tile until its patch takes about limit bytes at most.
func fitPatch(grid extent, reaches [2]reach, pitch, points, limit int) int {
	for ; points > 4*kernelRows; points = points * 3 / 4 {
		t := newTiling(grid, points).tile
		if t[0]*reaches[0].slots(t[1])*reaches[1].slots(t[2])*pitch <= limit {
			break
		}
	}
	return points
}
