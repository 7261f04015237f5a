package tenon

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu"
	"github.com/tenon/tenon/internal/gpu"
	"github.com/tenon/tenon/internal/tune"
)

// A Device is the CPU or one GPU, with its memory and its plans. It is safe for
// any number of goroutines. Tensors of two Devices never mix, even on one chip.
type Device struct {
	*resources
	info      backend.Info
	planner   *tune.Planner
	policy    Policy
	whyNotGPU error

	lastDeparture atomic.Pointer[departure]
	winogradRoom  atomic.Int64 // bytes that are left

	idle   []*run
	active int
	closed bool
}

// resources is what a device holds outside the Go heap. It does not point to the
// device, so that the garbage collector can close one that was dropped.
type resources struct {
	backend backend.Backend
	pool    *backend.Pool

	mu         sync.Mutex // also for the device's runs
	streams    []backend.Stream
	recordings map[backend.Recording]struct{}
	shutDown   bool
}

// A DeviceOption changes how [Open] sets a device up.
type DeviceOption func(*deviceSettings)

type deviceSettings struct {
	threads, memoryLimit, winogradLimit int
	policy                              Policy
}

// WithThreads sets how many threads share the CPU's work. A lone caller gets them all, and callers that
// run at once get equal parts, of which each is one thread itself. The default, or 0, is the least of
// GOMAXPROCS, the processors that the process's affinity allows, and its container's quota, rounded up.
func WithThreads(n int) DeviceOption { return func(d *deviceSettings) { d.threads = n } }

// WithMemoryLimit caps the bytes that the device may reserve. The default, or
// 0, is all that the GPU, the machine or its container has.
func WithMemoryLimit(bytes int) DeviceOption {
	return func(d *deviceSettings) { d.memoryLimit = bytes }
}

// WithWinogradLimit caps the bytes that the device keeps of constant filters in Winograd's
// form, which is faster and several times as large. The default is 256 MiB, and 0 keeps none.
func WithWinogradLimit(bytes int) DeviceOption {
	return func(d *deviceSettings) { d.winogradLimit = bytes }
}

// WithPolicy sets the policy that each scope starts with. The default is the
// zero Policy, with the tuning that TENON_TUNE names.
func WithPolicy(p Policy) DeviceOption { return func(d *deviceSettings) { d.policy = p } }

// Open opens "cpu", "cuda" (the first GPU), "cuda:N", or "auto", which takes
// the first GPU if it works and the CPU otherwise.
func Open(name string, options ...DeviceOption) (*Device, error) {
	settings, err := readDeviceOptions(options)
	if err != nil {
		return nil, &Error{Op: "Open", Kind: ErrArgument, Err: err}
	}
	ordinal, ok := parseDeviceName(name)
	if !ok {
		return nil, &Error{Op: "Open", Kind: ErrArgument, Err: fmt.Errorf(`no device is called %q; use "auto", "cpu", "cuda" or "cuda:N"`, name)}
	}
	d := &Device{policy: settings.policy.clone(), resources: &resources{recordings: map[backend.Recording]struct{}{}}}
	if name != "cpu" {
		d.backend, err = gpu.Open(ordinal)
	}
	if name == "cpu" || name == "auto" && err != nil {
		d.whyNotGPU = err
		d.backend, err = cpu.Open(settings.threads)
	}
	if err != nil {
		return nil, &Error{Op: "Open", Operands: []string{name}, Kind: ErrDevice, Err: err}
	}
	d.info = d.backend.Info()
	d.winogradRoom.Store(int64(settings.winogradLimit))
	d.pool = backend.NewPool(d.backend, cmp.Or(settings.memoryLimit, d.info.Memory, math.MaxInt/2))
	d.planner = tune.NewPlanner(d.backend, d.pool)
	d.lastDeparture.Store(new(departure))
	runtime.AddCleanup(d, func(held *resources) {
		held.mu.Lock()
		defer held.mu.Unlock()
		_ = held.close() // Nobody is left to tell.
	}, d.resources)
	return d, nil
}

