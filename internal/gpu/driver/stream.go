package driver

import (
	"time"
	"unsafe"
)

var (
	cuStreamCreate       = cudaProcs.add("cuStreamCreate")
	cuStreamCreateUrgent = cudaProcs.add("cuStreamCreateWithPriority")
	cuStreamDestroy      = cudaProcs.add("cuStreamDestroy_v2")
	cuStreamSynchronize  = cudaProcs.add("cuStreamSynchronize")
	cuEventCreate        = cudaProcs.add("cuEventCreate")
	cuEventDestroy       = cudaProcs.add("cuEventDestroy_v2")
	cuStreamWaitEvent    = cudaProcs.add("cuStreamWaitEvent")
	cuEventRecord        = cudaProcs.add("cuEventRecord")
	cuEventSynchronize   = cudaProcs.add("cuEventSynchronize")
	cuEventElapsedTime   = cudaProcs.add("cuEventElapsedTime")
)

// A Stream is a queue of work that runs in order.
type Stream uintptr

// NewStream returns a stream that does not wait for the default stream.
func NewStream() (Stream, error) {
	var s Stream
	err := cuStreamCreate.cuda(uintptr(unsafe.Pointer(&s)), streamNonBlocking)
	return s, err
}

// NewUrgentStream is NewStream for one whose blocks start before those of other streams that are waiting.
func NewUrgentStream() (Stream, error) {
	var s Stream
	priority := -1
	err := cuStreamCreateUrgent.cuda(uintptr(unsafe.Pointer(&s)), streamNonBlocking, uintptr(priority))
	return s, err
}

// Wait returns when all queued work is done.
func (s Stream) Wait() error { return cuStreamSynchronize.hot(uintptr(s)) }

// Destroy frees the stream once its work is done.
func (s Stream) Destroy() error { return cuStreamDestroy.hot(uintptr(s)) }

// An Event marks a point in a stream.
type Event uintptr

// NewEvent returns an event. Those that are not timed are cheaper.
func NewEvent(timed bool) (Event, error) {
	var flags uintptr
	if !timed {
		flags = eventDisableTiming
	}
	var e Event
	err := cuEventCreate.cuda(uintptr(unsafe.Pointer(&e)), flags)
	return e, err
}

// Record moves e to the present end of s.
func (e Event) Record(s Stream) error { return cuEventRecord.hot(uintptr(e), uintptr(s)) }

// After makes the stream's later work wait for e, without blocking the caller.
func (s Stream) After(e Event) error { return cuStreamWaitEvent.hot(uintptr(s), uintptr(e), 0) }

// Wait returns when the stream has passed e, or at once if e was never recorded.
func (e Event) Wait() error { return cuEventSynchronize.hot(uintptr(e)) }

// Since returns the GPU's time between two timed events that it has passed.
func (e Event) Since(start Event) (time.Duration, error) {
	var milliseconds float32
	err := cuEventElapsedTime.cuda(uintptr(unsafe.Pointer(&milliseconds)), uintptr(start), uintptr(e))
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}

// Destroy frees the event.
func (e Event) Destroy() error { return cuEventDestroy.hot(uintptr(e)) }
