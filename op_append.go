package tenon

import (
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
// a decoder's cache: the result has spare room, and appending to it copies only the new elements. When the room
// runs out, the elements move to memory that is half as large again. The result is usually not contiguous.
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
	r, fits := s.run, slices.Equal(l.Dims(), x.layout.Dims())
	if !fits || r.recorder != nil || r.forwardPass != nil || r.dependence != (dependence{}) || s.tracks(x, more) {
		return s.end(m, s.concat([]*Tensor{x, more}, axis))
	}
	start, end := x.Dim(axis), x.Dim(axis)+more.Dim(axis)
	var y *Tensor
	if b := x.mem.growing; b != nil && b.claim(x, axis, end) {
		y = s.prefixOf(b, end)
	} else {
		const granule = 16 // It keeps rows aligned, and saves a short tensor from moving at every step.
		l.Shape[axis] = op.RoundUp(end+end/2, granule)
		b = s.newGrowingBuffer(s.dense(l.Type, l.Dims()), axis, end)
		y = s.prefixOf(b, end)
		b.mem.release(r)
		s.fillPrefix(y, 0, x)
	}
	s.fillPrefix(y, start, more)
	return s.end(m, y)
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

// fillPrefix copies x into y from a position on. That part of the buffer belongs to no other prefix yet, so the write goes past unshare.
func (s *Scope) fillPrefix(y *Tensor, start int, x *Tensor) {
	b := y.mem.growing
	y.mem.growing = nil
	defer func() { y.mem.growing = b }()
	s.copyInto(s.slice(y, b.axis, start, start+x.Dim(b.axis), 1), x)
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
