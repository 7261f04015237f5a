// Package backend is what a device must provide: memory, streams and lists of
// algorithms. It has no method for any one operator.
package backend

import (
	"time"
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

// A Backend is one device. It is safe for any number of goroutines, on any thread.
type Backend interface {
	Allocator
	Info() Info
	// Algorithms lists the family's algorithms, in the order that the heuristic
	// tries them. Names are unique within a family.
	Algorithms(op.Family) []Algorithm
	NewStream() (Stream, error)
	// Close comes after every stream is closed and all memory is freed.
	Close() error
}

// Info describes a device.
type Info struct {
	Name        string // "cpu" or "cuda:0"
	Description string // the hardware, for people
	Host        bool   // whether its memory is the process's own
	Threads     int    // on the CPU
	Memory      int    // bytes that the device has, or 0 if unknown
	// Blocks is the form in which the device holds block-quantised weights.
	Blocks BlockLayout
	// Fingerprint returns a text with all that could change a timing or the meaning of an
	// algorithm's name: hardware, threads, library and kernel versions. It may
	// be slow, as it may load libraries.
	Fingerprint func() string
}

// An Allocator hands out memory without caching it; see Pool.
type Allocator interface {
	// Alloc returns memory aligned to at least 64 bytes (256 on a GPU), with any
	// content. When there is no room, its error wraps ErrOutOfMemory.
	Alloc(bytes int) (Ptr, error)
	Free(p Ptr, bytes int)
}

// A Stream runs work in order, for one goroutine at a time. All its other
// methods, and every Run, are called between Enter and Leave.
type Stream interface {
	// Enter makes the calling goroutine able to use the stream. Pairs may nest,
	// also across the streams of different devices.
	Enter() error
	Leave()
	// Upload queues a copy. The caller may reuse src as soon as it returns.
	Upload(dst Ptr, src []byte) error
	// Download copies once the work before it is done, foreign work too, and waits for that.
	Download(dst []byte, src Ptr) error
	// Sync waits for all work. It returns the first *op.IndexError that the
	// device met since the last Sync, and forgets it.
	Sync() error
	// Fork starts work on a second stream, after all that both have been given. Its errors are *ForeignError.
	Fork(Foreign) error
	// Join makes later work wait for the second stream. Sync does that too.
	Join() error
	// Record prepares steps to be run many times on this stream, without
	// running them. It may keep the slice.
	Record(steps []Step) (Recording, error)
	// Time returns how long the device spends on the work that queue gives it.
	Time(queue func() error) (time.Duration, error)
	// Close is called outside Enter and Leave.
	Close()
}

// A Step is a plan with its arguments.
type Step struct {
	Plan *Plan
	Call Call
	// Independent steps that follow one another may run at the same time. None writes what another uses.
	Independent bool
}

// A Recording is a list of steps, ready to run.
type Recording interface {
	// Replay queues the steps on the stream that recorded them.
	Replay() error
	// Close may be called from any goroutine, once no replay is pending.
	Close()
}

// Stepwise returns a recording that runs its steps one by one at each replay, and stops at the first error.
func Stepwise(s Stream, steps []Step) Recording { return &stepwise{s, steps} }

type stepwise struct {
	stream Stream
	steps  []Step
}

func (r *stepwise) Replay() error {
	for i := range r.steps {
		if err := r.steps[i].Plan.Run(r.stream, &r.steps[i].Call); err != nil {
			_ = r.stream.Join() // Foreign work must not outlast its memory. The first error is the one to report.
			return err
		}
	}
	return nil
}

func (*stepwise) Close() {}

// A Ptr is an address on a device. On the host it is Offset bytes past Base,
// which keeps Go memory alive; elsewhere Base is nil and Offset is the address.
type Ptr struct {
	Base   unsafe.Pointer
	Offset uint64
}

// Add returns the address that many bytes further on.
func (p Ptr) Add(bytes int) Ptr { return Ptr{p.Base, p.Offset + uint64(bytes)} }

// Address returns the address as a number.
func (p Ptr) Address() uint64 { return uint64(uintptr(p.Base)) + p.Offset }

// Host returns a host address as a pointer.
func (p Ptr) Host() unsafe.Pointer { return unsafe.Add(p.Base, p.Offset) }

// Slice returns the n elements at a host address.
func Slice[T any](p Ptr, n int) []T {
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(p.Host()), n)
}

// HostPtr returns the address of a slice's first element.
func HostPtr[T any](s []T) Ptr { return Ptr{Base: unsafe.Pointer(unsafe.SliceData(s))} }

// Bytes returns the memory of a slice.
func Bytes[T any](s []T) []byte {
	var element T
	return Slice[byte](HostPtr(s), len(s)*int(unsafe.Sizeof(element)))
}

// Overlap reports whether two slices share memory.
func Overlap(a, b []byte) bool {
	first, second := HostPtr(a).Address(), HostPtr(b).Address()
	return max(first, second) < min(first+uint64(len(a)), second+uint64(len(b)))
}
