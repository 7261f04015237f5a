package conv

import (
	"fmt"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// packRows is how many rows of a panel one task packs or unpacks.
const packRows = 64

// A packedFilter is the filter in the form that an algorithm reads. It is made
// in the workspace on each call, or once and for all if it is constant.
type packedFilter struct {
	*problem
	format string
	bytes  int
	tasks  int
	pack   host.Task
	memory region
}

// newPackedFilter must make the problem's first reservation: packing a constant
// filter runs the same tasks, with the packed form as their workspace.
func (p *problem) newPackedFilter(format string, bytes, tasks int, pack func(dst, filter unsafe.Pointer, task int)) *packedFilter {
	f := &packedFilter{problem: p, bytes: bytes, tasks: tasks}
	f.format = fmt.Sprintf("conv %s, pass %d, %d groups, pitch %d", format, p.Pass, p.Groups, p.pitch)
	f.pack = func(call *backend.Call, _, _, task int) {
		pack(f.memory.at(call, 0), call.Args[op.ConvW].Host(), task)
	}
	if !p.ConstFilter {
		f.memory = p.reserve(1, bytes)
	}
	return f
}

func (f *packedFilter) at(call *backend.Call, offset int) unsafe.Pointer {
	if f.ConstFilter {
		return unsafe.Add(call.Args[op.ConvW].Host(), offset)
	}
	return unsafe.Add(f.memory.at(call, 0), offset)
}

// plan returns the plan that runs some tasks once the filter is packed.
func (f *packedFilter) plan(tasks int, task host.Task) *backend.Plan {
	plan := &backend.Plan{Workspace: f.workspaceBytes, Run: func(s backend.Stream, call *backend.Call) error {
		if !f.ConstFilter {
			f.each(s, f.tasks, f.pack, call)
		}
		f.each(s, tasks, task, call)
		return nil
	}}
	if f.ConstFilter {
		plan.Packing = &backend.Packing{Operand: op.ConvW, Format: f.format, Bytes: f.bytes}
		plan.Packing.Run = func(s backend.Stream, packed, original backend.Ptr) error {
			f.each(s, f.tasks, f.pack, &backend.Call{Args: []backend.Ptr{op.ConvW: original}, Workspace: packed})
			return nil
		}
	}
	return plan
}

// gatherRows fills a row of a panel for each of some offsets into the filter, padded with zeros.
func (p *problem) gatherRows(dst, filter unsafe.Pointer, pn *panel, offsets []int) {
	if pn.channels*p.sumSize < p.pitch {
		clear(bytesAt(dst, 0, len(offsets)*p.pitch))
	}
	src := unsafe.Add(filter, pn.filter*p.size)
	switch p.Type {
	case op.Float32:
		gather[float32](dst, p.pitch, src, offsets, pn.channels, p.targetStride)
	case op.Float64:
		gather[float64](dst, p.pitch, src, offsets, pn.channels, p.targetStride)
	case op.Float16:
		gatherHalves(dst, p.pitch, src, offsets, pn.channels, p.targetStride, op.FromFloat16)
	default:
		gatherHalves(dst, p.pitch, src, offsets, pn.channels, p.targetStride, op.FromBFloat16)
	}
}

func element[T any](p unsafe.Pointer, i int) *T {
	var zero T
	return (*T)(unsafe.Add(p, i*int(unsafe.Sizeof(zero))))
}

// gather takes four channels at a time. More streams than that would collide in
// the cache when the stride between channels is a power of two.
func gather[T float](dst unsafe.Pointer, pitch int, src unsafe.Pointer, offsets []int, channels, stride int) {
	c := 0
	for ; c+4 <= channels; c += 4 {
		column, from := unsafe.Pointer(element[T](dst, c)), unsafe.Pointer(element[T](src, c*stride))
		for row, at := range offsets {
			to := (*[4]T)(unsafe.Add(column, row*pitch))
			to[0], to[1] = *element[T](from, at), *element[T](from, at+stride)
			to[2], to[3] = *element[T](from, at+2*stride), *element[T](from, at+3*stride)
		}
	}
	for ; c < channels; c++ {
		for row, at := range offsets {
			*element[T](unsafe.Add(dst, row*pitch), c) = *element[T](src, at+c*stride)
		}
	}
}

func gatherHalves(dst unsafe.Pointer, pitch int, src unsafe.Pointer, offsets []int, channels, stride int, widen func(uint16) float32) {
	for c := range channels {
		for row, at := range offsets {
			*element[float32](unsafe.Add(dst, row*pitch), c) = widen(*element[uint16](src, at+c*stride))
		}
	}
}

// scatterRows is the reverse of gatherRows, into any operand whose channels lie stride apart.
func (p *problem) scatterRows(dst, rows unsafe.Pointer, offsets []int, channels, stride int, accumulate bool) {
	switch p.Type {
	case op.Float32:
		scatter[float32](dst, rows, p.pitch, offsets, channels, stride, accumulate)
	case op.Float64:
		scatter[float64](dst, rows, p.pitch, offsets, channels, stride, accumulate)
	default:
		for c := range channels {
			for row, at := range offsets {
				to, v := unsafe.Add(dst, (at+c*stride)*p.size), *element[float32](unsafe.Add(rows, row*p.pitch), c)
				if accumulate {
					v += float32(p.Type.Load(to))
				}
				p.Type.Store(to, float64(v))
			}
		}
	}
}

func scatter[T float](dst, rows unsafe.Pointer, pitch int, offsets []int, channels, stride int, accumulate bool) {
	for c := range channels {
		column, to := unsafe.Pointer(element[T](rows, c)), unsafe.Pointer(element[T](dst, c*stride))
		for row, at := range offsets {
			v := *(*T)(unsafe.Add(column, row*pitch))
			if accumulate {
				v += *element[T](to, at)
			}
			*element[T](to, at) = v
		}
	}
}
