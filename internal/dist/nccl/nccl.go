// Package nccl carries collectives between GPUs, through NVIDIA's library, which it loads at run time.
//
// The host only queues work, so the headers are compared by a kernel, which raises the stream's fault flag
// if they differ. A watchdog then aborts the communicator, as it does when a collective stalls or NCCL fails.
package nccl

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/dist/collective"
	"github.com/tenon/tenon/internal/gpu"
	"github.com/tenon/tenon/internal/gpu/driver"
)

//go:embed watch.cu
var watchSource string

const headerBytes = int(unsafe.Sizeof(collective.Header{}))

// The kernel's phases.
const (
	announce = iota
	compare
	finish
)

// A Comm is one rank's communicator.
type Comm struct {
	*library
	context    *driver.Context
	handle     uintptr
	rank, size int
	timeout    time.Duration

	module  driver.Module
	watch   driver.Function
	headers driver.Ptr
	pinned  driver.Pinned // the kernel's Progress, and its two lists

	queueing sync.Mutex // held while work is queued, and guards arguments
	// arguments are the kernel's, and params points at them.
	arguments struct {
		phase, rank, size        int32
		own                      collective.Header
		headers, fault, progress uintptr
	}
	params driver.Params

	broken        atomic.Pointer[error] // the first error that lasts
	stop, stopped chan struct{}         // of the watchdog
}

// Start joins a communicator on a GPU, and waits for the other ranks until ctx ends. Later waits end after timeout.
func Start(ctx context.Context, id ID, ordinal, rank, size int, timeout time.Duration) (c *Comm, err error) {
	c = &Comm{rank: rank, size: size, timeout: timeout, stop: make(chan struct{}), stopped: make(chan struct{})}
	if c.library, err = load(); err != nil {
		return nil, err
	}
	if c.context, err = driver.OpenContext(ordinal); err != nil {
		return nil, err
	}
	err = c.within(ctx, func() error {
		if err := c.prepareKernel(); err != nil {
			return err
		}
		return c.check("ncclCommInitRank", c.initRank(&c.handle, int32(size), id, int32(rank)))
	})
	if err != nil {
		return nil, fmt.Errorf("starting NCCL: %w", err)
	}
	go c.watchdog()
	return c, nil
}

// within runs a function that may block in the GPU's context, and gives up on it when ctx ends.
func (c *Comm) within(ctx context.Context, fn func() error) error {
	result := make(chan error, 1)
	go func() { result <- c.context.Do(fn) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func compileKernel(arch int) (*gpu.Foreign, error) {
	return gpu.CompileForeign(arch, watchSource, "watch", nil)
}

func (c *Comm) prepareKernel() error {
	code, err := compileKernel(c.context.Arch)
	if err != nil {
		return err
	}
	if c.module, err = driver.LoadModule(code.Cubin); err != nil {
		return err
	}
	if c.watch, err = c.module.Function("watch"); err != nil {
		return err
	}
	const countBytes = 8
	if c.headers, err = driver.Alloc(c.size*headerBytes + countBytes); err != nil {
		return err
	}
	if c.pinned, err = driver.AllocPinned(int(unsafe.Sizeof(progress{})) + 2*c.size*headerBytes); err != nil {
		return err
	}
	clear(c.pinned)
	a := &c.arguments
	a.rank, a.size, a.headers, a.progress = int32(c.rank), int32(c.size), c.headers, c.pinned.Addr()
	c.params = driver.Params{
		unsafe.Pointer(&a.phase), unsafe.Pointer(&a.own), unsafe.Pointer(&a.headers),
		unsafe.Pointer(&a.rank), unsafe.Pointer(&a.size), unsafe.Pointer(&a.fault), unsafe.Pointer(&a.progress),
	}
	stream, err := driver.NewStream()
	if err != nil {
		return err
	}
	return errors.Join(stream.Fill(c.headers, 0, c.size*headerBytes+countBytes), stream.Wait(), stream.Destroy())
}

// String names the library.
func (c *Comm) String() string { return "NCCL " + c.version }

// Run queues a call.
func (c *Comm) Run(call *collective.Call, q tenon.Queue, buffers []tenon.Buffer) error {
	c.queueing.Lock()
	defer c.queueing.Unlock()
	if err := c.Status(false); err != nil {
		return err
	}
	c.arguments.own, c.arguments.fault = call.Header, q.Fault
	steps := []func() error{
		func() error { return c.launch(announce, q) },
		func() error {
			own := c.headers + uintptr(c.rank*headerBytes)
			return c.check("ncclAllGather", c.allGather(own, c.headers, headerBytes, dataTypes[tenon.Uint8], c.handle, q.Stream))
		},
		func() error { return c.launch(compare, q) },
		func() error { return c.queueData(call, q.Stream, buffers) },
		func() error { return c.launch(finish, q) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return c.fail(err)
		}
	}
	return nil
}

func (c *Comm) launch(phase int32, q tenon.Queue) error {
	c.arguments.phase = phase
	return c.watch.Launch(driver.Stream(q.Stream), &driver.Dim{1, 1, 1}, &driver.Dim{32, 1, 1}, 0, &c.params)
}

// queueData queues a collective for each buffer, in a group, which NCCL runs as one.
func (c *Comm) queueData(call *collective.Call, stream uintptr, buffers []tenon.Buffer) error {
	if call.Kind == collective.Barrier {
		return nil
	}
	code := c.groupStart()
	for _, b := range buffers {
		if b.Len() == 0 || code != 0 {
			continue
		}
		at, bytes := b.Address(), b.Len()*b.Type().Size()
		part := at + uintptr(bytes/c.size*c.rank)
		switch call.Kind {
		case collective.AllReduce:
			code = c.allReduce(at, at, b.Len(), dataTypes[b.Type()], operators[call.Reduction], c.handle, stream)
		case collective.Broadcast:
			code = c.broadcast(at, at, bytes, dataTypes[tenon.Uint8], int32(call.Root), c.handle, stream)
		case collective.AllGather:
			code = c.allGather(part, at, bytes/c.size, dataTypes[tenon.Uint8], c.handle, stream)
		case collective.ReduceScatter:
			code = c.reduceScatter(at, part, b.Len()/c.size, dataTypes[b.Type()], operators[call.Reduction], c.handle, stream)
		}
	}
	return c.check("NCCL", cmp.Or(code, c.groupEnd()))
}

// Close frees the communicator. NCCL does that only once every graph that has its work is gone.
func (c *Comm) Close() error {
	close(c.stop)
	<-c.stopped
	if c.broken.Load() != nil {
		return nil // The watchdog has aborted it, and kernels that NCCL still runs may use the memory.
	}
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = c.fail(errors.New("the communicator is closed"))
	err := c.within(ctx, func() error {
		return errors.Join(c.check("ncclCommDestroy", c.destroy(c.handle)), driver.Free(c.headers), c.pinned.Free(), c.module.Unload())
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil // All work is done, and the end of the process frees the rest.
	}
	return err
}
