package conv

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// packRows is how many rows of a panel one task packs or unpacks.
const packRows = 96

// A packedFilter is the filter in the form that an algorithm reads. It is made
// in the workspace on each call, or once and for all if it is constant.
type packedFilter struct {
	*problem
	format string
	bytes  int
	tasks  int
	part   func(task int) filterPart
	// finishPart, if not nil, runs once a task has gathered its part.
	finishPart func(packed unsafe.Pointer, task int)
	// lacksTaps says that some taps reach no pixel and are left out, so that the packing cannot be undone.
	lacksTaps bool
	memory    region
}

// A filterPart is the rows of a panel that one task gathers.
type filterPart struct {
	*problem
	panel            *panel
	moves            []move
	packed, original int // bytes to where the moves count from
}

func (p *problem) newPackedFilter(format string, bytes, tasks int, part func(task int) filterPart) *packedFilter {
	f := &packedFilter{problem: p, bytes: bytes, tasks: tasks, part: part}
	f.format = fmt.Sprintf("conv %s, pass %d, %d groups, pitch %d", format, p.Pass, p.Groups, p.pitch)
	if !p.ConstFilter {
		f.memory = p.reserve(1, bytes)
	}
	return f
}

// pack is a task. For a constant filter, the call's workspace is the packed form.
func (f *packedFilter) pack(call *backend.Call, _, _, task int) {
	part, packed := f.part(task), f.memory.at(call, 0)
	for _, m := range part.moves {
		host.WillWrite(f.threads, unsafe.Add(packed, part.packed+m.row), 1, 0, f.pitch)
	}
	part.gatherRows(unsafe.Add(packed, part.packed), unsafe.Add(call.Args[op.ConvW].Host(), part.original), part.panel, part.moves)
	if f.finishPart != nil {
		f.finishPart(packed, task)
	}
}

// unpack uses one thread, as elements of a broadcast filter share their memory.
func (f *packedFilter) unpack(_ backend.Stream, original, packed backend.Ptr) error {
	for task := range f.tasks {
		part := f.part(task)
		part.restoreRows(unsafe.Add(original.Host(), part.original), unsafe.Add(packed.Host(), part.packed), part.panel, part.moves)
	}
	return nil
}

func (f *packedFilter) at(call *backend.Call, offset int) unsafe.Pointer {
	if f.ConstFilter {
		return unsafe.Add(call.Args[op.ConvW].Host(), offset)
	}
	return unsafe.Add(f.memory.at(call, 0), offset)
}

// plan returns the plan that runs some tasks once the filter is packed.
func (f *packedFilter) plan(tasks int, task host.Task) *backend.Plan {
	var pack host.Task = f.pack
	plan := &backend.Plan{Workspace: f.workspaceBytes, Run: func(s backend.Stream, call *backend.Call) error {
		if !f.ConstFilter {
			f.each(s, f.tasks, pack, call)
		}
		f.each(s, tasks, task, call)
		return nil
	}}
	if f.ConstFilter {
		plan.Packing = &backend.Packing{Operand: op.ConvW, Format: f.format, Bytes: f.bytes}
		plan.Packing.Run = func(s backend.Stream, packed, original backend.Ptr) error {
			f.each(s, f.tasks, pack, &backend.Call{Args: []backend.Ptr{op.ConvW: original}, Workspace: packed})
			return nil
		}
		if !f.lacksTaps {
			plan.Packing.Unpack = f.unpack
		}
	}
	return plan
}

// A move pairs a row of a panel, in bytes, with its first channel's place in the panel's part of the filter, in elements.
type move struct{ row, at int }

// sortMoves puts moves in the filter's order, so that each of its cache lines is visited once.
func sortMoves(moves []move) {
	slices.SortStableFunc(moves, func(a, b move) int { return cmp.Compare(a.at, b.at) })
}

// block returns the moves of one task.
func block(moves []move, index int) []move {
	return moves[index*packRows : min((index+1)*packRows, len(moves))]
}

// evenRun is how many of a panel's channels at a time lie evenly spaced in the filter.
func (p *problem) evenRun(pn *panel) int {
	if p.groupStarts != nil && p.Pass == op.ConvInputGrad {
		return p.groupWidth()
	}
	return pn.channels
}

// gatherRows fills rows of a panel from the filter, padded with zeros.
func (p *problem) gatherRows(dst, filter unsafe.Pointer, pn *panel, moves []move) {
	if used := pn.channels * p.sumSize; used < p.pitch {
		for _, m := range moves {
			clear(bytesAt(dst, m.row+used, p.pitch-used))
		}
	}
	run := p.evenRun(pn)
	for c := 0; c < pn.channels; c += run {
		rows, src := unsafe.Add(dst, c*p.sumSize), unsafe.Add(filter, p.filterAt(pn.first+c)*p.size)
		switch p.Type {
		case op.Float32:
			gather[float32](rows, src, moves, run, p.targetStride)
		case op.Float64:
			gather[float64](rows, src, moves, run, p.targetStride)
		case op.Float16:
			gatherHalves(rows, src, moves, run, p.targetStride, widenFloat16)
		default:
			gatherHalves(rows, src, moves, run, p.targetStride, op.FromBFloat16)
		}
	}
}

