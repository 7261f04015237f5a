package integer

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// Weights are packed less the centre of their range. Where their zero point is another, each sum
// then loses the difference times the total of its inputs. A filter of ones finds those totals.
type totals struct {
	ones  [][4]int8 // one vector for each step
	zeros []int32   // each channel's zero point, less the centre
}

func (p *plan) newTotals() *totals {
	t := &totals{make([][4]int8, p.stepCount*p.kernels.lanes), make([]int32, p.tiles*p.width)}
	for _, first := range p.tapTerms {
		for term := first; term < first+p.InChannels; term++ {
			t.ones[term/4*p.kernels.lanes][term%4] = 1
		}
	}
	for channel := range p.OutChannels {
		t.zeros[channel] = int32(p.WZero(channel) - p.WCentre())
	}
	return t
}

func (j *job) pixelTotals() []int32 { return backend.Slice[int32](j.memory.Add(j.totalsAt), j.pixels) }

func (j *job) findTotals() {
	j.start[0] = int32(-j.zero * j.Taps() * j.InChannels)
	args := product{
		patch: j.memory.Add(j.patchAt).Host(), steps: &j.steps[0], lastStep: &j.steps[len(j.steps)-1],
		weights: unsafe.Pointer(&j.totals.ones[0]), pitch: 4 * j.kernels.lanes, start: &j.start[0], run: 4 * (math.MaxInt16 / (2 * math.MaxUint8)),
	}
	for at, totals := 0, j.pixelTotals(); at < j.pixels; at += chunkPixels {
		count := min(chunkPixels, j.pixels-at)
		j.multiply(j.multipliers[0], &args, at, count, 0)
		for i := range count {
			totals[at+i] = j.sums[i][0]
		}
	}
}

func (j *job) shiftSums(at, count int) {
	first, channels := j.channels()
	j.kernels.shift(shifting{&j.sums[0][0], &j.pixelTotals()[at], &j.totals.zeros[first], count, op.RoundUp(channels, 8)})
}
