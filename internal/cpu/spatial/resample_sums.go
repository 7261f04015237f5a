package spatial

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A summer first resamples a row of the input along the columns, and keeps the last few such
// rows. Each row of the result is then a blend of those, so most of an upsampling is vector work.
type summer[F float] struct {
	resampleTiling
	room      int // for each worker's shuffles, which come after all the rows in the workspace
	rowsBytes int
	rowLength int // in the workspace, where a worker has blendTerms kept rows and two for unfinished sums
	// across blends pixels of the input, down blends kept rows, and direct blends rows of the input.
	across, down, direct *blender
}

func planSums[F float](m *host.Machine, d op.Resample) *backend.Plan {
	s, wide := &summer[F]{resampleTiling: newResampleTiling(m, d)}, d.Type.Wide()
	s.rowLength = op.RoundUp(s.steps[2]*s.steps[3], cacheLine)
	s.down, s.direct = newBlender(m.ISA, wide, d.Type, d.Axes[0].MostTaps), newBlender(m.ISA, d.Type, d.Type, d.Axes[0].MostTaps)
	if d.Inner >= shortestBlend {
		s.across = newBlender(m.ISA, d.Type, wide, d.Axes[1].MostTaps)
	}
	s.room, s.rowsBytes = s.shuffleRoom(m.ISA), m.Threads*(blendTerms+2)*s.rowLength*wide.Size()
	return tiled(s.tiles(), s.rowsBytes+m.Threads*s.room*shuffleBytes, s.runTile)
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
	var shuffles []shuffle
	if narrow, ok := any(&columnTable).(*table[float32]); ok && s.room > 0 {
		shuffles = s.planShuffles(backend.Slice[shuffle](call.Workspace.Add(s.rowsBytes), (worker+1)*s.room)[worker*s.room:], narrow, columns)
	}
	shuffled := len(shuffles) / s.Axes[1].MostTaps * lanes
	rest := span{columns.first + shuffled, columns.count - shuffled}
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
					if !found && shuffled > 0 {
						sumShuffled((*byte)(pointerTo(scratch, slot*s.rowLength)), (*byte)(from), (*byte)(pointerTo(shuffles, 0)), shuffled/lanes, s.Axes[1].MostTaps)
					}
					if !found && rest.count > 0 {
						s.resampleRow(scratch[slot*s.rowLength+shuffled:], from, &columnTable, rest, channels.count, &across)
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