func readDeviceOptions(options []DeviceOption) (settings deviceSettings, err error) {
	if settings.policy.Tuning, err = tuningFromEnvironment(); err != nil {
		return settings, err
	}
	settings.winogradLimit = 256 << 20
	for _, option := range options {
		option(&settings)
	}
	switch {
	case settings.threads < 0 || settings.threads > cpu.MaxThreads:
		return settings, fmt.Errorf("the number of threads must be from 0 to %d, not %d", cpu.MaxThreads, settings.threads)
	case min(settings.memoryLimit, settings.winogradLimit) < 0:
		return settings, fmt.Errorf("a memory limit is negative: %d", min(settings.memoryLimit, settings.winogradLimit))
	}
	settings.memoryLimit = min(settings.memoryLimit, math.MaxInt/2)
	return settings, settings.policy.validate()
}

func parseDeviceName(name string) (ordinal int, ok bool) {
	if number, found := strings.CutPrefix(name, "cuda:"); found {
		ordinal, err := strconv.Atoi(number)
		return ordinal, err == nil && ordinal >= 0
	}
	return 0, name == "auto" || name == "cpu" || name == "cuda"
}

// Name is "cpu" or "cuda:N".
func (d *Device) Name() string { return d.info.Name }

// Description names the hardware and, for the CPU, the instruction set and the threads.
func (d *Device) Description() string { return d.info.Description }

// Threads is how many threads the CPU's operators may use. It is 0 for a GPU.
func (d *Device) Threads() int { return d.info.Threads }

// WhyNotGPU says why "auto" took the CPU. It is nil for any other device.
func (d *Device) WhyNotGPU() error { return d.whyNotGPU }

// MemoryStats counts a device's memory.
type MemoryStats struct {
	InUse       int // bytes held by tensors, graphs and running scopes
	Peak        int // the most that InUse has been
	Reserved    int // InUse, and the bytes kept for reuse
	Allocations int // how often the device itself was asked for memory
}

// Memory returns the counts of the device's memory at this moment.
func (d *Device) Memory() MemoryStats { return MemoryStats(d.pool.Stats()) }

// Trim gives the memory that the device keeps for reuse back to the system. Later work takes what it needs again.
func (d *Device) Trim() { d.pool.Trim() }

// Close frees all of the device's tensors and stops its threads. If scopes are
// still running, they finish first, and the last of them does it.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	return d.shutDownIfIdle()
}

func (d *Device) shutDownIfIdle() error {
	if !d.closed || d.active > 0 {
		return nil
	}
	d.idle = nil
	return d.close()
}

// closing keeps a device from closing while any other records a graph. Devices on one GPU share its context.
// NVIDIA's libraries wait for all of that context's streams as they close, which spoils a recording in progress.
var closing sync.RWMutex

func (held *resources) close() error {
	if held.shutDown {
		return nil
	}
	closing.Lock()
	defer closing.Unlock()
	for recording := range held.recordings {
		recording.Close()
	}
	for _, stream := range held.streams {
		stream.Close()
	}
	held.streams, held.recordings, held.shutDown = nil, nil, true
	held.pool.Close()
	return held.backend.Close()
}

// acquire returns an idle run, or a new one. It prefers the most recently used, for which graphs are already bound.
func (d *Device) acquire() (*run, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, &Error{Op: "Do", Kind: ErrFreed, Err: errors.New("the device is closed")}
	}
	if len(d.idle) == 0 {
		stream, err := d.backend.NewStream()
		if err != nil {
			return nil, classify("Do", err)
		}
		d.streams, d.idle = append(d.streams, stream), append(d.idle, newRun(d, stream))
	}
	r := d.idle[len(d.idle)-1]
	d.idle = d.idle[:len(d.idle)-1]
	d.active++
	r.departures = d.lastDeparture.Load()
	return r, nil
}

func (d *Device) release(r *run) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !r.abandoned {
		d.idle = append(d.idle, r)
	}
	d.active--
	_ = d.shutDownIfIdle() // Close has already returned, so nobody is left to take an error.
}

// adoptRecording makes sure that a recording is closed once, before the back end is.
func (d *Device) adoptRecording(r backend.Recording) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.recordings[r] = struct{}{}
}

func (d *Device) closeRecording(r backend.Recording) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, open := d.recordings[r]; open {
		delete(d.recordings, r)
		r.Close()
	}
}
