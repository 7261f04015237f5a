package tenon

import (
	"strings"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// ToArrayIn is [ToArray] that can reuse memory: the array's Data is the start of buffer, if that is long enough.
// The buffer may be nil, and must not be the memory of t.
func ToArrayIn(s *Scope, t *Tensor, buffer []byte) Array {
	defer s.takeTurn().end()
	defer s.end(s.begin("ToArray", t))
	s.notWhileCapturing(readWhileCapturing)
	s.refuseOverlap(buffer, t)
	a := s.arrayFor(t, buffer)
	s.readInto(a, t)
	s.check(s.run.sync())
	return a
}

// ReplayToArrays is [Scope.Replay] followed by [ToArrayIn] for each output, with fewer copies: on the CPU, the graph
// writes row-major outputs straight into the arrays. Output i reuses buffers[i], if there is one that is long enough.
// The buffers must not share memory with each other, or with a tensor that the graph reads. After an error, they may hold anything.
func ReplayToArrays(s *Scope, g *Graph, buffers [][]byte, inputs ...*Tensor) []Array {
	defer s.takeTurn().end()
	defer s.end(s.begin("Replay", inputs...))
	s.notWhileRecomputing()
	s.notWhileCapturing(readWhileCapturing)
	s.checkReplay(g, inputs)
	p := s.programFor(g, inputs)
	for i, buffer := range buffers {
		s.refuseOverlap(buffer, inputs...)
		for j, other := range buffers[:i] {
			if backend.Overlap(buffer, other) {
				s.fail(ErrArgument, "the buffers %d and %d share memory", j, i)
			}
		}
	}
	in := s.prepareReplay(g, p)
	defer in.endBorrowing()
	arrays := make([]Array, len(in.outputs))
	for i := range in.outputs {
		var buffer []byte
		if i < len(buffers) {
			buffer = buffers[i]
		}
		arrays[i] = s.arrayFor(in.outputs[i].Tensor, buffer)
		if dst := s.wrapArray(arrays[i]); dst != nil {
			in.outputs[i].borrow(dst)
		}
	}
	s.runInstance(p, in, inputs)
	for i, y := range in.outputs {
		if !y.borrowed {
			s.readInto(arrays[i], y.Tensor)
		}
	}
	s.markState(p)
	s.check(s.run.sync())
	return arrays
}

// refuseOverlap fails if a buffer is the Go memory of one of the tensors.
func (s *Scope) refuseOverlap(buffer []byte, tensors ...*Tensor) {
	for _, t := range tensors {
		if t.mem.wrapped && t.Len() > 0 && backend.Overlap(buffer, backend.Slice[byte](t.ptr(), t.layout.Bytes())) {
			s.fail(ErrArgument, "a buffer shares memory with an input")
		}
	}
}

// arrayFor returns an array of t's type and shape, whose elements are still to be written.
func (s *Scope) arrayFor(t *Tensor, buffer []byte) Array {
	bytes := t.Len() * t.layout.Type.Size()
	if buffer == nil || len(buffer) < bytes {
		s.checkRoomForCopy(t)
		buffer = unclearedBytes(bytes)
	}
	return Array{t.Type(), t.Shape(), buffer[:bytes]}
}

// unclearedBytes saves the pass with which make clears a large slice. A Builder is the one part of Go's library that allocates so.
func unclearedBytes(length int) []byte {
	const leastBytes = 32 << 10
	if length < leastBytes {
		return make([]byte, length)
	}
	var b strings.Builder
	b.Grow(length)
	b.WriteByte(0)
	return unsafe.Slice(unsafe.StringData(b.String()), length)
}

// wrapArray returns a tensor that is an array's memory, or nil if the device's kernels cannot write there.
func (s *Scope) wrapArray(a Array) *Tensor {
	data := backend.HostPtr(a.Data)
	if !s.run.device.info.Host || len(a.Data) == 0 || data.Address()%uint64(a.Type.Size()) != 0 {
		return nil
	}
	mem := s.newStorage()
	mem.ptr, mem.wrapped = data, true
	return s.own(&Tensor{layout: op.Dense(op.DType(a.Type), a.Shape...), mem: mem})
}

// readInto copies t to an array of its type and shape. The caller waits for the stream.
func (s *Scope) readInto(a Array, t *Tensor) {
	if !t.layout.IsDense() {
		if dst := s.wrapArray(a); dst != nil {
			s.copyInto(dst, t)
			return
		}
		t = s.copyOf(t, op.Dense(t.layout.Type, t.layout.Dims()...))
	}
	if len(a.Data) > 0 {
		s.pinForLaunch(t.mem)
		s.check(s.run.stream.Download(a.Data, t.ptr()))
		s.run.unpin()
	}
}
