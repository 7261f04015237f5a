package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

const cacheLine = 64

// A view is a matrix in memory, with strides in bytes.
type view struct {
	p        unsafe.Pointer
	row, col int
}

func (v view) at(i, j int) unsafe.Pointer { return unsafe.Add(v.p, i*v.row+j*v.col) }
func (v view) from(i, j int) view         { return view{v.at(i, j), v.row, v.col} }
func (v view) transposed() view           { return view{v.p, v.col, v.row} }

// An operand places a batch of matrices in an argument of a call. Its strides
// are in bytes; a mask's column stride is that of eight columns.
type operand struct {
	arg      int
	dtype    op.DType // Invalid if it is absent
	row, col int
	batch    op.Dims
}

func newOperand(arg int, m op.Matrix) operand {
	size := m.Type.Size()
	o := operand{arg, m.Type, m.Row * size, m.Col * size, m.Batch}
	for axis := range o.batch {
		o.batch[axis] *= size
	}
	return o
}

func auxOperand(d *op.MatMul) operand {
	o := operand{arg: op.MatMulAux, dtype: d.AuxType, row: d.AuxStride() * d.AuxType.Size(), col: d.AuxType.Size()}
	if d.AuxType == op.Bit {
		o.row, o.col = d.AuxStride()/8, 1
	}
	for axis, stride := d.BatchRank-1, d.M*o.row; axis >= 0; axis-- {
		o.batch[axis], stride = stride, stride*d.Batch[axis]
	}
	return o
}

// rowsAdjacent reports whether the elements of a row are next to each other.
func (o *operand) rowsAdjacent() bool { return o.col == o.dtype.Size() }

// A product is a descriptor as the algorithms see it. It may be the transpose
// of the one that was asked for.
type product struct {
	m, n, k                      int
	batch                        []int
	a, b, c, bias, residual, aux operand
	op.Epilogue
	sum           op.SumOf
	sumType       op.DType
	sumAccumulate bool
	constB        bool
	flipped       bool

	isa     host.ISA
	kernels *kernelSet
}

func newProduct(isa host.ISA, d *op.MatMul) *product {
	x := &product{
		m: d.M, n: d.N, k: d.K, batch: d.Batch[:d.BatchRank], Epilogue: d.Epilogue,
		a: newOperand(op.MatMulA, d.A), b: newOperand(op.MatMulB, d.B), c: newOperand(op.MatMulC, d.C),
		sum: d.Sum, sumType: d.SumType, sumAccumulate: d.SumAccumulate, constB: d.ConstB,
		isa: isa, kernels: kernelsFor(isa, d.A.Type, d.B.Type),
	}
	if d.HasBias {
		x.bias = newOperand(op.MatMulBias, op.Matrix{Type: d.BiasType, Col: 1})
	}
	if d.HasResidual {
		x.residual = newOperand(op.MatMulResidual, d.Residual)
	}
	if d.Aux != op.AuxNone {
		x.aux = auxOperand(d)
	}
	x.tidy()
	return x
}

// tidy makes an axis of one element look adjacent.
func (x *product) tidy() {
	single := func(o *operand, rows, cols int) {
		if rows == 1 {
			o.row = o.dtype.Size()
		}
		if cols == 1 && o.dtype != op.Bit {
			o.col = o.dtype.Size()
		}
	}
	single(&x.a, x.m, x.k)
	single(&x.b, x.k, x.n)
	for _, o := range []*operand{&x.c, &x.bias, &x.residual, &x.aux} {
		single(o, x.m, x.n)
	}
}

// transposed returns the same problem as Cᵀ = Bᵀ·Aᵀ, or nil if it has a mask,
// whose bits must run along the rows.
func (x *product) transposed() *product {
	if x.aux.dtype == op.Bit {
		return nil
	}
	t := *x
	t.m, t.n, t.a, t.b, t.constB, t.flipped = x.n, x.m, x.b, x.a, false, !x.flipped
	for _, o := range []*operand{&t.a, &t.b, &t.c, &t.bias, &t.residual, &t.aux} {
		o.row, o.col = o.col, o.row
	}
	if x.a.dtype.IsFloat() && x.a.dtype != x.b.dtype {
		t.kernels = kernelsFor(x.isa, t.a.dtype, t.b.dtype)
	}
	t.sum = [...]op.SumOf{op.SumNone, op.SumB, op.SumA}[x.sum]
	return &t
}

// transposedForTiles is transposed, or nil if that would make B unsigned, which no tile kernel reads.
func (x *product) transposedForTiles() *product {
	if x.a.dtype == op.Uint8 {
		return nil
	}
	return x.transposed()
}

func (x *product) matrices() int { return op.Product(x.batch) }

// view finds one matrix of an operand's batch.
func (x *product) view(call *backend.Call, o *operand, index int) view {
	offset := 0
	for axis := len(x.batch) - 1; axis > 0; axis-- {
		offset += index % x.batch[axis] * o.batch[axis]
		index /= x.batch[axis]
	}
	return view{call.Args[o.arg].Add(offset + index*o.batch[0]).Host(), o.row, o.col}
}
