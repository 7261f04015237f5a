package conv

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// Winograd's transforms mix all the pixels of a cell. So each output's rounding error is in
// proportion to the cell's largest value, wherever that lies, and a NaN or an infinity reaches
// them all. The pixels are therefore measured, to find the cells that must be computed directly.

// A magnitude is the bits of a float32 without its sign. Magnitudes are ordered as
// the absolute values are, with NaN above infinity.
type magnitude uint32

const (
	exponentOne magnitude = 1 << 23
	// widestRatio, 2⁸, is how far a cell's largest value may exceed that of one of its windows. It spans 8-bit pixels.
	widestRatio = 8 * exponentOne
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

// newGauge returns a gauge of so many channels, which has yet to be given its pixels.
func (p *problem) newGauge(most *peak, channels int) gauge {
	vectors := op.CeilDiv(channels, p.lanes)
	lastLanes := channels - (vectors-1)*p.lanes
	return gauge{vectors: vectors, lastMask: unsafe.Pointer(&signMasks[len(signMasks)/2-lastLanes]), peak: unsafe.Pointer(most)}
}

// measure runs a gauge on rows of any length. If they are too short for the kernel, each pixel
// stands in for a whole group, and so up to gaugePixels values past the last are overwritten.
func (p *problem) measure(g gauge) {
	if g.pixels >= gaugePixels {
		p.kernels.gauge(g)
		return
	}
	row := g
	row.rows, row.pixels, row.srcRow, row.srcStep, row.magnitudeRow = g.pixels, gaugePixels, g.srcStep, 0, p.sumSize
	for i := range g.rows {
		row.src, row.magnitudes = unsafe.Add(g.src, i*g.srcRow), unsafe.Add(g.magnitudes, i*g.magnitudeRow)
		p.kernels.gauge(row)
	}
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
	overflows      bool
	nonzero, large pixelSet // A large one is within widestRatio of the cell's largest.
}

func (s *survey) profile(corner, side int) profile {
	nonzero, least := s.above(corner, side, 0)
	if nonzero == 0 || s.peak < tooLarge && s.peak <= least+widestRatio { // The cell's largest is at most the image's.
		return profile{nonzero: nonzero, large: nonzero}
	}
	most := largestInSquare(s.pixels[corner:], s.width, side)
	large, _ := s.above(corner, side, max(most, widestRatio+1)-widestRatio-1)
	return profile{most >= tooLarge, nonzero, large}
}

// above returns the pixels of a square that exceed a bound, and the least of those.
// It takes the signs of differences, as a branch could not be predicted.
func (s *survey) above(corner, side int, bound magnitude) (set pixelSet, least magnitude) {
	least = math.MaxUint32
	for row := side - 1; row >= 0; row-- {
		var others pixelSet
		pixels := s.pixels[corner+row*s.width:][:side]
		for col := len(pixels) - 1; col >= 0; col-- {
			excess := pixels[col] - bound - 1
			others, least = 2*others+pixelSet(excess>>31), min(least, excess)
		}
		set = set<<pixelSetWidth | (others ^ (1<<side - 1))
	}
	return set, least + bound + 1
}

// spoils reports whether the transforms would overflow, or drown one of some windows in rounding errors.
// A window of zeros does not count.
func (p *profile) spoils(windows pixelSet, side int) bool {
	return p.overflows || windows&p.nonzero.windows(side)&^p.large.windows(side) != 0
}
