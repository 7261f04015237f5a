package tenon

import (
	"context"
	"errors"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// Do runs fn in a new scope, and waits for the device to finish its work, also
// after an error. It returns fn's error, or the [*Error] of an operator that
// was misused or found ctx cancelled. Any other panic passes through.
//
// A Do that fails discards the gradients that it wrote.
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
	s := &Scope{run: r, taping: taping, policy: &d.policy}
	returned := false
	defer func() {
		recovered := recover()
		if misuse, ok := recovered.(*Error); ok {
			err, recovered = misuse, nil
		}
		s.close()
		err = r.finish(err, returned)
		if recovered != nil {
			panic(recovered)
		}
	}()
	err = fn(s)
	returned = true
	return err
}

// A run is the state of one Do, shared by its nested scopes: a stream, and the
// claims on shared memory. Runs are reused.
type run struct {
	device *Device
	stream backend.Stream
	memory *backend.StreamPool
	// lateError is one that the stream gave up while memory was being reclaimed.
	lateError error

	ctx       context.Context
	cancelled <-chan struct{}

	leases     map[*storage]lease
	seenFrees  uint64
	written    map[*parameter]struct{} // whose gradients this Do wrote
	graphs     map[*Graph]struct{}     // that this Do has replayed
	keptOnTape []*Tensor               // whose Free, which any goroutine may call, cannot touch the tape
	sequence   uint64                  // of the last node on the tape

	recorder *recorder // during Capture
	trace    *[]Call   // during Trace

	// The operator at hand, for errors.
	opName     string
	opOperands []*Tensor

	// Room for one launch, so that it need not allocate.
	settings settings
	call     backend.Call
	args     [op.MaxOperands]backend.Ptr
	layouts  [op.MaxOperands]op.Layout
}

func newRun(d *Device, stream backend.Stream) *run {
	r := &run{
		device: d, stream: stream,
		leases: map[*storage]lease{}, written: map[*parameter]struct{}{}, graphs: map[*Graph]struct{}{},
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
func (r *run) finish(err error, returned bool) error {
	if late := r.sync(); late != nil && err == nil {
		err = classify("Do", late)
	} else if late != nil && !errors.Is(err, late) {
		err = errors.Join(classify("Do", late), err)
	}
	if err != nil || !returned {
		for p := range r.written {
			p.pending = false
		}
	}
	clear(r.written)
	for mem := range r.leases {
		r.endLease(mem)
	}
	for g := range r.graphs {
		g.release()
	}
	clear(r.graphs)
	r.keptOnTape = nil
	r.memory.Reset()
	clear(r.args[:])
	r.settings = settings{}
	clear(r.opOperands[:cap(r.opOperands)])
	r.ctx, r.cancelled, r.recorder, r.trace, r.call.Workspace = nil, nil, nil, nil, backend.Ptr{}
	return err
}
