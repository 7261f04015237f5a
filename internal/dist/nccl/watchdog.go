package nccl

import (
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/tenon/tenon/internal/dist/collective"
)

// progress mirrors the kernel's Progress.
type progress struct {
	waiting, aborted atomic.Uint64
	noted            [2]atomic.Uint64
}

// The kinds of failure, as indices of progress.noted.
const passing, lasting = 0, 1

func (c *Comm) progress() *progress { return (*progress)(unsafe.Pointer(&c.pinned[0])) }

// noted returns the error for the headers that the kernel has listed for a kind of failure, or nil if there are none.
func (c *Comm) noted(kind int) error {
	if c.progress().noted[kind].Load() == 0 {
		return nil
	}
	list := &c.pinned[int(unsafe.Sizeof(progress{}))+kind*c.size*headerBytes]
	return collective.Compare(unsafe.Slice((*collective.Header)(unsafe.Pointer(list)), c.size), c.rank)
}

// fail notes an error that lasts, and returns the first such error. The watchdog then aborts the communicator.
func (c *Comm) fail(err error) error {
	c.broken.CompareAndSwap(nil, &err)
	return *c.broken.Load()
}

// Status returns the error that has ended the communicator's use, if any. After a fault, it also returns one that passes, once.
func (c *Comm) Status(faulted bool) error {
	if broken := c.broken.Load(); broken != nil {
		return *broken
	}
	if err := c.noted(lasting); err != nil {
		return c.fail(err)
	}
	if !faulted {
		return nil
	}
	defer c.progress().noted[passing].Store(0)
	return c.noted(passing)
}

const watchInterval = 20 * time.Millisecond

// watchdog runs until Close, or until it has aborted the communicator.
func (c *Comm) watchdog() {
	defer close(c.stopped)
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	last, since := uint64(0), time.Now()
	for c.Status(false) == nil {
		select {
		case <-c.stop:
			if c.Status(false) == nil {
				return
			}
		case <-ticker.C:
		}
		var code int32
		if c.asyncError(c.handle, &code); c.Status(false) == nil && code != 0 && code != inProgress {
			_ = c.fail(fmt.Errorf("%w: %w", collective.ErrLost, c.check("NCCL", code)))
		}
		if waiting := c.progress().waiting.Load(); waiting == 0 || waiting != last {
			last, since = waiting, time.Now()
		} else if time.Since(since) > c.timeout {
			_ = c.fail(collective.TimedOut(c.timeout))
		}
	}
	c.abandon()
}

// abandon makes NCCL's kernels end, with any results. The kernel after them raises the fault flag, so no optimiser uses those.
func (c *Comm) abandon() {
	c.progress().aborted.Store(1)
	// The other ranks get a moment to receive the last headers, which say more than a closed connection would.
	// Meanwhile a call that is being queued ends, unless it is stuck behind a kernel that only the abort can end.
	const grace = 250 * time.Millisecond
	time.Sleep(grace)
	// The abort takes effect at once, but returns only when the graphs that have NCCL's work are gone.
	go func() { _ = c.context.Do(func() error { return c.check("ncclCommAbort", c.abort(c.handle)) }) }()
}
