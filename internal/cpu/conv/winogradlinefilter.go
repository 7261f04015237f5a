package conv

import (
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A lineShape says how a linePass cuts and transforms its filter.
type lineShape struct {
	taps, segmentTaps, segments, span       int
	inputMatrix, filterMatrix, outputMatrix [][]float64
}

// newLineShape derives the matrices of Toom and Cook's method, which evaluates polynomials at a few points and at infinity.
func newLineShape(taps int) lineShape {
	s := lineShape{taps: taps, segmentTaps: lineSide}
	if taps <= 5 {
		s.segmentTaps = taps
	}
	s.segments, s.span = op.CeilDiv(taps, s.segmentTaps), lineSide+s.segmentTaps-1
	points := []float64{0, 1, -1, 2, -2, 0.5, -0.5}[:s.span-1]
	s.outputMatrix = make([][]float64, lineSide)
	for plane := range s.span {
		// This is the polynomial that is 0 at every other point.
		polynomial, atPoint := append([]float64{1}, make([]float64, s.span-1)...), 1.0
		for other, root := range points {
			if other == plane {
				continue
			}
			for i := s.span - 1; i > 0; i-- {
				polynomial[i] = polynomial[i-1] - root*polynomial[i]
			}
			if polynomial[0] *= -root; plane < len(points) {
				atPoint *= points[plane] - root
			}
		}
		powers := func(count int, factor float64) []float64 {
			row := make([]float64, count)
			for i := range row {
				if plane < len(points) {
					row[i] = math.Pow(points[plane], float64(i)) * factor
				} else if i == count-1 {
					row[i] = 1
				}
			}
			return row
		}
		s.inputMatrix, s.filterMatrix = append(s.inputMatrix, polynomial), append(s.filterMatrix, powers(s.segmentTaps, 1/atPoint))
		for i, power := range powers(lineSide, 1) {
			s.outputMatrix[i] = append(s.outputMatrix[i], power)
		}
	}
	return s
}

// cellPixels is how many pixels the transforms of one cell mix.
func (s *lineShape) cellPixels() int { return (s.segments-1)*lineSide + s.span }

// segmentsIn is how many segments have terms in a plane. The last plane is each segment's last tap, which the last segment may lack.
func (s *lineShape) segmentsIn(plane int) int {
	if plane == s.span-1 {
		return s.taps / s.segmentTaps
	}
	return s.segments
}

// A combination is a weighted sum of some rows of vectors, in the form that the lanewise kernel takes.
type combination struct {
	terms   []int
	weights []float32 // the widest row of vectors for each term
}

// combinations returns one for each row of a matrix, whose columns stand for things that lie step apart.
func (p *problem) combinations(matrix [][]float64, step int) []combination {
	all := make([]combination, len(matrix))
	for i, row := range matrix {
		for j, weight := range row {
			if c := &all[i]; weight != 0 {
				c.terms, c.weights = append(c.terms, j*step), append(c.weights, slices.Repeat([]float32{float32(weight)}, p.kernels.maxVectors*p.lanes)...)
			}
		}
	}
	return all
}

// combine computes a combination for each of dstRows, from the place that srcRows has for it.
func (p *problem) combine(c *combination, dst, src unsafe.Pointer, dstRows, srcRows []int, vectors int) {
	p.multiply(p.kernels.lanewise, &product{
		rows: len(dstRows), vectors: vectors, depth: len(c.terms), a: src, aRows: &srcRows[0], aDepth: &c.terms[0],
		b: unsafe.Pointer(&c.weights[0]), bStep: p.kernels.maxVectors * p.kernels.vectorBytes, c: dst, cRows: &dstRows[0],
	})
}

// A lineFilter is the packed filter of a linePass. It has each panel's planes, with a row for each segment and source
// channel. Then come each panel's plain taps, for the outputs that are computed directly, and then each panel's peak.
type lineFilter struct {
	*packedFilter
	span, planeBytes, tapStart, tapBytes, peakStart int
}

func (lp *linePass) newFilter() *lineFilter {
	segment := lp.depth * lp.pitch
	f := &lineFilter{span: lp.span, planeBytes: lp.segments * segment, tapBytes: lp.taps * segment}
	f.tapStart = len(lp.panels) * lp.span * f.planeBytes
	f.peakStart = f.tapStart + len(lp.panels)*f.tapBytes
	part := func(index int) filterPart {
		moves := make([]move, 0, lp.depth*lp.taps)
		for channel := range lp.depth {
			for tap := range lp.taps {
				moves = append(moves, move{tap*segment + channel*lp.pitch, lp.tapOffset(0, tap) + channel*lp.depthStride})
			}
		}
		return filterPart{problem: lp.problem, panel: &lp.panels[index], moves: moves, packed: f.tapStart + index*f.tapBytes}
	}
	bytes := f.peakStart + len(lp.panels)*int(unsafe.Sizeof(peak{}))
	f.packedFilter = lp.newPackedFilter(fmt.Sprint("winograd line ", lp.taps), bytes, len(lp.panels), part)
	f.finishPart = func(packed unsafe.Pointer, index int) {
		taps, rows := unsafe.Add(packed, f.tapStart+index*f.tapBytes), multiples(lp.depth, lp.pitch)
		most, magnitudes := element[peak](unsafe.Add(packed, f.peakStart), index), make([]magnitude, lp.taps+gaugePixels)
		*most = peak{}
		g := lp.newGauge(most, segment/lp.sumSize)
		g.rows, g.pixels, g.src, g.srcStep, g.magnitudes = 1, lp.taps, taps, segment, unsafe.Pointer(&magnitudes[0])
		lp.measure(g)
		for plane, weights := range lp.filterMatrix {
			for s := range lp.segmentsIn(plane) {
				c := lp.combinations([][]float64{weights[:min(lp.segmentTaps, lp.taps-s*lp.segmentTaps)]}, segment)
				dst := unsafe.Add(packed, (index*lp.span+plane)*f.planeBytes+s*segment)
				lp.combine(&c[0], dst, unsafe.Add(taps, s*lp.segmentTaps*segment), rows, rows, lp.panels[0].vectors)
			}
		}
	}
	return f
}

func (f *lineFilter) plane(call *backend.Call, index, plane int) unsafe.Pointer {
	return f.at(call, (index*f.span+plane)*f.planeBytes)
}

func (f *lineFilter) taps(call *backend.Call, index int) unsafe.Pointer {
	return f.at(call, f.tapStart+index*f.tapBytes)
}

func (f *lineFilter) peaks(call *backend.Call) []peak {
	return unsafe.Slice((*peak)(f.at(call, f.peakStart)), len(f.panels))
}

func (p peak) isTooLarge() bool { return p.value() >= tooLarge }