// restoreRows is the reverse of gatherRows, bit for bit.
func (p *problem) restoreRows(filter, src unsafe.Pointer, pn *panel, moves []move) {
	run := p.evenRun(pn)
	for c := 0; c < pn.channels; c += run {
		rows, dst := unsafe.Add(src, c*p.sumSize), unsafe.Add(filter, p.filterAt(pn.first+c)*p.size)
		switch p.Type {
		case op.Float16:
			scatterHalves(dst, rows, moves, run, p.targetStride, false, nil, restoreFloat16)
		case op.BFloat16:
			scatterHalves(dst, rows, moves, run, p.targetStride, false, nil, func(v float32) uint16 { return uint16(math.Float32bits(v) >> 16) })
		default:
			p.scatterRows(dst, rows, moves, run, p.targetStride, false)
		}
	}
}

// The bit that tells a quiet NaN from a signalling one. Conversions set it, so these two put it back.
const quietFloat16, quietFloat32 = 1 << 9, 1 << 22

func widenFloat16(bits uint16) float32 {
	v := op.FromFloat16(bits)
	if v != v && bits&quietFloat16 == 0 {
		return math.Float32frombits(math.Float32bits(v) &^ quietFloat32)
	}
	return v
}

func restoreFloat16(v float32) uint16 {
	if v != v && math.Float32bits(v)&quietFloat32 == 0 {
		return op.ToFloat16(v) &^ quietFloat16
	}
	return op.ToFloat16(v)
}

func element[T any](p unsafe.Pointer, i int) *T {
	var zero T
	return (*T)(unsafe.Add(p, i*int(unsafe.Sizeof(zero))))
}

// gather takes four channels at a time. Many more streams than that would
// collide in the cache when the stride between channels is a power of two.
func gather[T float](rows, filter unsafe.Pointer, moves []move, channels, stride int) {
	if stride == 1 {
		for _, m := range moves {
			copy(unsafe.Slice((*T)(unsafe.Add(rows, m.row)), channels), unsafe.Slice(element[T](filter, m.at), channels))
		}
		return
	}
	c := 0
	for ; c+4 <= channels; c += 4 {
		column, f0, f1, f2, f3 := fourChannels[T](rows, filter, c, stride)
		for _, m := range moves {
			to := (*[4]T)(unsafe.Add(column, m.row))
			to[0], to[1], to[2], to[3] = *element[T](f0, m.at), *element[T](f1, m.at), *element[T](f2, m.at), *element[T](f3, m.at)
		}
	}
	for ; c < channels; c++ {
		for _, m := range moves {
			*element[T](unsafe.Add(rows, m.row), c) = *element[T](filter, m.at+c*stride)
		}
	}
}

// fourChannels returns where channel c lies in the first row, and where it and the next three lie in the filter.
func fourChannels[T float](rows, filter unsafe.Pointer, c, stride int) (column, f0, f1, f2, f3 unsafe.Pointer) {
	at := func(c int) unsafe.Pointer { return unsafe.Pointer(element[T](filter, c*stride)) }
	return unsafe.Pointer(element[T](rows, c)), at(c), at(c + 1), at(c + 2), at(c + 3)
}

func gatherHalves(rows, filter unsafe.Pointer, moves []move, channels, stride int, widen func(uint16) float32) {
	for c := range channels {
		for _, m := range moves {
			*element[float32](unsafe.Add(rows, m.row), c) = widen(*element[uint16](filter, m.at+c*stride))
		}
	}
}

// scatterRows rounds rows of sums into an operand whose channels lie stride apart.
func (p *problem) scatterRows(dst, rows unsafe.Pointer, moves []move, channels, stride int, accumulate bool) {
	switch p.Type {
	case op.Float32:
		scatter[float32](dst, rows, moves, channels, stride, accumulate)
	case op.Float64:
		scatter[float64](dst, rows, moves, channels, stride, accumulate)
	case op.Float16:
		scatterHalves(dst, rows, moves, channels, stride, accumulate, op.FromFloat16, op.ToFloat16)
	default:
		scatterHalves(dst, rows, moves, channels, stride, accumulate, op.FromBFloat16, op.ToBFloat16)
	}
}

func scatter[T float](dst, rows unsafe.Pointer, moves []move, channels, stride int, accumulate bool) {
	c := 0
	for ; c+4 <= channels; c += 4 {
		column, f0, f1, f2, f3 := fourChannels[T](rows, dst, c, stride)
		for _, m := range moves {
			from := (*[4]T)(unsafe.Add(column, m.row))
			t0, t1, t2, t3 := element[T](f0, m.at), element[T](f1, m.at), element[T](f2, m.at), element[T](f3, m.at)
			if accumulate {
				*t0, *t1, *t2, *t3 = *t0+from[0], *t1+from[1], *t2+from[2], *t3+from[3]
			} else {
				*t0, *t1, *t2, *t3 = from[0], from[1], from[2], from[3]
			}
		}
	}
	for ; c < channels; c++ {
		for _, m := range moves {
			to, v := element[T](dst, m.at+c*stride), *element[T](unsafe.Add(rows, m.row), c)
			if accumulate {
				v += *to
			}
			*to = v
		}
	}
}

func scatterHalves(
	dst, rows unsafe.Pointer, moves []move, channels, stride int, accumulate bool,
	widen func(uint16) float32, narrow func(float32) uint16,
) {
	for c := range channels {
		for _, m := range moves {
			to, v := element[uint16](dst, m.at+c*stride), *element[float32](unsafe.Add(rows, m.row), c)
			if accumulate {
				v += widen(*to)
			}
			*to = narrow(v)
		}
	}
}
