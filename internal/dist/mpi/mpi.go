// Package mpi carries collectives between CPUs, through an MPI library that it loads at run time.
//
// One thread makes every call, so MPI_THREAD_FUNNELED is enough. The collectives are the non-blocking ones, which
// lets a wait end. MPI sees only the communicator's own buffers, because one that was given up on may still be written.
package mpi

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/internal/dist/launcher"
)

// A Comm is MPI_COMM_WORLD. It takes one call at a time.
type Comm struct {
	*library
	place   launcher.Place
	timeout time.Duration

	calls     chan func()     // for the thread
	abandoned atomic.Bool     // a call has not ended well, so MPI must not be called again
	awaited   <-chan struct{} // that of the call under way; see tenon.Queue
	broken    error           // the error that every later call gets

	// MPI keeps the addresses of these between calls.
	request       uintptr
	done          int32
	status        [8]uint64
	send, receive []byte
	headers       []collective.Header
}

// started is set for good, as MPI can start only once in a process. It also keeps the buffers alive.
var started atomic.Pointer[Comm]

// Start loads and initialises MPI, and checks that it agrees with the launcher. Later waits end after timeout.
func Start(ctx context.Context, p launcher.Place, timeout time.Duration) (*Comm, error) {
	c := &Comm{place: p, timeout: timeout, calls: make(chan func()), headers: make([]collective.Header, p.Size)}
	if !started.CompareAndSwap(nil, c) {
		return nil, errors.New("MPI can start only once in a process")
	}
	go func() {
		runtime.LockOSThread()
		for call := range c.calls {
			call()
		}
	}()
	if err := c.onThread(ctx, c.initialise); err != nil {
		return nil, fmt.Errorf("starting MPI: %w", err)
	}
	return c, nil
}

func (c *Comm) initialise() (err error) {
	defer keepSignalHandlers()()
	if c.library, err = load(c.place.Launcher); err != nil {
		return err
	}
	var provided, rank, size int32
	if code := c.initThread(0, 0, c.threadFunneled, &provided); code != 0 {
		return fmt.Errorf("MPI_Init_thread of %s gave the error code %d", c.path, code)
	} else if provided < c.threadFunneled {
		return fmt.Errorf("%s does not allow a process to have threads", c.path)
	}
	err = errors.Join(
		c.check("MPI_Comm_set_errhandler", c.setErrhandler(c.world, c.errorsReturn)),
		c.check("MPI_Comm_rank", c.rank(c.world, &rank)), c.check("MPI_Comm_size", c.size(c.world, &size)))
	if err == nil && (int(rank) != c.place.Rank || int(size) != c.place.Size) {
		return fmt.Errorf("%s says that this is rank %d of %d, but %s says %d of %d; give the path of the launcher's own library in TENON_MPI_LIBRARY",
			c.place.Launcher, c.place.Rank, c.place.Size, c.path, rank, size)
	}
	return err
}

// String names the library and its binary interface.
func (c *Comm) String() string {
	return fmt.Sprintf("MPI (%s, with %s binary interface)", c.path, c.name)
}

// onThread runs fn on MPI's thread, and waits for it until the timeout or the end of ctx. Any error lasts.
func (c *Comm) onThread(ctx context.Context, fn func() error) (err error) {
	result, timer := make(chan error, 1), time.NewTimer(c.timeout)
	defer timer.Stop()
	c.calls <- func() { result <- fn() }
	select {
	case err = <-result:
	case <-timer.C:
		err = collective.TimedOut(c.timeout)
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		c.broken = err
		c.abandoned.Store(true)
	}
	return err
}

// complete starts a collective, whose request is c.request, and waits for it.
func (c *Comm) complete(ctx context.Context, name string, spin time.Duration, start func() int32) error {
	awaited := c.awaited
	return c.onThread(ctx, func() error {
		code, began := start(), time.Now()
		for code == 0 && !c.abandoned.Load() {
			if code = c.test(&c.request, &c.done, unsafe.Pointer(&c.status)); code == 0 && c.done != 0 {
				return nil
			}
			pause(awaited, time.Since(began), spin)
		}
		if code == 0 {
			return nil // Nobody waits for it any more.
		}
		return fmt.Errorf("%w: %w", collective.ErrLost, c.check(name, code))
	})
}

// How long an awaited collective polls without sleeping. Other ranks may be far from a header,
// and may need this processor to get there. Data is sent once all have arrived, and moves only while they poll.
const headerSpin, dataSpin = 50 * time.Microsecond, time.Second

// pause comes between two polls. Until the result is awaited they are rare, as the backward pass needs the processors.
func pause(awaited <-chan struct{}, waited, spin time.Duration) {
	const longest, share = 500 * time.Microsecond, 16
	select {
	case <-awaited:
		if waited < spin {
			rest(0)
		} else {
			rest(min(waited/share, longest))
		}
	default:
		select {
		case <-awaited:
		case <-time.After(longest):
		}
	}
}

// reserve makes the buffers at least this long.
func (c *Comm) reserve(bytes int) {
	if len(c.send) < bytes {
		c.send, c.receive = make([]byte, bytes), make([]byte, bytes)
	}
}

// AllGather returns the parts of all ranks, which must have one length, end to end. The result lasts until the next call.
func (c *Comm) AllGather(ctx context.Context, part []byte) ([]byte, error) {
	return c.gather(ctx, part, headerSpin)
}

func (c *Comm) gather(ctx context.Context, part []byte, spin time.Duration) ([]byte, error) {
	c.reserve(len(part) * c.place.Size)
	count := int32(copy(c.send, part))
	return c.receive[:len(part)*c.place.Size], c.complete(ctx, "MPI_Iallgather", spin, func() int32 {
		return c.allGather(&c.send[0], count, c.byte, &c.receive[0], count, c.byte, c.world, &c.request)
	})
}

// Status returns the error that has ended the communicator's use, if any.
func (c *Comm) Status(bool) error { return c.broken }

// Close finalises MPI, which waits for the other ranks. It does nothing once a call has been given up on.
func (c *Comm) Close() error {
	if c.abandoned.Load() {
		return nil
	}
	err := c.onThread(context.Background(), func() error {
		defer keepSignalHandlers()()
		if code := c.finalize(); code != 0 {
			return fmt.Errorf("MPI_Finalize gave the error code %d", code)
		}
		return nil
	})
	if err == nil {
		c.abandoned.Store(true)
		c.broken, c.send, c.receive = errors.New("MPI has been finalised"), nil, nil
	}
	return err
}
