package tenon

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/tenon/tenon/internal/op"
)

// A growingBuffer is memory with spare room along one axis. Each result of Append is a prefix of it, with a
// storage of its own. No prefix changes when the buffer grows, so their leases and versions are independent.
type growingBuffer struct {
	mem    *storage
	layout op.Layout // of the whole buffer
	axis   int

	length   atomic.Int64 // how much of the axis is taken, or sealed
	prefixes atomic.Int32 // how many storages use it
	captured atomic.Bool  // A graph may have the address of a prefix.
}

// sealed is the length of a buffer that may not grow, as its one prefix has been written to.
const sealed = -1

// Append returns x followed by more along an axis, as [Scope.Concat] does. It is for a tensor that grows step by step, such as
// a decoder's cache. If x is itself a result of Append, the new one has spare room, and so is not contiguous. Appending to that
// copies only the new elements. When the room runs out, the elements move to memory that is half as large again.
//
// Results that share memory behave as if they did not. x never changes, a second Append to the same x copies it, and so
// does the first write to a result whose memory another still uses. If a [Graph] uses that memory too, such a write is an [ErrBusy].
// Inside a capture, and where a gradient flows, Append is just Concat.
func (s *Scope) Append(x, more *Tensor, axis int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Append", x, more)
	s.sameType(x, more)
	axis = s.axis(axis, x.Rank())
	l := more.layout
	l.Shape[axis] = x.Dim(axis)
	if !slices.Equal(l.Dims(), x.layout.Dims()) || !s.mayShare() || s.tracks(x, more) {
		return s.end(m, s.concat([]*Tensor{x, more}, axis))
	}
	y := s.lengthened(x, axis, x.Dim(axis)+more.Dim(axis), 0)
	s.fillPrefix(y, x.Dim(axis), more)
	return s.end(m, y)
}

// mayShare reports whether the operator at hand may give a result in a growing buffer. Graphs, Recompute and gaps follow memory by its storage alone.
func (s *Scope) mayShare() bool {
	return s.run.recorder == nil && s.run.forwardPass == nil && s.run.dependence == (dependence{})
}

// lengthened returns a prefix that starts with x's elements, and has any content from there to end.
// Its buffer has the given capacity along the axis, unless that is 0.
func (s *Scope) lengthened(x *Tensor, axis, end, capacity int) *Tensor {
	from := x.mem.growing
	if from != nil && (capacity == 0 || capacity == from.layout.Shape[axis]) && from.claim(x, axis, end) {
		return s.prefixOf(from, end)
	}
	const granule = 64 // It keeps rows aligned, and saves a short tensor from moving at every step.
	l := x.layout
	if l.Shape[axis] = cmp.Or(capacity, end); capacity == 0 && from != nil {
		l.Shape[axis] = op.RoundUp(end+end/2, granule)
	}
	b := s.newGrowingBuffer(s.dense(l.Type, l.Dims()), axis, end)
	y := s.prefixOf(b, end)
	b.mem.release(s.run)
	s.fillPrefix(y, 0, x)
	return y
}

// newGrowingBuffer returns a buffer with one reference, which the caller must release.
func (s *Scope) newGrowingBuffer(l op.Layout, axis, length int) *growingBuffer {
	b := &growingBuffer{mem: s.allocateNow(l.Bytes()), layout: l, axis: axis}
	b.length.Store(int64(length))
	s.run.share(b.mem) // A prefix may be kept, and then several runs hold the buffer.
	return b
}

func (b *growingBuffer) prefixLayout(length int) op.Layout {
	l := b.layout
	l.Shape[b.axis] = length
	return l
}

// claim takes the room up to end, if x is all that the buffer holds so far.
func (b *growingBuffer) claim(x *Tensor, axis, end int) bool {
	whole := b.prefixLayout(x.Dim(axis))
	return axis == b.axis && end <= b.layout.Shape[axis] && x.offset == 0 && x.layout.Type == whole.Type &&
		slices.Equal(x.layout.Dims(), whole.Dims()) && x.layout.SamePlaces(&whole) && b.length.CompareAndSwap(int64(x.Dim(axis)), int64(end))
}

// attach makes mem one of the buffer's prefixes.
func (b *growingBuffer) attach(mem *storage, length int) {
	b.mem.refs.Add(1)
	b.prefixes.Add(1)
	mem.growing, mem.prefixLength, mem.ptr, mem.bytes = b, length, b.mem.ptr, b.mem.bytes
}

// detach undoes attach. r is as for [storage.release].
func (b *growingBuffer) detach(r *run) {
	b.prefixes.Add(-1)
	b.mem.release(r)
}

func (s *Scope) prefixOf(b *growingBuffer, length int) *Tensor {
	y := &Tensor{layout: b.prefixLayout(length), mem: s.newStorage()}
	b.attach(y.mem, length)
	return s.own(y)
}

// fillPrefix copies x into y from a position on.
func (s *Scope) fillPrefix(y *Tensor, start int, x *Tensor) {
	axis := y.mem.growing.axis
	defer y.mem.writeInPlace()()
	s.copyInto(s.slice(y, axis, start, start+x.Dim(axis), 1), x)
}

// writeInPlace lets a new prefix be written without unshare, until the result is called. Only the part that no other prefix has may be written.
func (mem *storage) writeInPlace() (end func()) {
	b := mem.growing
	mem.growing = nil
	return func() { mem.growing = b }
}

// useBuffer keeps a buffer's memory from being reused until the run's work on it is done.
func (s *Scope) useBuffer(b *growingBuffer) {
	if s.use(b.mem, reading); s.run.recorder != nil {
		b.captured.Store(true)
	}
}

// unshare comes before each write to a result of Append, and makes sure that no other result sees that write.
func (s *Scope) unshare(mem *storage) {
	s.use(mem, writing)
	b := mem.growing
	if b.prefixes.Load() == 1 {
		b.length.Store(sealed)
		return
	} else if b.captured.Load() {
		s.fail(ErrBusy, "the tensor shares its memory with another result of Append, and a graph uses that memory; write to a Clone")
	}
	own := s.newGrowingBuffer(b.layout, b.axis, sealed)
	defer own.mem.release(s.run)
	copied := s.prefixOf(own, mem.prefixLength)
	s.fillPrefix(copied, 0, &Tensor{layout: copied.layout, mem: mem})
	s.run.drop(copied)
	own.attach(mem, mem.prefixLength)
	b.detach(s.run)
}
