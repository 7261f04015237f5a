package spatial

import (
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
)

// When a row is enlarged, eight neighbouring results read from eight neighbouring
// inputs. One load and one permutation then fetch a tap for all of them.

const (
	lanes        = 8
	shuffleBytes = int(unsafe.Sizeof(shuffle{}))
)

// A shuffle is one tap of eight results: lane i reads element start + picks[i] of the row. The generator has a copy of this layout.
type shuffle struct {
	picks   [lanes]int32
	weights [lanes]float32
	start   int
	_       [3]int
}

// shuffleRoom is the most shuffles that a tile needs, or 0 if the problem has no use for them.
func (t *resampleTiling) shuffleRoom(isa host.ISA) int {
	const fewestRows = 4 // With fewer, planning the shuffles costs what they save.
	columns := &t.Axes[1]
	if isa < host.AVX2 || t.Type.Size() != 4 || t.Inner > 1 || columns.In < lanes || columns.MostTaps > lanes || t.steps[0]*t.steps[1] < fewestRows {
		return 0
	}
	return t.steps[2] / lanes * columns.MostTaps
}

// planShuffles fills the room with the taps of each vector of columns in turn, up to the first whose taps lie too far apart.
func (t *resampleTiling) planShuffles(room []shuffle, columns *table[float32], wanted span) []shuffle {
	taps := t.Axes[1].MostTaps
	vectors := min(len(room)/taps, wanted.count/lanes)
	for vector := range vectors {
		if !t.planVector(room[vector*taps:][:taps], columns, wanted.first+vector*lanes) {
			return room[:vector*taps]
		}
	}
	return room[:vectors*taps]
}

func (t *resampleTiling) planVector(shuffles []shuffle, columns *table[float32], position int) bool {
	var sources [lanes][lanes]int
	for lane := range lanes {
		first, end := columns.taps(position + lane)
		if first == end {
			return false
		}
		// A column with too few taps repeats its last one, and shares out its weight. A weight of 0 would turn an infinity into NaN.
		for i := range shuffles {
			tap := min(first+i, end-1)
			if sources[i][lane] = columns.sources[tap]; columns.weights == nil {
				continue
			}
			if shuffles[i].weights[lane] = columns.weights[tap]; first+i >= end {
				shuffles[i-1].weights[lane] /= 2
				shuffles[i].weights[lane] = shuffles[i-1].weights[lane]
			}
		}
	}
	for i := range shuffles {
		start := min(slices.Min(sources[i][:]), t.Axes[1].In-lanes)
		if slices.Max(sources[i][:]) >= start+lanes {
			return false
		}
		shuffles[i].start = start
		for lane, source := range sources[i] {
			shuffles[i].picks[lane] = int32(source - start)
		}
	}
	return true
}
