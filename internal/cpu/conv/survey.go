package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
)

// A surveyor loads a patch for Winograd's transforms, and measures its pixels on the way.
// The patch has one run of slots along each axis.
type surveyor struct {
	*problem
	patch *patch
	// spacing is the side of the squares of pixels that count as one, as the phases of a stride do.
	spacing       int
	imagePixels   int
	pixels, peaks region
}

func (p *problem) newSurveyor(of *patch, t *tiling, spacing int) surveyor {
	pixels := of.axes[0].runSlots * of.axes[1].runSlots
	return surveyor{
		problem: p, patch: of, spacing: spacing, imagePixels: pixels,
		pixels: p.reserve(p.threads, t.tile[0]*pixels*p.sumSize), peaks: p.reserve(p.threads, t.tile[0]*int(unsafe.Sizeof(peak{}))),
	}
}

// A survey is the magnitudes of the pixels of one image of a patch.
type survey struct {
	pixels []magnitude
	width  int
	peak   magnitude
}

// memory returns where an image's magnitudes lie.
func (s *surveyor) memory(call *backend.Call, worker int, t *tile, image int) (pixels []magnitude, width int, most *peak) {
	height, width := s.patch.axes[0].span(t.size[1]), s.patch.axes[1].span(t.size[2])
	return unsafe.Slice(element[magnitude](s.pixels.at(call, worker), image*s.imagePixels), height*width), width, element[peak](s.peaks.at(call, worker), image)
}

// survey returns what the worker's last load found in an image.
func (s *surveyor) survey(call *backend.Call, worker int, t *tile, image int) survey {
	pixels, width, most := s.memory(call, worker, t, image)
	return survey{pixels, width / s.spacing, most.value()}
}

// load is the patch's, and leaves a survey of each image.
func (s *surveyor) load(call *backend.Call, worker int, t *tile, firstChannel, channels int) unsafe.Pointer {
	pa := s.patch
	rows, cols := pa.inside(t, 0), pa.inside(t, 1)
	// Where it can, one kernel does both, and the measuring hides behind the reading.
	copies := !pa.inPlace && pa.widen == nil && channels%s.lanes == 0 && rows.count > 0 && cols.count >= gaugePixels
	var loaded unsafe.Pointer
	if copies {
		loaded = pa.memory.at(call, worker)
	} else {
		loaded = pa.load(call, worker, t, firstChannel, channels)
	}
	for image := range t.size[0] {
		pixels, width, most := s.memory(call, worker, t, image)
		slots := unsafe.Add(loaded, image*pa.steps[0])
		*most = peak{}
		g := s.newGauge(most, channels)
		g.magnitudeRow = width * s.sumSize
		if copies {
			clear(pixels)
			pa.clearAround(slots, rows, cols)
			g.rows, g.pixels, g.magnitudes = rows.count, cols.count, unsafe.Pointer(&pixels[rows.slot*width+cols.slot])
			g.src = unsafe.Add(call.Args[pa.operand].Host(), extent{t.origin[0] + image, rows.pixel, cols.pixel}.dot(pa.from)+firstChannel*s.size)
			g.dst = unsafe.Add(slots, rows.slot*pa.steps[1]+cols.slot*pa.steps[2])
			g.srcRow, g.srcStep, g.dstRow, g.dstStep = pa.from[1], pa.from[2], pa.steps[1], pa.steps[2]
			s.kernels.gaugeAndCopy(g)
		} else {
			g.rows, g.pixels, g.magnitudes = len(pixels)/width, width, unsafe.Pointer(&pixels[0])
			g.src, g.srcRow, g.srcStep = slots, pa.steps[1], pa.steps[2]
			s.measure(g)
		}
		if s.spacing > 1 {
			poolSquares(pixels, width, s.spacing)
		}
	}
	return loaded
}

// An overlap is the slots along an axis of a patch that lie within the image.
type overlap struct {
	slot, pixel, count int // the first, and how many
	slots              int // that the tile reads, with the padding
}

func (pa *patch) inside(t *tile, axis int) overlap {
	a := &pa.axes[axis]
	start, slots := t.origin[1+axis]*a.stride+a.starts[0], a.span(t.size[1+axis])
	first := max(start, 0)
	return overlap{slot: first - start, pixel: first, count: min(start+slots, pa.images.size[axis]) - first, slots: slots}
}

// clearAround writes the padding of an image of the patch.
func (pa *patch) clearAround(slots unsafe.Pointer, rows, cols overlap) {
	end := 0 // of what has been cleared or is to be copied
	for row := rows.slot; row < rows.slot+rows.count; row++ {
		start := row*pa.steps[1] + cols.slot*pa.steps[2]
		clear(bytesAt(slots, end, start-end))
		end = start + cols.count*pa.steps[2]
	}
	clear(bytesAt(slots, end, rows.slots*pa.steps[1]-end))
}

// poolSquares replaces the pixels with the largest of each square of them.
func poolSquares(pixels []magnitude, width, side int) {
	pooled := pixels[:0]
	for top := 0; top < len(pixels); top += side * width {
		if side == 2 { // This is the usual stride, and loops over its square would take most of the time.
			upper, lower := pixels[top:][:width], pixels[top+width:][:width]
			for i := 1; i < len(upper); i += 2 {
				pooled = append(pooled, max(upper[i-1], upper[i], lower[i-1], lower[i]))
			}
			continue
		}
		for left := 0; left < width; left += side {
			pooled = append(pooled, largestInSquare(pixels[top+left:], width, side))
		}
	}
}

func largestInSquare(pixels []magnitude, width, side int) (most magnitude) {
	for row := range side {
		for _, m := range pixels[row*width:][:side] {
			most = max(most, m)
		}
	}
	return most
}
