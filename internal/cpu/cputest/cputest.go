// Package cputest sets up machines and calls for the tests and benchmarks of the CPU's families.
package cputest

import (
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"unsafe"

	"github.com/tenon/tenon/internal/alloctest"
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// ISAs lists the supported levels, less those that only add dot products.
func ISAs() []host.ISA {
	return slices.DeleteFunc(host.Supported(), func(isa host.ISA) bool { return isa > host.AVX512 || isa == host.NEONDot })
}

// Machine returns a machine that is closed with the test.
func Machine(t testing.TB, isa host.ISA, threads int, register func(*host.Machine)) *host.Machine {
	m := host.New(isa, threads)
	register(m)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

// Best returns the machine that a program would get.
func Best(t testing.TB, register func(*host.Machine)) *host.Machine {
	isa, err := host.ChooseISA()
	if err != nil {
		t.Fatal(err)
	}
	return Machine(t, isa, runtime.GOMAXPROCS(0), register)
}

// EachMachine runs a test at each of ISAs with three threads, and at the last with one too.
// With -short it takes only the last, with three.
func EachMachine(t *testing.T, register func(*host.Machine), test func(*testing.T, *host.Machine)) {
	isas := ISAs()
	if testing.Short() {
		isas = isas[len(isas)-1:]
	}
	for _, isa := range isas {
		t.Run(isa.String(), func(t *testing.T) { test(t, Machine(t, isa, 3, register)) })
	}
	if !testing.Short() {
		t.Run("one thread", func(t *testing.T) { test(t, Machine(t, isas[len(isas)-1], 1, register)) })
	}
}

// A Rig is a descriptor's first plan, with random operands that are freed with the test.
type Rig struct {
	backend.Call
	t      testing.TB
	plan   *backend.Plan
	stream backend.Stream
}

// NewRig plans a descriptor.
func NewRig(t testing.TB, m *host.Machine, d op.Desc, scalars ...float64) *Rig {
	r := &Rig{Call: backend.Call{Scalars: scalars}, t: t}
	var err error
	for _, algorithm := range m.Algorithms(d.Family()) {
		if r.plan, err = algorithm.Plan(d); err == nil && !r.plan.Reluctant {
			break
		}
	}
	if err == nil {
		r.stream, err = m.NewStream()
	}
	if err != nil {
		t.Fatal(err)
	}
	alloc := func(bytes int) backend.Ptr {
		p, err := m.Alloc(bytes)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { m.Free(p, bytes) })
		return p
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, o := range d.Operands() {
		p := alloc(o.Bytes())
		fill(&o, backend.Slice[byte](p, o.Bytes()), random)
		r.Args = append(r.Args, p)
	}
	r.Workspace = alloc(r.plan.Workspace)
	if packing := r.plan.Packing; packing != nil {
		packed := alloc(packing.Bytes)
		if err := packing.Run(r.stream, packed, r.Args[packing.Operand]); err != nil {
			t.Fatal(err)
		}
		r.Args[packing.Operand] = packed
	}
	return r
}

// fill writes valid indices, or numbers from 0 to 2 that repeat after a while.
func fill(o *op.Operand, memory []byte, random *rand.Rand) {
	const period = 10007
	at := 0
	for size := o.Type.Size(); at < len(memory) && (o.Limit > 0 || at < period*size); at += size {
		v := 2 * random.Float64()
		if o.Limit > 0 {
			v = float64(random.IntN(o.Limit))
		}
		o.Type.Store(unsafe.Pointer(&memory[at]), v)
	}
	for at < len(memory) {
		at += copy(memory[at:], memory[:at])
	}
}

// Run runs the plan once.
func (r *Rig) Run() {
	if err := r.plan.Run(r.stream, &r.Call); err != nil {
		r.t.Fatal(err)
	}
}

// CheckNoAllocation fails if a warm run allocates.
func (r *Rig) CheckNoAllocation() {
	r.t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		r.t.Skip("the race detector makes sync.Pool drop what it holds")
	}
	if n := alloctest.PerRun(5, r.Run); n != 0 {
		r.t.Errorf("a run of %s makes %v allocations", r.plan.Algorithm, n)
	}
}

// Benchmark times a descriptor's first plan. Edits may change the operands first.
func Benchmark(b *testing.B, m *host.Machine, name string, d op.Desc, edits ...func(*Rig)) {
	b.Run(name, func(b *testing.B) {
		r := NewRig(b, m, d, 0.5, 0.25, 0.125)
		for _, edit := range edits {
			edit(r)
		}
		for r.Run(); b.Loop(); {
			r.Run()
		}
	})
}
