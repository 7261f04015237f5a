package spatial

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func planResample(m *host.Machine, d op.Resample) *backend.Plan {
	switch {
	case d.Copies:
		return bySize(d.Type, planCopies[uint8], planCopies[uint16], planCopies[uint32], planCopies[uint64])(d)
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

func newResampleTiling(d op.Resample) resampleTiling {
	const longestRow = 2048 // Several rows fit the first cache.
	t := resampleTiling{Resample: d, shape: [4]int{d.Outer, d.Axes[0].Out, d.Axes[1].Out, d.Inner}}
	elements := 1
	for axis := 3; axis >= 0; axis-- {
		t.steps[axis] = min(t.shape[axis], max([...]int{tileElements, tileElements, longestRow, longestRow}[axis]/elements, 1))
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

func planCopies[E any](d op.Resample) *backend.Plan {
	t := newResampleTiling(d)
	return tiled(t.tiles(), 0, func(call *backend.Call, _, _, tile int) {
		x, y := backend.Slice[E](call.Args[op.ResampleX], t.input(d.Outer, 0)), backend.Slice[E](call.Args[op.ResampleY], t.output(d.Outer, 0))
		planes, rows, columns, channels := t.box(tile)
		rowSources, columnSources := t.sources(call, 0)[rows.first:][:rows.count], t.sources(call, 1)[columns.first:][:columns.count]
		for plane := planes.first; plane < planes.first+planes.count; plane++ {
			var above []E
			for i, source := range rowSources {
				to := y[t.output(plane, rows.first+i)+columns.first*d.Inner+channels.first:][:columns.count*channels.count]
				if i > 0 && source == rowSources[i-1] {
					copy(to, above)
				} else {
					copyColumns(to, x[t.input(plane, source)+channels.first:], columnSources, d.Inner, channels.count)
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

// A table holds the taps of one axis.
type table[F float] struct {
	starts, sources []int
	weights         []F
	mostTaps        int
}

// taps returns the range of a position's taps.
func (t *table[F]) taps(position int) (first, end int) {
	first = t.starts[position]
	return first, min(max(t.starts[position+1], first), first+t.mostTaps)
}

// A summer first resamples a row of the input along the columns, and keeps the last few such
// rows. Each row of the result is then a blend of those, so most of an upsampling is vector work.
type summer[F float] struct {
	resampleTiling
	rowLength int // in the workspace, where a worker has blendTerms kept rows and two for unfinished sums
	// across blends pixels of the input, down blends kept rows, and direct blends rows of the input.
	across, down, direct *blender
}

func planSums[F float](m *host.Machine, d op.Resample) *backend.Plan {
	s, wide := &summer[F]{resampleTiling: newResampleTiling(d)}, d.Type.Wide()
	s.rowLength = op.RoundUp(s.steps[2]*s.steps[3], cacheLine)
	s.down, s.direct = newBlender(m.ISA, wide, d.Type, d.Axes[0].MostTaps), newBlender(m.ISA, d.Type, d.Type, d.Axes[0].MostTaps)
	if d.Inner >= shortestBlend {
		s.across = newBlender(m.ISA, d.Type, wide, d.Axes[1].MostTaps)
	}
	return tiled(s.tiles(), m.Threads*(blendTerms+2)*s.rowLength*wide.Size(), s.runTile)
}

func (s *summer[F]) table(call *backend.Call, axis int) table[F] {
	a := &s.Axes[axis]
	starts, weights := call.Args[op.ResampleStarts+axis], call.Args[op.ResampleWeights+axis]
	return table[F]{backend.Slice[int](starts, a.Out+1), s.sources(call, axis), backend.Slice[F](weights, a.Taps), a.MostTaps}
}

func (s *summer[F]) runTile(call *backend.Call, _, worker, tile int) {
	planes, rows, columns, channels := s.box(tile)
	rowTable, columnTable, size := s.table(call, 0), s.table(call, 1), s.Type.Size()
	scratchLen := (blendTerms + 2) * s.rowLength
	scratch := backend.Slice[F](call.Workspace, (worker+1)*scratchLen)[worker*scratchLen:]
	keepsColumns := s.Axes[1] == op.ResampleAxis{In: 1, Out: 1, Taps: 1, MostTaps: 1} && columnTable.weights[0] == 1
	var across, down blend
	across.start(s.across, channels.count, pointerTo(scratch, blendTerms*s.rowLength))
	if down.start(s.down, columns.count*channels.count, pointerTo(scratch, (blendTerms+1)*s.rowLength)); keepsColumns {
		down.blender = s.direct
	}
	var kept keptRows
	for plane := planes.first; plane < planes.first+planes.count; plane++ {
		for row := rows.first; row < rows.first+rows.count; row++ {
			first, end := rowTable.taps(row)
			down.begin(call.Args[op.ResampleY].Add((s.output(plane, row)+columns.first*s.Inner+channels.first)*size).Host(), end-first)
			for tap := first; tap < end; tap++ {
				start := s.input(plane, rowTable.sources[tap]) + channels.first
				from := call.Args[op.ResampleX].Add(start * size).Host()
				if !keepsColumns {
					slot, found := kept.find(start)
					if !found {
						s.resampleRow(scratch[slot*s.rowLength:], from, &columnTable, columns, channels.count, &across)
					}
					from = pointerTo(scratch, slot*s.rowLength)
				}
				down.add(from, pointerTo(rowTable.weights, tap))
			}
		}
	}
}

// keptRows says which rows of the input are in the workspace.
type keptRows struct {
	starts, lastUse [blendTerms]int
	clock           int
}

// find returns the slot that holds the row with the given start, or else the one that was used longest ago.
func (k *keptRows) find(start int) (slot int, found bool) {
	for i := range k.starts {
		if found = k.starts[i] == start && k.lastUse[i] > 0; found {
			slot = i
			break
		} else if k.lastUse[i] < k.lastUse[slot] {
			slot = i
		}
	}
	k.clock++
	k.starts[slot], k.lastUse[slot] = start, k.clock
	return slot, found
}

// resampleRow applies the table of the columns to one row of the input.
func (s *summer[F]) resampleRow(to []F, from unsafe.Pointer, t *table[F], columns span, channels int, across *blend) {
	size := s.Type.Size()
	if s.across == nil && !s.Type.IsHalf() {
		row := unsafe.Slice((*F)(from), s.Axes[1].In*s.Inner)
		if s.Inner == 1 {
			sumElements(to[:columns.count], row, t, columns.first)
		} else {
			sumPixels(to, row, t, columns, s.Inner)
		}
		return
	}
	for i := range columns.count {
		first, end := t.taps(columns.first + i)
		if s.across != nil {
			across.begin(pointerTo(to, i*channels), end-first)
			for tap := first; tap < end; tap++ {
				across.add(unsafe.Add(from, t.sources[tap]*s.Inner*size), pointerTo(t.weights, tap))
			}
			continue
		}
		for c := range channels {
			var sum F
			for tap := first; tap < end; tap++ {
				sum += t.weights[tap] * F(s.Type.Load(unsafe.Add(from, (t.sources[tap]*s.Inner+c)*size)))
			}
			to[i*channels+c] = sum
		}
	}
}

func sumElements[F float](to, from []F, t *table[F], position int) {
	sources, weights, ends := t.sources, t.weights[:len(t.sources)], t.starts[position+1:][:len(to)]
	tap := t.starts[position]
	for i, end := range ends {
		if end == tap+2 {
			to[i] = weights[tap]*from[sources[tap]] + weights[tap+1]*from[sources[tap+1]]
		} else {
			var sum F
			for stop := min(end, tap+t.mostTaps); tap < stop; tap++ {
				sum += weights[tap] * from[sources[tap]]
			}
			to[i] = sum
		}
		tap = end
	}
}

func sumPixels[F float](to, from []F, t *table[F], columns span, channels int) {
	for i := range columns.count {
		first, end := t.taps(columns.first + i)
		sources, weights := t.sources[first:end], t.weights[first:end]
		for c := range channels {
			var sum F
			for tap, source := range sources {
				sum += weights[tap] * from[source*channels+c]
			}
			to[i*channels+c] = sum
		}
	}
}
