package tenon

import (
	"context"
	"errors"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/goroutine"
	"github.com/tenon/tenon/internal/op"
)

// Do runs fn in a new scope, and waits for the device to finish its work, also
// after an error. It returns fn's error, or the [*Error] of an operator that
// was misused or found ctx cancelled. Any other panic passes through.
//
// A Do that fails undoes what it added to gradients, and keeps what earlier ones
// accumulated. For that, a Do holds a copy of each such gradient that it changes.
func (d *Device) Do(ctx context.Context, fn func(*Scope) error) error { return d.do(ctx, true, fn) }

// Infer is [Device.Do] without recording for [Scope.Backward]. It keeps less
// memory alive, and packs parameters once for the fastest kernels.
func (d *Device) Infer(ctx context.Context, fn func(*Scope) error) error { return d.do(ctx, false, fn) }

func (d *Device) do(ctx context.Context, taping bool, fn func(*Scope) error) (err error) {
	if err := ctx.Err(); err != nil {
		return &Error{Op: "Do", Kind: err, Err: context.Cause(ctx)}
	}
	r, err := d.acquire()
	if err != nil {
		return err
	}
	defer d.release(r)
	if err := r.stream.Enter(); err != nil {
		return classify("Do", err)
	}
	defer r.stream.Leave()

	r.ctx, r.cancelled = ctx, ctx.Done()
	s := &Scope{run: r, taping: taping, watching: taping, policy: &d.policy, goroutine: goroutine.Current()}
	s.top = s
	returned := false
	defer func() {
		recovered := recover()
		r.lock.Take(s.goroutine)
		defer r.lock.Release()
		if s.visitorError != nil { // Whatever went wrong after it may follow from the results that it left out.
			err, recovered = s.visitorError, nil
		} else if misuse, ok := recovered.(*Error); ok {
			err, recovered = misuse.locate(), nil
		}
		err = s.finish(err, returned)
		if recovered != nil {
			panic(recovered)
		}
	}()
	if err = fn(s); err == nil {
		s.finishHeld()
	}
	returned = true
	return err
}

// A run is the state of one Do, shared by its nested scopes: a stream, and the
// claims on shared memory. Runs are reused.
type run struct {
	device *Device
	stream backend.Stream
	memory *backend.StreamPool
	// lateError is an error that the stream reported while the pool waited for it. The next operator raises it.
	lateError error

	ctx       context.Context
	cancelled <-chan struct{}

	lock        *goroutine.Lock
	reservation *reservation
	openCalls   int  // of users' functions, in any goroutine
	abandoned   bool // a goroutine was still inside a nested scope when the Do ended, so no other Do may have the run

	leases     map[*storage]lease
	pinned     []*holding          // for the launch at hand
	graphs     map[*Graph]struct{} // that this Do has replayed
	departures *departure          // the last that this run has seen
	// freedGraphs are among graphs, and are dropped at the next capture.
	freedGraphs []*Graph
	// gradientBackups has each gradient that this Do has changed, with what earlier ones had left in it, or nil.
	gradientBackups map[*parameter]*Tensor
	sequence        uint64 // of the last node on the tape

	forked forkedMemory

	recorder *recorder // during Capture
	traces   []*[]Call // during Trace

	forwardPass  *forwardPass // while the function of a Recompute runs
	forwardStack callStack    // of the operator whose gradient is being computed, under Policy.FindNaN

	held heldLayer

	// The operator at hand.
	opName     string
	opOperands []*Tensor
	dependence dependence

	// These are reused by each launch, so that it need not allocate.
	settings    settings
	multipliers []float32
	call        backend.Call
	args        [op.MaxOperands]backend.Ptr
	layouts     [op.MaxOperands]op.Layout
}

func newRun(d *Device, stream backend.Stream) *run {
	r := &run{
		device: d, stream: stream, lock: goroutine.NewLock(),
		leases: map[*storage]lease{}, gradientBackups: map[*parameter]*Tensor{}, graphs: map[*Graph]struct{}{},
	}
	r.memory = backend.NewStreamPool(d.pool, func() { r.lateError = r.sync() })
	return r
}

func (r *run) isCancelled() bool {
	select {
	case <-r.cancelled:
		return true
	default:
		return false
	}
}

// sync waits for the stream, and returns the first error since the last call.
func (r *run) sync() error {
	err := r.stream.Sync()
	if r.lateError != nil {
		err, r.lateError = r.lateError, nil
	}
	return err
}

// finish waits for the work, lets go of all that the Do held, and returns its error.
func (s *Scope) finish(err error, returned bool) error {
	r := s.run
	r.recorder, r.traces, r.dependence, r.abandoned = nil, nil, dependence{}, r.openCalls > 0
	r.unpin()
	r.held.drop(r)
	s.close()
	if late := r.sync(); late != nil && err == nil {
		err = classify("Do", late).locate()
	} else if late != nil && !errors.Is(err, late) {
		err = errors.Join(classify("Do", late), err)
	}
	r.dropForked()
	s.failed = err != nil || !returned
	s.finishGradients(s.failed)
	for mem := range r.leases {
		r.endLease(mem)
	}
	for g := range r.graphs {
		g.release()
	}
	clear(r.graphs)
	r.freedGraphs, r.departures = nil, nil
	r.memory.Reset()
	clear(r.args[:])
	r.settings = settings{}
	clear(r.opOperands[:cap(r.opOperands)])
	r.ctx, r.cancelled, r.call.Workspace = nil, nil, backend.Ptr{}
	return err
}
