// Package gather runs op.Gather on the CPU. Every sum of its gradient has a
// fixed order.
package gather

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms for op.Gather.
func Register(m *host.Machine) {
	algorithm := func(name string, narrow, wide func(*host.Machine, op.Gather) (*backend.Plan, error)) backend.Algorithm {
		return backend.For(name, func(d op.Gather) (*backend.Plan, error) {
			if d.IndexType == op.Int32 {
				return narrow(m, d)
			}
			return wide(m, d)
		})
	}
	m.Register(op.FamilyGather,
		algorithm("copy", planCopy[int32], planCopy[int64]),
		algorithm("scatter", planScatter[int32], planScatter[int64]),
		algorithm("sorted", planSorted[int32], planSorted[int64]))
}

const (
	// tileBytes is some microseconds of copying.
	tileBytes = 128 << 10
	// tileIndices is as much work where each block is tiny.
	tileIndices = 8 << 10
	cacheLine   = 64
	// cachedBytes is as much of the data as one core's cache holds.
	cachedBytes = 1 << 20
)

type index interface{ int32 | int64 }

// A problem is a descriptor with its type of index.
type problem[I index] struct {
	op.Gather
	wrap int // what is added to a negative index
}

func newProblem[I index](d op.Gather) problem[I] {
	if d.Wrap {
		return problem[I]{d, d.Length}
	}
	return problem[I]{d, 0}
}

// position may be out of range.
func position[I index](i I, wrap int) int { return int(i) + int(i)>>63&wrap }

func (p *problem[I]) indexCount() int {
	if p.MatchOuter {
		return p.Outer * p.Count
	}
	return p.Count
}

func (p *problem[I]) indices(call *backend.Call) []I {
	return backend.Slice[I](call.Args[op.GatherIndex], p.indexCount())
}

// list returns the indices of one outer position.
func (p *problem[I]) list(call *backend.Call, outer int) []I {
	if p.MatchOuter {
		return p.indices(call)[outer*p.Count:][:p.Count]
	}
	return p.indices(call)
}

// check returns the error for the first index of a list that is out of range.
func (p *problem[I]) check(list []I) error {
	if at := firstBad(list, p.wrap, p.Length); at >= 0 {
		return &op.IndexError{Family: op.FamilyGather, Index: int64(list[at]), Length: int64(p.Length)}
	}
	return nil
}

func firstBad[I index](list []I, wrap, length int) int {
	for at, i := range list {
		if uint(position(i, wrap)) >= uint(length) {
			return at
		}
	}
	return -1
}

// badIndexSeen is the flag, at the start of a workspace, that a tile sets for a bad index.
func badIndexSeen(call *backend.Call) *uint32 { return (*uint32)(call.Workspace.Host()) }

func bytesAt(p unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(p), n) }

// A rowKernel stores a sum of rows, or a copy of one.
type rowKernel struct{ *elementwise.Kernel }

// The operands of a rowKernel.
const (
	rowFrom = iota
	rowOld
	rowNextFrom
	rowNextTo
	rowTo
)

// newRowKernel compiles to = from, or to += from. The inputs in prefetch are fetched meanwhile.
func newRowKernel(m *host.Machine, to, from op.DType, add bool, prefetch op.OperandSet) rowKernel {
	value := expr.Input(rowFrom)
	if add {
		value = value.Add(expr.Input(rowOld))
	}
	return rowKernel{elementwise.Compile(m.ISA, elementwise.Spec{
		Program: expr.Compile(rowTo, value), Compute: to.Wide(), Prefetch: prefetch,
		Types: [op.MaxOperands]op.DType{from, to, from, to, to}, Cols: [op.MaxOperands]int{1, 1, 1, 1, 1},
	})}
}

func (k rowKernel) run(b *elementwise.Block, to, from unsafe.Pointer) {
	b.Ptr[rowFrom], b.Ptr[rowOld], b.Ptr[rowTo] = from, to, to
	k.Run(b)
}

// touch fetches the ends of a block. Done well ahead, it lets the page walks of several blocks overlap.
func touch(block unsafe.Pointer, bytes int) { prefetchLines((*byte)(block), bytes, bytes) }

// warm fetches one outer position's data in order, if a list of n indices is
// about to take most of its cache lines in no order, which is slower.
func (p *problem[I]) warm(data unsafe.Pointer, blockBytes, n int) {
	if bytes := p.Length * blockBytes; p.Outer > 1 && blockBytes < cacheLine && bytes <= min(n*cacheLine, cachedBytes/2) {
		prefetchLines((*byte)(data), bytes, cacheLine)
	}
}
