package cached

import (
	"math"
	"slices"
	"unsafe"
)

// kernels are those of one instruction set. Their arguments say what they do.
type kernels struct {
	lanes int
	// weighLanes gives each lane a peak of its own. In weighRows, all the lanes of a column share one.
	weighLanes, weighRows func(weighing)
	turn                  func(turning)
	fetch                 func(fetching)
	single, half          *readers // for float32 and float16; half may be nil
}

// readers are the kernels that read keys and values of one type, indexed by the number of queries less one.
type readers [tileQueries]struct {
	score func(scoring)
	mix   mixers
}

// mixers take 4, 2 and 1 vectors of each value. All but the last may be nil.
type mixers [3]func(mixing)

const (
	tileQueries = 4
	mostLanes   = 16
)

// powerConstants serve for 2 to the power x. They are the x at which that becomes 0; the number whose sum with x has
// the biased exponent in its low bits; and a polynomial for |x| ≤ ½, highest power first, with a relative error of 1e-7.
var powerConstants = [...]float32{-127, 0x1.8p23 + 127, 0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1}

var (
	signs = slices.Repeat([]float32{-1, 1}, mostLanes/2)
	ones  = slices.Repeat([]float32{1}, tileQueries*mostLanes)
)

const portableLanes = 8

type vector = [portableLanes]float32

var portableKernels = kernels{
	lanes: portableLanes, turn: turnPortably, fetch: func(fetching) {}, single: portableReaders(),
	weighLanes: func(w weighing) { weighPortably(&w, false) },
	weighRows:  func(w weighing) { weighPortably(&w, true) },
}

func portableReaders() *readers {
	r := new(readers)
	for i := range r {
		r[i].score = func(s scoring) { scorePortably(&s, i+1) }
		r[i].mix[2] = func(m mixing) { mixPortably(&m, i+1) }
	}
	return r
}

func floats(p unsafe.Pointer, offset, count int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Add(p, offset)), count)
}

func vectorAt(p unsafe.Pointer, offset int) *vector { return (*vector)(unsafe.Add(p, offset)) }

func scorePortably(s *scoring, queries int) {
	width := s.vectors * portableLanes
	for q := range queries {
		query := floats(s.queries, 4*fixedRow*q, width)
		for key := 0; key < 4*s.quads; key += 4 {
			k0, k1 := floats(s.keys, key*s.keyRow, width), floats(s.keys, (key+1)*s.keyRow, width)
			k2, k3 := floats(s.keys, (key+2)*s.keyRow, width), floats(s.keys, (key+3)*s.keyRow, width)
			var s0, s1, s2, s3 float32
			for i, x := range query {
				s0, s1, s2, s3 = s0+x*k0[i], s1+x*k1[i], s2+x*k2[i], s3+x*k3[i]
			}
			*(*[4]float32)(unsafe.Add(s.scores, 4*(fixedRow*q+key))) = [4]float32{s0, s1, s2, s3}
		}
	}
}

func mixPortably(m *mixing, queries int) {
	for q := range queries {
		var s0, s1, s2, s3, s4, s5, s6, s7 float32
		for key, w := range floats(m.weights, 4*fixedRow*q, m.keys) {
			v := vectorAt(m.values, key*m.valueRow)
			s0, s1, s2, s3 = s0+w*v[0], s1+w*v[1], s2+w*v[2], s3+w*v[3]
			s4, s5, s6, s7 = s4+w*v[4], s5+w*v[5], s6+w*v[6], s7+w*v[7]
		}
		sums, keep := vectorAt(m.sums, q*m.sumRow), vectorAt(m.keep, 4*portableLanes*q)
		for i, sum := range (vector{s0, s1, s2, s3, s4, s5, s6, s7}) {
			sums[i] = sums[i]*keep[i] + sum
		}
	}
}

func weighPortably(w *weighing, across bool) {
	for column := range w.columns {
		state, first := 4*portableLanes*column, column*w.columnStep
		peaks, totals, shrinks := vectorAt(w.peaks, state), vectorAt(w.totals, state), vectorAt(w.shrinks, state)
		peak, total := *peaks, vector{}
		for row := range 4 * w.quads {
			for i, score := range vectorAt(w.scores, first+row*w.rowStep) {
				if score > peak[i] {
					peak[i] = score
				}
			}
		}
		if across {
			fill(peak[:], slices.Max(peak[:]))
		}
		for row := range 4 * w.quads {
			scores := vectorAt(w.scores, first+row*w.rowStep)
			for i := range scores {
				scores[i] = powerOfTwo(scores[i] - peak[i])
				total[i] += scores[i]
			}
		}
		for i := range peak {
			shrinks[i] = powerOfTwo(peaks[i] - peak[i])
			peaks[i], totals[i] = peak[i], totals[i]*shrinks[i]+total[i]
		}
	}
}

// powerOfTwo is 2 to the power x, for an x of at most 0.
func powerOfTwo(x float32) float32 {
	c := &powerConstants
	if x < c[0] {
		return 0
	}
	rounded := float32(x + c[1])
	r := x - (rounded - c[1])
	return (((((c[2]*r+c[3])*r+c[4])*r+c[5])*r+c[6])*r + c[7]) * math.Float32frombits(math.Float32bits(rounded)<<23)
}

func turnPortably(t turning) {
	pairs := t.vectors * portableLanes / 2
	turnPairs(floats(t.features, 0, 2*pairs), floats(t.cos, 0, pairs), floats(t.sin, 0, pairs))
}

func turnPairs(x, cos, sin []float32) {
	for i, c := range cos {
		a, b, s := x[2*i], x[2*i+1], sin[i]
		x[2*i], x[2*i+1] = a*c-b*s, a*s+b*c
	}
}

func fill(x []float32, value float32) {
	for i := range x {
		x[i] = value
	}
}
