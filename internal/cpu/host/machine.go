// Package host is the CPU as a back end, less its algorithms: instruction sets,
// memory, streams and the worker pool.
package host

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A Machine is the CPU at one instruction set and one number of threads.
type Machine struct {
	ISA     ISA
	Threads int
	Blocks  backend.BlockLayout
	// Tiles says that the families register their algorithms for AMX. Tests set it at lower levels too, where portable Go imitates the unit.
	Tiles bool

	algorithms map[op.Family][]backend.Algorithm
	workers    *workers
}

// New returns a machine with no algorithms. It has from 1 to MaxThreads threads.
func New(isa ISA, threads int) *Machine {
	return &Machine{ISA: isa, Threads: threads, Tiles: isa == AMX, algorithms: map[op.Family][]backend.Algorithm{}, workers: &workers{threads: threads}}
}

// Register adds algorithms to a family's list, before the machine is used.
func (m *Machine) Register(family op.Family, algorithms ...backend.Algorithm) {
	m.algorithms[family] = append(m.algorithms[family], algorithms...)
}

// Algorithms implements backend.Backend.
func (m *Machine) Algorithms(family op.Family) []backend.Algorithm { return m.algorithms[family] }

// Info implements backend.Backend.
func (m *Machine) Info() backend.Info {
	system := thisSystem()
	description := fmt.Sprintf("%s, %v, %d threads", system.processor, m.ISA, m.Threads)
	return backend.Info{
		Name: "cpu", Description: description, Host: true, Threads: m.Threads, Memory: system.memory, Blocks: m.Blocks,
		Fingerprint: func() string { return description + " " + system.model },
	}
}

// NewStream implements backend.Backend.
func (m *Machine) NewStream() (backend.Stream, error) {
	return &stream{workers: m.workers}, nil
}

// Close implements backend.Backend.
func (m *Machine) Close() error {
	m.workers.stop()
	return nil
}

// SystemMemory returns the bytes that the process may use: the machine's memory,
// or a container's limit if that is lower. It is 0 if unknown.
func SystemMemory() int { return thisSystem().memory }

// DefaultThreads returns how many threads can run at once: the least of GOMAXPROCS, the
// processors that the process's affinity allows, and its container's quota, rounded up.
func DefaultThreads() int {
	return min(runtime.GOMAXPROCS(0), runtime.NumCPU(), Quota())
}

// Quota returns how many processors the process's container may use, at most MaxThreads.
func Quota() int { return min(cmp.Or(thisSystem().quota, MaxThreads), MaxThreads) }

// A system is what the operating system tells of the machine.
type system struct {
	processor string
	model     string // tells apart processors that share a name
	memory    int    // 0 if unknown
	quota     int    // of processors; 0 if unknown
}

var thisSystem = sync.OnceValue(func() system {
	s := readSystem()
	if s.processor == "" {
		s.processor = runtime.GOARCH
	}
	return s
})
