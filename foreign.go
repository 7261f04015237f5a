package tenon

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// Foreign is work that another library does on tensors, such as a collective of NCCL or MPI. See [Scope.Fork].
type Foreign struct {
	// Name appears in errors and traces. Together with the tensors, it must determine what Run does,
	// because a graph that is recorded again reuses the first Run that had the same name and operands.
	Name string
	// Tensors, at most 16, may be read and written. They must be contiguous, must not overlap, and must not be on the tape.
	Tensors []*Tensor
	// Run gets the memory of each tensor, and must not use the scope. On the CPU it does the work, in another goroutine,
	// at each replay too. On a GPU it queues the work on q.Stream without waiting; for a graph it is called while CUDA records.
	Run func(q Queue, buffers []Buffer) error
	// Status, which may be nil, lets work on a GPU fail after Run has returned. It is called with false before each replay
	// that has the work, which does not start if it returns an error. It is called with true to explain a raised [Queue.Fault].
	// With a Status, the host runs at most 16 forks, or two replays, ahead of the GPU.
	Status func(faulted bool) error
}

// A Queue is where foreign work runs. A GPU sets the first two fields, and the CPU the last.
type Queue struct {
	Stream uintptr // a CUstream, whose context is current
	// Fault is the device address of a uint64, which is not 0 once the scope's work has failed, as it does at a bad index.
	// A kernel of work that has a Status may set it to 1. Optimisers then change nothing, and the scope's next wait fails.
	Fault uintptr
	// Awaited is closed when the scope has begun to wait for the work. Until then its operators need the processors, so work that polls should do so rarely.
	Awaited <-chan struct{}
}

// Fork starts foreign work on the scope's second stream, after all the work that both streams have been given. The scope's later
// operators run beside it, until one uses the memory of its tensors, or until [Scope.Join], a read by the host, a replay,
// or the end of the capture or the Do. An error of Run or Status ends the Do there, with [ErrForeign]; on the CPU, the foreign
// work that was started in between is skipped. The work has no derivative: see [Scope.Copy].
func (s *Scope) Fork(work Foreign) {
	defer s.takeTurn().end()
	work.Name = cmp.Or(work.Name, "Fork")
	s.begin(work.Name, work.Tensors...)
	if work.Run == nil {
		s.fail(ErrArgument, "the work has no Run")
	}
	a := s.kernelArguments(work.Tensors, 1<<min(len(work.Tensors), op.MaxOperands)-1)
	for i, t := range work.Tensors {
		s.checkDestination(t, work.Tensors[:i]...)
	}
	plan := &backend.Plan{Algorithm: "foreign", Run: work.launcher(s.policy.FindNaN)}
	s.launchChecked(plan, &a, nil, func() Call { return Call{Op: work.Name, Family: "kernel", Algorithm: plan.Algorithm} })
	r := s.run
	if r.forked == nil {
		r.forked = forkedMemory{}
	}
	for _, t := range a.tensors[:a.count] {
		if r.forked[t.mem] == nil {
			r.forked[t.mem] = t.handle(t.layout)
		}
	}
}

// launcher returns the Run of a plan. It holds no tensor, as a graph keeps it. A check for NaNs needs it to join at once.
func (work Foreign) launcher(joins bool) func(backend.Stream, *backend.Call) error {
	shapes := make([]Buffer, len(work.Tensors))
	for i, t := range work.Tensors {
		shapes[i] = Buffer{dtype: t.layout.Type, len: t.Len()}
	}
	name, run, status := work.Name, work.Run, work.Status
	return func(stream backend.Stream, call *backend.Call) error {
		buffers := placeBuffers(shapes, call)
		err := stream.Fork(backend.Foreign{Name: name, Status: status, Run: func(q backend.Queue) error { return run(Queue(q), buffers) }})
		if joins || err != nil {
			err = cmp.Or(err, stream.Join())
		}
		return err
	}
}

// Join makes the scope's later operators wait for all the work that [Scope.Fork] has started. On a GPU the host does not wait.
func (s *Scope) Join() {
	defer s.takeTurn().end()
	s.begin("Join")
	s.join()
}

// forkedMemory has a handle on each storage that the second stream may be using, so that none is reused meanwhile.
// It is nil if that stream has no work.
type forkedMemory map[*storage]*Tensor

var joinPlan = &backend.Plan{Algorithm: "join", Run: func(stream backend.Stream, _ *backend.Call) error { return stream.Join() }}

func (s *Scope) join() {
	r := s.run
	if r.forked == nil {
		return
	}
	defer r.dropForked()
	if r.recorder == nil {
		s.check(r.stream.Join())
		return
	}
	for _, t := range r.forked {
		s.note(t, writing)
	}
	s.record(func() Call { return Call{Op: "Join", Family: "kernel", Algorithm: joinPlan.Algorithm} }, joinPlan, &arguments{}, nil)
}

// joinIfUsed comes before a launch on the first stream.
func (s *Scope) joinIfUsed(a *arguments) {
	if forked := s.run.forked; forked != nil && slices.ContainsFunc(a.tensors[:a.count], func(t *Tensor) bool { return t != nil && forked[t.mem] != nil }) {
		s.join()
	}
}

func (r *run) dropForked() {
	for _, t := range r.forked {
		r.drop(t)
	}
	r.forked = nil
}

// Type returns the type of a buffer's elements.
func (b Buffer) Type() DType { return DType(b.dtype) }

// Len returns the number of a buffer's elements.
func (b Buffer) Len() int { return b.len }

// Address returns where a buffer starts in its device's memory.
func (b Buffer) Address() uintptr { return uintptr(b.at.Address()) }

// Bytes returns the memory of a buffer on the CPU, without a copy. It is nil for one on a GPU.
func (b Buffer) Bytes() []byte {
	if b.at.Base == nil {
		return nil
	}
	return unsafe.Slice((*byte)(b.at.Host()), b.len*b.dtype.Size())
}
