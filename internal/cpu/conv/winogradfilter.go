package conv

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A winogradFilter is the packed filter of a winogradPass. It has a set of planes for each round
// and panel, with a row for each source channel and phase. After all the transformed planes come
// a blockGauge for each task, and then the planes of the plain taps, for the cells that are computed directly.
type winogradFilter struct {
	*packedFilter
	plane, transformedBytes, tapStart int
	setPlanes, tapPlanes, blocks      int // in a set
	// A large filter that is packed in each call keeps no plain taps, which would slow that down.
	// A worker gathers those of one set when it needs them.
	keepsTaps  bool
	workerTaps region
}

// A blockGauge holds the magnitudes of the rows that one task packs.
type blockGauge struct {
	peak peak
	taps [12]magnitude
}

func (wp *winogradPass) newFilter() *winogradFilter {
	channelBytes, blockDepth := wp.summed()*wp.pitch, op.CeilDiv(8, wp.summed())
	sets := wp.rounds() * len(wp.panels)
	if !wp.ConstFilter { // It is packed in each call, by as many threads as can be.
		blockDepth = min(blockDepth, max(sets*wp.depth/wp.threads, 2))
	}
	f := &winogradFilter{plane: spreadPitch(wp.depth * channelBytes), tapPlanes: wp.taps * wp.taps, blocks: op.CeilDiv(wp.depth, blockDepth)}
	f.transformedBytes = sets * wp.planes() * f.plane
	f.tapStart, f.setPlanes = f.transformedBytes+sets*f.blocks*int(unsafe.Sizeof(blockGauge{})), wp.planes()
	bytes := f.tapStart
	if f.keepsTaps = wp.ConstFilter || f.transformedBytes <= wp.cachedFilterBytes; f.keepsTaps {
		bytes += sets * f.tapPlanes * f.plane
	} else {
		f.workerTaps = wp.reserve(wp.threads, f.tapPlanes*f.plane)
	}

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
			packed: f.tapsAt(set) + first*channelBytes, original: first * wp.depthStride * wp.size,
		}
	}
	f.packedFilter = wp.newPackedFilter(format, bytes, sets*f.blocks, part)
	f.lacksTaps = len(wp.phases)*f.tapPlanes < wp.Taps()
	f.finishPart = func(packed unsafe.Pointer, task int) {
		gathered, set := part(task), task/f.blocks
		taps, rows := unsafe.Add(packed, gathered.packed), len(gathered.moves)/f.tapPlanes
		block := element[blockGauge](unsafe.Add(packed, f.transformedBytes), task)
		block.peak = peak{}
		g := wp.newGauge(&block.peak, rows*wp.pitch/wp.sumSize)
		g.rows, g.pixels, g.src, g.srcStep, g.magnitudes = 1, f.tapPlanes, taps, f.plane, unsafe.Pointer(&block.taps)
		wp.measure(g)
		planes := unsafe.Add(taps, set*wp.planes()*f.plane-f.tapsAt(set))
		host.WillWrite(wp.threads, planes, wp.planes(), f.plane, rows*wp.pitch)
		wp.transforms.filter(transform{
			vectors: rows * wp.panels[0].vectors, src: taps, srcRow: wp.taps * f.plane, srcCol: f.plane,
			dst: planes, dstRow: wp.span * f.plane, dstCol: f.plane,
		})
	}
	return f
}

// tapsAt is where a set's plain taps are gathered. Unless they are kept, they are transformed in place.
func (f *winogradFilter) tapsAt(set int) int {
	if f.keepsTaps {
		return f.tapStart + set*f.tapPlanes*f.plane
	}
	return set * f.setPlanes * f.plane
}

// plainTaps returns a set's planes of plain taps. They last until the worker asks again.
func (f *winogradFilter) plainTaps(call *backend.Call, worker, set int) unsafe.Pointer {
	if f.keepsTaps {
		return f.at(call, f.tapsAt(set))
	}
	taps := f.workerTaps.at(call, worker)
	for task := set * f.blocks; task < (set+1)*f.blocks; task++ {
		part := f.part(task)
		part.gatherRows(unsafe.Add(taps, part.packed-f.tapsAt(set)), unsafe.Add(call.Args[op.ConvW].Host(), part.original), part.panel, part.moves)
	}
	return taps
}

// isTooLarge reports whether a set has a NaN, an infinity, or a weight that the transforms might make one.
func (f *winogradFilter) isTooLarge(call *backend.Call, set int) bool {
	for task := set * f.blocks; task < (set+1)*f.blocks; task++ {
		if element[blockGauge](f.at(call, f.transformedBytes), task).peak.value() >= tooLarge {
			return true
		}
	}
	return false
}
