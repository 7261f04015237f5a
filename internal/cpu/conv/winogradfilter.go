package conv

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A winogradFilter is the packed filter of a winogradPass. It has a set of planes for each round
// and panel, with a row for each source channel and phase. After all the transformed planes come
// those of the plain taps, for the cells that are computed directly, and then a blockGauge for each task.
type winogradFilter struct {
	*packedFilter
	plane, transformedBytes, gaugeStart int
	tapPlanes, blocks                   int // in a set
}

// A blockGauge holds the magnitudes of the rows that one task packs.
type blockGauge struct {
	peak peak
	taps [12]magnitude
}

func (wp *winogradPass) newFilter() *winogradFilter {
	channelBytes, blockDepth := wp.summed()*wp.pitch, op.CeilDiv(8, wp.summed())
	f := &winogradFilter{plane: spreadPitch(wp.depth * channelBytes), tapPlanes: wp.taps * wp.taps, blocks: op.CeilDiv(wp.depth, blockDepth)}
	sets := wp.rounds() * len(wp.panels)
	f.transformedBytes = sets * wp.planes() * f.plane
	f.gaugeStart = f.transformedBytes + sets*f.tapPlanes*f.plane

	moves, format := make([][]move, wp.rounds()), fmt.Sprint("winograd ", wp.side)
	for _, ph := range wp.phases {
		format += fmt.Sprint(" ", ph.rows.taps, ph.cols.taps)
	}
	for round := range moves {
		for channel := range blockDepth {
			for i, ph := range wp.roundPhases(round) {
				for tap := range f.tapPlanes {
					at := wp.tapOffset(ph.rows.taps[tap/wp.taps], ph.cols.taps[tap%wp.taps]) + channel*wp.depthStride
					moves[round] = append(moves[round], move{tap*f.plane + channel*channelBytes + i*wp.pitch, at})
				}
			}
		}
	}
	part := func(task int) filterPart {
		set, first := task/f.blocks, task%f.blocks*blockDepth
		return filterPart{
			problem: wp.problem, panel: &wp.panels[set%len(wp.panels)], moves: moves[set/len(wp.panels)][:min(blockDepth, wp.depth-first)*wp.summed()*f.tapPlanes],
			packed: f.tapOffset(set) + first*channelBytes, original: first * wp.depthStride * wp.size,
		}
	}
	f.packedFilter = wp.newPackedFilter(format, f.gaugeStart+sets*f.blocks*int(unsafe.Sizeof(blockGauge{})), sets*f.blocks, part)
	f.lacksTaps = len(wp.phases)*f.tapPlanes < wp.Taps()
	f.finishPart = func(packed unsafe.Pointer, task int) {
		gathered, set := part(task), task/f.blocks
		taps, rows := unsafe.Add(packed, gathered.packed), len(gathered.moves)/f.tapPlanes
		wp.transforms.filter(transform{
			vectors: rows * wp.panels[0].vectors, src: taps, srcRow: wp.taps * f.plane, srcCol: f.plane,
			dst: unsafe.Add(taps, set*wp.planes()*f.plane-f.tapOffset(set)), dstRow: wp.span * f.plane, dstCol: f.plane,
		})
		g := element[blockGauge](unsafe.Add(packed, f.gaugeStart), task)
		g.peak = peak{}
		wp.measure(g.taps[:f.tapPlanes], &g.peak, taps, f.plane, rows*wp.pitch/wp.sumSize)
	}
	return f
}

// tapOffset is where a set's plain taps start.
func (f *winogradFilter) tapOffset(set int) int { return f.transformedBytes + set*f.tapPlanes*f.plane }

// isTooLarge reports whether a set has a NaN, an infinity, or a weight that the transforms might make one.
func (f *winogradFilter) isTooLarge(call *backend.Call, set int) bool {
	for task := set * f.blocks; task < (set+1)*f.blocks; task++ {
		if element[blockGauge](f.at(call, f.gaugeStart), task).peak.value() >= tooLarge {
			return true
		}
	}
	return false
}
