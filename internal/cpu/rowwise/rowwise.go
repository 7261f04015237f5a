// Package rowwise spells elementwise kernels briefly, for algorithms that chain
// several of them over rows that stay in the cache.
package rowwise

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A Builder collects the operands of a kernel: first its inputs, then its outputs.
type Builder struct {
	isa     host.ISA
	spec    elementwise.Spec
	inputs  int
	outputs []*expr.Expr
}

// New starts a kernel that computes in the wide type of t.
func New(isa host.ISA, t op.DType) *Builder {
	return &Builder{isa: isa, spec: elementwise.Spec{Compute: t.Wide()}}
}

// Strided adds an input whose columns are so many elements apart.
func (b *Builder) Strided(t op.DType, stride int) *expr.Expr {
	b.spec.Types[b.inputs], b.spec.Cols[b.inputs] = t, stride
	b.inputs++
	return expr.Input(b.inputs - 1)
}

// Dense adds an input with adjacent columns.
func (b *Builder) Dense(t op.DType) *expr.Expr { return b.Strided(t, 1) }

// Wide adds a dense input of the compute type.
func (b *Builder) Wide() *expr.Expr { return b.Dense(b.spec.Compute) }

// PerRow adds an input with one value of the compute type for each row.
func (b *Builder) PerRow() *expr.Expr { return b.Strided(b.spec.Compute, 0) }

// Prefetch adds a dense input that is only drawn into the cache.
func (b *Builder) Prefetch(t op.DType) {
	b.spec.Prefetch |= 1 << b.inputs
	b.Dense(t)
}

// Store adds a dense output.
func (b *Builder) Store(t op.DType, value *expr.Expr) *Builder {
	at := b.inputs + len(b.outputs)
	b.spec.Types[at], b.spec.Cols[at], b.outputs = t, 1, append(b.outputs, value)
	return b
}

// Keep adds dense outputs of the compute type.
func (b *Builder) Keep(values ...*expr.Expr) *Builder {
	for _, value := range values {
		b.Store(b.spec.Compute, value)
	}
	return b
}

// Sum adds outputs that are each the sum of a row, in the compute type.
func (b *Builder) Sum(values ...*expr.Expr) *Builder {
	for _, value := range values {
		b.spec.Folds[b.inputs+len(b.outputs)] = elementwise.FoldSum
		b.Keep(value)
	}
	return b
}

// Compile returns the kernel.
func (b *Builder) Compile() Kernel {
	b.spec.Program = expr.Compile(b.inputs, b.outputs...)
	return Kernel{elementwise.Compile(b.isa, b.spec)}
}

// Copy returns a kernel that converts rows whose columns are so many elements apart to dense ones.
func Copy(isa host.ISA, from op.DType, stride int, to op.DType) Kernel {
	b := New(isa, to)
	return b.Store(to, b.Strided(from, stride)).Compile()
}

// Rows places an operand. With a Step of 0 all rows are the same memory, so an
// output that is also an input gathers a value from each row.
type Rows struct {
	First unsafe.Pointer
	Step  int // in bytes
}

// Of returns the rows of a slice that are so many elements apart.
func Of[T any](s []T, step int) Rows {
	return Rows{unsafe.Pointer(&s[0]), step * int(unsafe.Sizeof(s[0]))}
}

// A Kernel is compiled when planning, and shared by any number of goroutines.
type Kernel struct{ compiled *elementwise.Kernel }

// Run computes a rectangle, with the operands in the order in which they were added.
func (k Kernel) Run(rows, cols int, operands ...Rows) { k.RunWith(0, rows, cols, operands...) }

// RunWith is Run for a kernel that reads expr.Scalar(0).
func (k Kernel) RunWith(scalar float64, rows, cols int, operands ...Rows) {
	b := elementwise.Block{Rows: rows, Cols: cols, Scalars: []float64{scalar}}
	for i, o := range operands {
		b.Ptr[i], b.RowBytes[i] = o.First, o.Step
	}
	k.compiled.Run(&b)
}
