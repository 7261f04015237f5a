// Package jit turns a loop of vector instructions into machine code at run time.
//
// Register allocation and the shape of the loops are the same for every CPU; a
// target only encodes. The code's memory is writable and then executable, never both.
package jit

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/vector"
)

// A Loop computes vector instructions for each element of a Block.
type Loop struct {
	*vector.Builder
	// Operands is indexed as Block.Ptr is.
	Operands [op.MaxOperands]Operand
	Outputs  []Output
	// Streaming stores past the cache, to rows that start on a cache line. Call Fence afterwards.
	Streaming bool
}

// An Operand is a row of adjacent elements, or one element for each row.
//
// A load converts to the lane type. A store takes what needs no more rounding
// than the CPU's own: from float lanes, an integer must fit an int32, and a
// bfloat16 is the low bits of the lane.
type Operand struct {
	Type   op.DType
	Single bool
	// Prefetch draws into the cache the memory that is Ahead bytes further on.
	// With ForWriting, it also takes that memory from the other cores' caches.
	Prefetch, ForWriting bool
	Ahead                int
}

// An Output is a value to store, after all of an element's loads.
type Output struct {
	Operand int
	Value   vector.Value
	Fold    *Fold
}

// A Fold makes one element of the lane type from a row. The value to fold is a
// Within instruction, whose second argument is the fold of no values.
type Fold struct {
	Op      vector.Op // Add, Max or Min
	NaNWins bool
}

// A Block is a rectangle of elements. An output may be exactly an input. Rows
// run in order, so such a pair with a RowBytes of 0 gathers a value from each row.
type Block struct {
	Rows, Cols int
	Ptr        [op.MaxOperands]unsafe.Pointer
	RowBytes   [op.MaxOperands]int
	Scalars    []float64
}

// NewLoop returns an empty loop.
func NewLoop(isa host.ISA, lane vector.Lane) *Loop {
	return &Loop{Builder: vector.NewBuilder(lane, isa >= host.AVX512)}
}

func (l *Loop) stores(operand int) bool {
	return slices.ContainsFunc(l.Outputs, func(out Output) bool { return out.Operand == operand })
}

// A Func is a compiled loop.
type Func struct{ entry unsafe.Pointer }

// frameBytes is the stack memory that call gives x86 code, aligned to slotBytes.
const (
	frameBytes = 8192
	slotBytes  = 64
	cacheLine  = 64
)

// Serves reports whether this system gets machine code at a level. On arm64 that
// takes Linux: others have their own ways to flush the instruction cache, and
// macOS may kill a signed program for running code that is not signed.
func Serves(isa host.ISA) bool {
	return isa != host.Generic && (!isa.IsARM() || runtime.GOOS == "linux")
}

// Compile returns the code for a loop, or the reason why there is none.
func Compile(isa host.ISA, l *Loop) (*Func, error) {
	var t target
	switch {
	case !Serves(isa):
		return nil, fmt.Errorf("has no assembler for %v on %s", isa, runtime.GOOS)
	case isa.IsARM():
		t = newARM(l)
	default:
		t = newX86(isa, l)
	}
	code, err := generate(t, l)
	if err != nil {
		return nil, err
	}
	memory, err := mapExecutable(code)
	if err != nil {
		return nil, fmt.Errorf("needs executable memory: %w", err)
	}
	publish(memory)
	f := &Func{unsafe.Pointer(&memory[0])}
	runtime.AddCleanup(f, unmap, memory)
	return f, nil
}

// Run computes a block that is not empty. Scalars are float64 for float lanes,
// and else of the lane type. It cannot be preempted.
func (f *Func) Run(b *Block, scalars unsafe.Pointer) {
	call(f.entry, b, scalars)
	runtime.KeepAlive(f)
}
