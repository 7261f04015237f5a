package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"weak"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/internal/dist/launcher"
)

// A World is all the ranks of a job, as one of them sees it. It is PyTorch's default process group.
type World struct {
	place     launcher.Place
	device    *tenon.Device
	transport collective.Transport // nil if the rank is alone and loads no library
	backend   string

	// Every collective writes to turn, so that a second Do that calls one at the same time gets ErrBusy.
	turn     *tenon.Tensor
	wrappers []weak.Pointer[DataParallel] // Their parameters keep them alive.
	// outOfStep is set when this rank's weights may differ from the others'.
	outOfStep atomic.Bool
	closed    atomic.Bool
}

// Rank returns this process's number, from 0 to Size − 1.
func (w *World) Rank() int { return w.place.Rank }

// Size returns the number of ranks.
func (w *World) Size() int { return w.place.Size }

// LocalRank returns this process's number among those on its host, or its rank if the launcher does not say.
func (w *World) LocalRank() int { return w.place.LocalRank }

// Device returns this rank's device. [World.Close] closes it.
func (w *World) Device() *tenon.Device { return w.device }

// Backend names the library that carries the collectives, such as "NCCL 2.28.9", or is "none".
func (w *World) Backend() string { return cmp.Or(w.backend, "none") }

var errOutOfStep = errors.New("an earlier error may have left the ranks with different weights; start again from a checkpoint")

// Err returns nil while collectives can still succeed, and otherwise the error that ended that.
func (w *World) Err() error {
	switch {
	case w.closed.Load():
		return errors.New("the world is closed")
	case w.transport == nil:
		return nil
	case w.outOfStep.Load():
		return cmp.Or(w.transport.Status(false), errOutOfStep)
	}
	return w.transport.Status(false)
}

// Do is [tenon.Device.Do] on the world's device, for all ranks together. If fn fails on one rank, it fails on
// the others with [ErrPeer] and that rank's message, at their next collective or at its end. No rank takes
// an optimiser's step that another has not reached. A plain Do can call collectives too, but tells nobody of its errors.
//
// Afterwards, [World.Err] says whether the ranks can go on. They can on the CPU, unless ctx was
// cancelled or the error came from inside a step. On GPUs they can after a bad index or an overflow
// that all ranks noticed at the same call, but not if data was already queued for the rank that failed.
func (w *World) Do(ctx context.Context, fn func(*tenon.Scope) error) error {
	err := w.device.Do(ctx, func(s *tenon.Scope) error {
		if err := fn(s); err != nil || w.transport == nil {
			return err
		}
		w.meet(s, "World.Do", "the end of a Do")
		s.Wait()
		return nil
	})
	if err == nil || w.transport == nil || w.closed.Load() {
		return err
	}
	identity, flags := "failed", uint64(collective.Failed)
	if w.outOfStep.Load() || ctx.Err() != nil { // A cancelled replay may have stopped anywhere.
		w.outOfStep.Store(true)
		identity, flags = fmt.Sprint("failed on ", w.Rank()), flags|collective.Final
	}
	// The first round reaches the others in their next collective. Once they have all failed too, the headers agree.
	for w.transport.Status(false) == nil && errors.Is(w.announce(collective.NewHeader(identity, err.Error(), flags)), ErrPeer) {
		continue
	}
	return err
}

// announce exchanges a header with the other ranks, in a Do of its own.
func (w *World) announce(header collective.Header) error {
	return w.device.Infer(context.Background(), func(s *tenon.Scope) error {
		w.fork(s, "World", collective.Call{Header: header}, nil)
		return nil
	})
}

// Close waits until all ranks have called it, and then closes the device and the library. A rank that is in another
// collective gets [ErrMismatch], and so does Close. No Do may be running. Closing twice does nothing.
func (w *World) Close() (err error) {
	if w.closed.Swap(true) {
		return nil
	}
	if w.transport == nil {
		return w.device.Close()
	}
	if w.transport.Status(false) == nil {
		err = w.announce(collective.NewHeader("close", "Close", collective.Final))
	}
	return errors.Join(err, w.device.Close(), w.transport.Close())
}

// mostTensors is how many one collective can take: as many as foreign work can, less the world's turn.
const mostTensors = 15

// start begins a call on the scope's second stream, unless the world can take no more.
func (w *World) start(s *tenon.Scope, name string, call collective.Call, tensors ...*tenon.Tensor) {
	switch {
	case s.Device() != w.device:
		fail(name, tenon.ErrMixed, "the scope is not on the world's device; use World.Do or World.Device")
	case w.closed.Load() || w.outOfStep.Load():
		fail(name, tenon.ErrForeign, "%w", w.Err())
	case w.transport != nil:
		w.fork(s, name, call, tensors)
	}
}

// meet begins a call that has no data, and that matches only those with the same text.
func (w *World) meet(s *tenon.Scope, name, text string) {
	w.start(s, name, collective.Call{Header: collective.NewHeader(text, text, 0)})
}

func (w *World) fork(s *tenon.Scope, name string, call collective.Call, tensors []*tenon.Tensor) {
	s.Fork(tenon.Foreign{
		Name: "dist." + name, Tensors: append([]*tenon.Tensor{w.turn}, tensors...), Status: w.transport.Status,
		Run: func(q tenon.Queue, buffers []tenon.Buffer) error { return w.transport.Run(&call, q, buffers[1:]) },
	})
}

// withData gives a call the header that matches only the same text, detail and tensors. The text appears in errors.
func withData(call collective.Call, text, detail string, tensors ...*tenon.Tensor) collective.Call {
	call.Header = collective.NewHeader(fmt.Sprint(text, detail, tensors), text, collective.HasData)
	return call
}
