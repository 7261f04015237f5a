// Package elementwise runs elementwise programs on the CPU: as machine code made
// at run time where it can, and through a block interpreter elsewhere. Other
// families use its kernels for epilogues, conversions and sums.
package elementwise

import (
	"math"
	"runtime"
	"slices"
	"sync"
	"weak"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/jit"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A Spec is all that a kernel is compiled for. Values are converted as in op.Map.
type Spec struct {
	Program *expr.Program
	// Compute is Float32, Float64, Int64 or Uint64.
	Compute op.DType
	// Types lists the inputs and then the outputs, with Invalid for an unread
	// input. Rows of op.Bit start on a byte and have a column stride of 1; the
	// rest of an output row's last byte is cleared.
	Types [op.MaxOperands]op.DType
	// Cols is the stride between columns, in elements. 1 and 0 are fast.
	Cols [op.MaxOperands]int
	// Folds makes an output one element for each row, of the compute type.
	Folds [op.MaxOperands]Fold
	// Streaming stores past the cache. Each row of each output must then start on
	// a multiple of StreamingAlign bytes, and Fence must follow the last block.
	Streaming bool
	// Prefetch names unread inputs, with a type and a column stride of 1, whose
	// memory is drawn into the cache for a later call.
	Prefetch op.OperandSet
	// ReadAhead prefetches each dense input that many bytes on, for inputs that are not in the cache.
	ReadAhead int
	// WriteAhead does what host.WillWrite does, for each dense output and that many bytes on.
	WriteAhead int
}

const (
	// StreamingAlign is the alignment that Spec.Streaming asks for.
	StreamingAlign = 64
	// StreamingBytes is the size from which an output is gone from the cache before it is read.
	StreamingBytes = 32 << 20
)

// A Fold is a way to make one value of a row.
type Fold uint8

// The folds. FoldSum adds in the compute type with several running sums, which
// is accurate for some thousands of columns.
const (
	NoFold Fold = iota
	FoldSum
	FoldMax
	FoldMin
	FoldMaxNumber // FoldMax that passes over NaN, and is faster
)

// Identity is the fold of no values, before its conversion to the compute type.
func (f Fold) Identity(compute op.DType) float64 {
	switch {
	case f == FoldMin:
		return math.Inf(1)
	case f == FoldSum || compute == op.Uint64:
		return 0
	default:
		return math.Inf(-1)
	}
}

func (s *Spec) operands() int { return s.Program.Inputs + len(s.Program.Outputs) }

// keepsBits reports whether the kernel only moves elements.
func (s *Spec) keepsBits() bool {
	return s.Program.IsCopy() && s.Types[0] == s.Types[1] && s.Types[0] != op.Bit && s.Folds[1] == NoFold
}

// A Block is a rectangle of elements: Rows, Cols, each operand's Ptr and RowBytes, and the Scalars.
type Block = jit.Block

// A Kernel runs a Spec. Any number of goroutines may share it.
type Kernel struct {
	spec Spec
	isa  host.ISA
	// A kernel moves elements, or has machine code, or else is interpreted, and can say why.
	moves       bool
	native      *native
	interpreter *interpreter
	whyNot      error
}

type cacheKey struct {
	isa  host.ISA
	spec Spec
}

// The cache holds a kernel for as long as anything else does.
var cache = struct {
	sync.Mutex
	kernels map[cacheKey]weak.Pointer[Kernel]
}{kernels: map[cacheKey]weak.Pointer[Kernel]{}}

// Compile returns the kernel for a spec. Call it when planning, and keep the result.
func Compile(isa host.ISA, s Spec) *Kernel {
	for i := range s.Types {
		if i >= s.operands() || i < s.Program.Inputs && !s.Program.Reads(i) && !s.Prefetch.Has(i) {
			s.Types[i], s.Cols[i] = op.Invalid, 0
		}
	}
	key := cacheKey{min(isa, host.AVX512), s}
	cache.Lock()
	defer cache.Unlock()
	if k := cache.kernels[key].Value(); k != nil {
		return k
	}
	k := newKernel(key.isa, s)
	cache.kernels[key] = weak.Make(k)
	runtime.AddCleanup(k, forget, key)
	return k
}

func forget(key cacheKey) {
	cache.Lock()
	defer cache.Unlock()
	if cache.kernels[key].Value() == nil {
		delete(cache.kernels, key)
	}
}

func newKernel(isa host.ISA, s Spec) *Kernel {
	k := &Kernel{spec: s, isa: isa}
	if k.moves = s.keepsBits() && (s.Cols[0] > 1 || s.Cols[1] != 1 || s.Types[0].Size() < 4); k.moves {
		return k
	}
	if k.native, k.whyNot = newNative(isa, s); k.whyNot != nil {
		k.native, k.moves, k.interpreter = nil, s.keepsBits(), newInterpreter(&s)
	}
	return k
}

// Run computes a block on the calling goroutine. It allocates nothing.
func (k *Kernel) Run(b *Block) {
	switch {
	case b.Rows <= 0 || b.Cols <= 0:
	case k.native != nil:
		k.native.run(b)
	case k.moves:
		move(k.isa, k.spec.Types[0].Size(), b.Rows, b.Cols, k.spec.plane(b, 1), k.spec.plane(b, 0))
	default:
		k.interpreter.run(b)
	}
}

// Fence makes what streaming kernels stored on this goroutine visible to others.
func Fence() { jit.Fence() }

// plane places operand i of a block.
func (s *Spec) plane(b *Block, i int) plane {
	return plane{b.Ptr[i], b.RowBytes[i], s.Cols[i] * s.Types[i].Size()}
}

// carries reports whether a row of the block may read what the row before wrote.
func (s *Spec) carries(b *Block) bool {
	return slices.Contains(b.RowBytes[s.Program.Inputs:s.operands()], 0)
}
