package tenon

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// Sizes and Go's int are taken to be 64 bits wide. This fails to compile elsewhere.
const _ = uint(math.MaxInt - math.MaxInt64)

// FromSlice copies data, in row-major order, into a new tensor. One size may be
// −1, to be worked out. With no shape, the tensor is a vector.
func FromSlice[T Element](s *Scope, data []T, shape ...int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("FromSlice")
	return s.end(m, s.upload(s.layoutFor(typeOf[T](), len(data), shape), backend.Bytes(data)))
}

// Wrap is [FromSlice] without the copy, for the CPU: the tensor is the slice's
// memory. Do not change the slice while an operator or a gradient still needs it.
func Wrap[T Element](s *Scope, data []T, shape ...int) *Tensor {
	defer s.takeTurn().end()
	s.begin("Wrap")
	if !s.run.device.info.Host {
		s.fail(ErrMixed, "a Go slice cannot be memory of %s; use FromSlice", s.run.device.Name())
	}
	l := s.layoutFor(typeOf[T](), len(data), shape)
	mem := s.newStorage()
	mem.ptr, mem.wrapped = backend.HostPtr(data), true
	return s.own(&Tensor{layout: l, mem: mem})
}

func (s *Scope) layoutFor(t op.DType, elements int, shape []int) op.Layout {
	if len(shape) == 0 {
		return op.Dense(t, elements)
	}
	return s.fitShape(t, elements, shape)
}

// fitShape returns the row-major layout of a shape that must hold so many elements.
func (s *Scope) fitShape(t op.DType, elements int, shape []int) op.Layout {
	s.checkRank(len(shape))
	var room op.Dims
	sizes := append(room[:0], shape...)
	if open := slices.Index(sizes, -1); open >= 0 {
		sizes[open] = 1
		s.checkSize(t, sizes)
		if rest := op.Product(sizes); rest > 0 {
			sizes[open] = elements / rest
		} else {
			s.fail(ErrShape, "the size −1 cannot be worked out beside a size 0")
		}
	}
	l := s.dense(t, sizes)
	if l.Len() != elements {
		s.fail(ErrShape, "%d elements do not fit the shape %v", elements, slices.Clone(shape))
	}
	return l
}

// uploadOnce copies data to the device now, even during a capture. All replays then share the tensor, so none may write it.
func (s *Scope) uploadOnce(l op.Layout, data []byte) *Tensor {
	t := s.own(&Tensor{layout: l, mem: s.allocateNow(len(data))})
	if len(data) > 0 {
		s.check(s.run.stream.Upload(t.ptr(), data))
	}
	s.run.forwardPass.noteUpload(t.mem, data)
	if rec := s.run.recorder; rec != nil {
		rec.uploadedBytes += t.mem.block.Size
		rec.digestUpload(t, data)
	}
	return t
}

func (s *Scope) upload(l op.Layout, data []byte) *Tensor {
	t := s.uploadOnce(l, data)
	if s.run.recorder != nil {
		return s.copyOf(t, l) // A replay may write to this copy, and the next still starts from the uploaded values.
	}
	return t
}

// ToSlice waits for t and returns a copy of its elements in row-major order. T must be t's type.
func ToSlice[T Element](s *Scope, t *Tensor) []T {
	defer s.takeTurn().end()
	m := s.begin("ToSlice", t)
	if want := typeOf[T](); t.layout.Type != want {
		s.fail(ErrType, "the tensor is %v, not %v; use Cast", t.layout.Type, want)
	}
	defer s.end(m)
	return download[T](s, t, t.Len())
}

// Item waits for t, which must have one element, and returns that as a float64. It takes any element type.
func (s *Scope) Item(t *Tensor) float64 {
	defer s.takeTurn().end()
	defer s.end(s.begin("Item", t))
	if t.Len() != 1 {
		s.fail(ErrShape, "the tensor must have one element, not %d", t.Len())
	}
	var element [1]uint64
	copy(backend.Bytes(element[:]), download[byte](s, t, t.layout.Type.Size()))
	return t.layout.Type.Load(unsafe.Pointer(&element))
}

const readWhileCapturing = "a tensor cannot be read during capture, as it has no values yet; return it as an output"

func download[T any](s *Scope, t *Tensor, length int) []T {
	s.notWhileCapturing(readWhileCapturing)
	s.checkRoomForCopy(t)
	data := make([]T, length)
	s.readInto(Array{t.Type(), t.layout.Dims(), backend.Bytes(data)}, t)
	s.check(s.run.sync())
	return data
}

// checkRoomForCopy refuses a copy of t in Go's memory that is too large. A broadcast view is
// also held to the device's limit, as if it had been written out there.
func (s *Scope) checkRoomForCopy(t *Tensor) {
	bytes := t.Len() * t.layout.Type.Size()
	if t.layout.RepeatsElements() {
		s.check(s.run.device.pool.CheckRoom(bytes))
	}
	s.checkHostRoom(bytes)
}

// checkHostRoom refuses a Go slice that the machine cannot hold, as a failed allocation would end the process.
func (s *Scope) checkHostRoom(bytes int) {
	const alwaysFits = 1 << 20
	if bytes <= alwaysFits {
		return
	}
	room := host.SystemMemory()
	if room == 0 {
		return
	}
	if d := s.run.device; d.info.Host {
		room -= d.pool.Stats().InUse
	}
	if bytes > room {
		s.fail(ErrOutOfMemory, "out of memory: a copy in Go's memory takes %s, and the machine has room for %s",
			backend.FormatBytes(bytes), backend.FormatBytes(max(room, 0)))
	}
}
