package spatial

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func planResample(m *host.Machine, d op.Resample) *backend.Plan {
	switch {
	case d.Copies:
		return bySize(d.Type, planCopies[uint8], planCopies[uint16], planCopies[uint32], planCopies[uint64])(m, d)
	case d.Type == op.Float64:
		return planSums[float64](m, d)
	}
	return planSums[float32](m, d)
}

// A span is a range of positions along an axis.
type span struct{ first, count int }

// A resampleTiling cuts the result into boxes of planes, rows, columns and channels. A box has
// all the channels or else one column, so each of its rows is one stretch of memory.
type resampleTiling struct {
	op.Resample
	shape, steps [4]int
}

func newResampleTiling(m *host.Machine, d op.Resample) resampleTiling {
	const longestRow = 2048 // Several rows fit the first cache.
	t := resampleTiling{Resample: d, shape: [4]int{d.Outer, d.Axes[0].Out, d.Axes[1].Out, d.Inner}}
	elements, most := 1, m.TileSize(op.Product(t.shape[:]), leastTileElements, tileElements)
	for axis := 3; axis >= 0; axis-- {
		t.steps[axis] = min(t.shape[axis], max([...]int{most, most, longestRow, longestRow}[axis]/elements, 1))
		t.steps[axis] = op.CeilDiv(t.shape[axis], op.CeilDiv(t.shape[axis], t.steps[axis]))
		if axis == 3 && t.steps[axis] < d.Inner {
			elements = longestRow
		} else {
			elements *= t.steps[axis]
		}
	}
	return t
}

func (t *resampleTiling) tiles() int {
	n := 1
	for axis, size := range t.shape {
		n *= op.CeilDiv(size, t.steps[axis])
	}
	return n
}

func (t *resampleTiling) box(tile int) (planes, rows, columns, channels span) {
	var box [4]span
	for axis := 3; axis >= 0; axis-- {
		parts := op.CeilDiv(t.shape[axis], t.steps[axis])
		first := tile % parts * t.steps[axis]
		box[axis], tile = span{first, min(t.steps[axis], t.shape[axis]-first)}, tile/parts
	}
	return box[0], box[1], box[2], box[3]
}

// input and output return where a row begins, in elements.
func (t *resampleTiling) input(plane, row int) int {
	return (plane*t.Axes[0].In + row) * t.Axes[1].In * t.Inner
}

func (t *resampleTiling) output(plane, row int) int {
	return (plane*t.Axes[0].Out + row) * t.Axes[1].Out * t.Inner
}

func (t *resampleTiling) sources(call *backend.Call, axis int) []int {
	return backend.Slice[int](call.Args[op.ResampleSources+axis], t.Axes[axis].Taps)
}

func planCopies[E any](m *host.Machine, d op.Resample) *backend.Plan {
	t := newResampleTiling(m, d)
	room := t.shuffleRoom(m.ISA)
	return tiled(t.tiles(), m.Threads*room*shuffleBytes, func(call *backend.Call, _, worker, tile int) {
		x, y := backend.Slice[E](call.Args[op.ResampleX], t.input(d.Outer, 0)), backend.Slice[E](call.Args[op.ResampleY], t.output(d.Outer, 0))
		planes, rows, columns, channels := t.box(tile)
		rowSources, columnSources := t.sources(call, 0)[rows.first:][:rows.count], t.sources(call, 1)[columns.first:][:columns.count]
		shuffles := t.planShuffles(backend.Slice[shuffle](call.Workspace, (worker+1)*room)[worker*room:], &table[float32]{sources: t.sources(call, 1)}, columns)
		shuffled := len(shuffles) * lanes
		for plane := planes.first; plane < planes.first+planes.count; plane++ {
			var above []E
			for i, source := range rowSources {
				to := y[t.output(plane, rows.first+i)+columns.first*d.Inner+channels.first:][:columns.count*channels.count]
				switch from := x[t.input(plane, source)+channels.first:]; {
				case i > 0 && source == rowSources[i-1]:
					copy(to, above)
				case shuffled > 0:
					copyShuffled((*byte)(pointerTo(to, 0)), (*byte)(pointerTo(from, 0)), (*byte)(pointerTo(shuffles, 0)), len(shuffles))
					copyColumns(to[shuffled:], from, columnSources[shuffled:], 1, 1)
				default:
					copyColumns(to, from, columnSources, d.Inner, channels.count)
				}
				above = to
			}
		}
	})
}

func copyColumns[E any](to, from []E, sources []int, stride, channels int) {
	if stride == 1 {
		to = to[:len(sources)]
		for i, source := range sources {
			to[i] = from[source]
		}
		return
	}
	for i, source := range sources {
		copy(to[i*channels:], from[source*stride:][:channels])
	}
}

// A table holds the taps of one axis. One that only copies has sources alone.
type table[F float] struct {
	starts, sources []int
	weights         []F
	mostTaps        int
}

// taps returns the range of a position's taps.
func (t *table[F]) taps(position int) (first, end int) {
	if t.starts == nil {
		return position, position + 1
	}
	first = t.starts[position]
	return first, min(max(t.starts[position+1], first), first+t.mostTaps)
}
