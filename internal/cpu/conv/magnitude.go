package conv

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
)

// Winograd's transforms mix all the pixels of a cell. So each output's rounding error is in
// proportion to the cell's largest value, wherever that lies, and a NaN or an infinity reaches
// them all. This file measures the pixels, to find the cells that must be computed directly.

// A magnitude is the bits of a float32 without its sign. Magnitudes are ordered as
// the absolute values are, with NaN above infinity.
type magnitude uint32

const (
	exponentOne magnitude = 1 << 23
	// widestRatio, 2⁶, is how far a cell's largest value may exceed that of one of its windows.
	widestRatio = 6 * exponentOne
	// tooLarge, 2⁴⁸, is where the product of two transformed values might overflow.
	tooLarge = (127 + 48) * exponentOne
)

// gaugePixels is how many pixels the kernel takes at a time.
const gaugePixels = 4

// A peak holds the largest magnitude so far, in one of its lanes.
type peak [gaugePixels]magnitude

func (p *peak) value() magnitude { return max(p[0], p[1], p[2], p[3]) }

// signMasks holds a mask for each lane of the widest vector, and then as many zeros.
var signMasks = func() (masks [32]magnitude) {
	for i := range len(masks) / 2 {
		masks[i] = math.MaxInt32
	}
	return masks
}()

// measure writes the largest magnitude among the channels of each pixel, and raises a peak to it.
// Given fewer than gaugePixels pixels, it writes that many values past them.
func (p *problem) measure(dst []magnitude, most *peak, src unsafe.Pointer, srcStep, channels int) {
	last := (channels - 1) / p.lanes * p.lanes
	g := gauge{
		groups: len(dst) / gaugePixels, lastVector: last * p.sumSize, lastMask: unsafe.Pointer(&signMasks[len(signMasks)/2-(channels-last)]),
		src: src, srcStep: srcStep, dst: unsafe.Pointer(&dst[0]), peak: unsafe.Pointer(most),
	}
	if g.groups == 0 {
		for i := range dst {
			g.groups, g.src, g.srcStep, g.dst = 1, unsafe.Add(src, i*srcStep), 0, unsafe.Pointer(&dst[i])
			p.kernels.gauge(g)
		}
		return
	}
	p.kernels.gauge(g)
	if len(dst)%gaugePixels != 0 {
		first := len(dst) - gaugePixels
		g.groups, g.src, g.dst = 1, unsafe.Add(src, first*srcStep), unsafe.Pointer(&dst[first])
		p.kernels.gauge(g)
	}
}

// A surveyor measures the images of a patch, one at a time.
type surveyor struct {
	*problem
	patch *patch
	// spacing is the side of the squares of pixels that count as one, as the phases of a stride do.
	spacing       int
	pixels, peaks region
}

func (p *problem) newSurveyor(of *patch, spacing int) surveyor {
	pixels := of.axes[0].runSlots * of.axes[1].runSlots
	return surveyor{p, of, spacing, p.reserve(p.threads, pixels*p.sumSize), p.reserve(p.threads, int(unsafe.Sizeof(peak{})))}
}

// A survey is the magnitudes of the pixels of one image of a patch.
type survey struct {
	pixels []magnitude
	width  int
	peak   magnitude
}

// survey measures an image of a tile's loaded patch. The result lasts until the worker's next.
func (s *surveyor) survey(call *backend.Call, worker int, patch unsafe.Pointer, t *tile, image, channels int) survey {
	steps, height, width := &s.patch.steps, s.patch.axes[0].span(t.size[1]), s.patch.axes[1].span(t.size[2])
	pixels, most := unsafe.Slice((*magnitude)(s.pixels.at(call, worker)), height*width), (*peak)(s.peaks.at(call, worker))
	*most = peak{}
	run := width
	if steps[1] == width*steps[2] {
		run = len(pixels)
	}
	for row := 0; row*run < len(pixels); row++ {
		s.measure(pixels[row*run:][:run], most, unsafe.Add(patch, image*steps[0]+row*steps[1]), steps[2], channels)
	}
	if s.spacing > 1 {
		width = poolSquares(pixels, width, s.spacing)
	}
	return survey{pixels, width, most.value()}
}

// poolSquares replaces the pixels with the largest of each square of them, and returns the new width.
func poolSquares(pixels []magnitude, width, side int) int {
	pooled := pixels[:0]
	for top := 0; top < len(pixels); top += side * width {
		first := pixels[top:][:width]
		for row := 1; row < side; row++ {
			for i, m := range pixels[top+row*width:][:len(first)] {
				first[i] = max(first[i], m)
			}
		}
		for left := 0; left < width; left += side {
			most := first[left]
			for _, m := range first[left+1 : left+side] {
				most = max(most, m)
			}
			pooled = append(pooled, most)
		}
	}
	return width / side
}

// plainlyEven is a quick test that none of rows × cols windows, which start at adjacent pixels from
// a corner on, is far below the image's peak. Each of those windows holds one of four pixels.
func (s *survey) plainlyEven(corner, rows, cols, window int) bool {
	upper, lower := corner+(min(window, rows)-1)*s.width, corner+(rows-1)*s.width
	left, right := min(window, cols)-1, cols-1
	least := min(s.pixels[upper+left], s.pixels[upper+right], s.pixels[lower+left], s.pixels[lower+right])
	return s.peak < tooLarge && s.peak <= least+widestRatio
}

// A pixelSet has a bit for each pixel of a square of up to 8 × 8, and a byte for each row.
type pixelSet uint64

const pixelSetWidth = 8

// firstPixels returns the pixels in the first rows and columns.
func firstPixels(rows, cols int) pixelSet {
	rows, cols = min(max(rows, 0), pixelSetWidth), min(max(cols, 0), pixelSetWidth)
	return (1<<cols - 1) * 0x0101010101010101 & (1<<(rows*pixelSetWidth) - 1)
}

// windows returns the first pixel of each square window that holds one of the set.
func (s pixelSet) windows(side int) pixelSet {
	for range side - 1 {
		s |= s >> 1
		s |= s >> pixelSetWidth
	}
	return s
}

// A profile sorts the pixels of a cell by their magnitude.
type profile struct {
	peak           magnitude
	nonzero, large pixelSet // A large one is within widestRatio of the peak.
}

func (s *survey) profile(corner, side int) (p profile) {
	for row := range side {
		for _, m := range s.pixels[corner+row*s.width:][:side] {
			p.peak = max(p.peak, m)
		}
	}
	if p.peak == 0 {
		return p
	}
	small := max(p.peak, widestRatio+1) - widestRatio - 1
	for row := side - 1; row >= 0; row-- {
		var nonzero, large pixelSet
		pixels := s.pixels[corner+row*s.width:][:side]
		for col := len(pixels) - 1; col >= 0; col-- { // A difference's sign spares a branch that could not be predicted.
			nonzero, large = 2*nonzero+pixelSet(-pixels[col]>>31), 2*large+pixelSet((small-pixels[col])>>31)
		}
		p.nonzero, p.large = p.nonzero<<pixelSetWidth|nonzero, p.large<<pixelSetWidth|large
	}
	return p
}

// spoils reports whether the transforms would overflow, or drown one of some windows in rounding errors.
// A window of zeros does not count.
func (p *profile) spoils(windows pixelSet, side int) bool {
	return p.peak >= tooLarge || windows&p.nonzero.windows(side)&^p.large.windows(side) != 0
}
