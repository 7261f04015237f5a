package tenon

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/goroutine"
	"github.com/tenon/tenon/internal/op"
)

// A Tensor is a handle on elements in a device's memory, with a type, a shape
// of up to 8 axes, and strides. Views share memory, which lives as long as any of their handles.
type Tensor struct {
	layout op.Layout
	mem    *storage
	offset int // in bytes

	owner atomic.Pointer[Scope] // nil once kept
	freed atomic.Bool
	node  atomic.Pointer[node] // how it was made, while that is on a tape
	param *parameter

	gap       *gap   // of this handle and its views alone
	explained uint64 // the storage's gaps up to this version do not concern it
}

// Type returns the element type.
func (t *Tensor) Type() DType { return DType(t.layout.Type) }

// Rank returns the number of axes.
func (t *Tensor) Rank() int { return t.layout.Rank }

// Shape returns the size of each axis.
func (t *Tensor) Shape() []int { return slices.Clone(t.layout.Dims()) }

// Dim returns the size of one axis. Like an operator, it panics with an
// [*Error] if there is no such axis.
func (t *Tensor) Dim(axis int) int {
	resolved, err := resolveAxis(axis, t.layout.Rank)
	if err != nil {
		panic(&Error{Op: "Dim", Operands: []string{t.String()}, Kind: ErrShape, Err: err})
	}
	return t.layout.Shape[resolved]
}

// Strides returns, for each axis, how many elements lie from one position to the next.
func (t *Tensor) Strides() []int { return slices.Clone(t.layout.Strides[:t.layout.Rank]) }

// ByteOffset returns how far into its memory a view starts. That memory is aligned to 256 bytes on a GPU.
func (t *Tensor) ByteOffset() int { return t.offset }

// Len returns the number of elements.
func (t *Tensor) Len() int { return t.layout.Len() }

// Device returns the device that holds the tensor.
func (t *Tensor) Device() *Device { return t.mem.device }

// IsParameter reports whether t came from [Scope.Parameter].
func (t *Tensor) IsParameter() bool { return t.param != nil }

// IsWritable reports whether t can be a destination. A result of [Scope.Constant] and a broadcast view cannot.
func (t *Tensor) IsWritable() bool { return !t.mem.readOnly && !t.layout.RepeatsElements() }

// Version returns a number that stays the same only while no operator or replay writes to t's memory, through any view.
// Inside a capture it follows the recorded writes, and matches no version from outside that capture.
func (s *Scope) Version(t *Tensor) uint64 {
	defer s.takeTurn().end()
	s.begin("Version", t)
	var capture uint64
	if rec := s.run.recorder; rec != nil {
		capture = rec.serial
	}
	return digestOf(digestOf(capture, t.mem), t.mem.version)
}

// String spells the type and the shape, as in "float32[2 3]". For the values, print with %+v; see [Tensor.Format].
func (t *Tensor) String() string { return t.layout.String() }

// Free gives up the handle before its scope ends, or ends a kept tensor's life.
// Other views, and work that still needs the memory, are not affected. Freeing
// twice, or freeing nil, does nothing.
func (t *Tensor) Free() {
	if t == nil || t.freed.Load() {
		return
	}
	if owner := t.owner.Load(); owner != nil && owner.freeOwned(t) {
		return
	}
	if !t.freed.CompareAndSwap(false, true) {
		return
	}
	if n := t.node.Load(); n != nil {
		n.run.lock.Take(goroutine.Current())
		n.run.forget(t)
		n.run.lock.Release()
	}
	if t.mem.release(nil); t.param != nil {
		t.param.grad.mem.release(nil)
	}
}

// freeOwned frees t, unless another goroutine has just kept it.
func (s *Scope) freeOwned(t *Tensor) bool {
	s.run.lock.Take(goroutine.Current())
	owner := t.owner.Load()
	if owner != nil {
		s.run.drop(t)
		owner.noteLeft()
	}
	s.run.lock.Release()
	return owner != nil
}

// drop frees a handle that belongs to the run.
func (r *run) drop(t *Tensor) {
	if !t.freed.Swap(true) {
		r.forget(t)
		t.mem.release(r)
	}
}

// ptr returns the address of t's first element. Shared memory must be pinned.
func (t *Tensor) ptr() backend.Ptr { return t.mem.ptr.Add(t.offset) }

// isCompact reports whether each byte from t's first element to its last belongs to exactly one element.
func (t *Tensor) isCompact() bool {
	packed := t.layout.Packed(t.layout.Type)
	return t.layout.SamePlaces(&packed)
}

// coversStorage reports whether each byte of t's memory belongs to exactly one of its elements.
func (t *Tensor) coversStorage() bool {
	return t.offset == 0 && t.layout.Bytes() == t.mem.bytes && t.isCompact()
}

// unowned returns a copy of the handle that does not keep the memory alive.
func (t *Tensor) unowned() *Tensor { return &Tensor{layout: t.layout, mem: t.mem, offset: t.offset} }

// handle returns a new handle on t's memory that no scope owns and no tape knows.
func (t *Tensor) handle(l op.Layout) *Tensor {
	t.mem.refs.Add(1)
	return &Tensor{layout: l, mem: t.mem, offset: t.offset}
}

// alias returns a view of t's memory that the scope owns and the tape does not know.
func (s *Scope) alias(t *Tensor, l op.Layout) *Tensor {
	view := s.own(t.handle(l))
	if view.gap, view.explained = t.gap, t.explained; !s.watching {
		view.explain()
	}
	return view
}

// empty returns a tensor with any content.
func (s *Scope) empty(l op.Layout) *Tensor {
	s.checkSize(l.Type, l.Dims())
	return s.own(s.newTensor(&l, l.Bytes()))
}

// dense checks a shape that a user gave, and returns its row-major layout.
func (s *Scope) dense(t op.DType, shape []int) op.Layout {
	s.checkRank(len(shape))
	s.checkSize(t, shape)
	return op.Dense(t, shape...)
}

func (s *Scope) checkRank(rank int) {
	if rank > op.MaxRank {
		s.fail(ErrShape, "a tensor can have at most %d axes, not %d", op.MaxRank, rank)
	}
}

// checkSize refuses a shape whose size or strides would overflow.
func (s *Scope) checkSize(t op.DType, shape []int) {
	bytes := uint64(t.Size())
	for _, size := range shape {
		if size < 0 {
			s.fail(ErrShape, "the shape %v has a negative size", slices.Clone(shape))
		}
		var high uint64
		if high, bytes = bits.Mul64(bytes, uint64(max(size, 1))); high != 0 || bytes > math.MaxInt/4 {
			s.fail(ErrOutOfMemory, "out of memory: the shape %v is larger than any device", slices.Clone(shape))
		}
	}
}

func resolveAxis(axis, rank int) (int, error) {
	switch {
	case rank == 0:
		return 0, errors.New("a scalar has no axes")
	case axis < -rank || axis >= rank:
		return 0, fmt.Errorf("axis %d is out of range: it must be from %d to %d", axis, -rank, rank-1)
	}
	return (axis + rank) % rank, nil
}

func (s *Scope) axis(axis, rank int) int {
	resolved, err := resolveAxis(axis, rank)
	if err != nil {
		s.fail(ErrShape, "%w", err)
	}
	return resolved
}
