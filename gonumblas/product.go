package gonumblas

import (
	"gonum.org/v1/gonum/blas"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

type float interface{ float32 | float64 }

// A product is the shape of a call of Gemm.
type product struct {
	dtype         op.DType
	tA, tB        blas.Transpose
	m, n, k       int
	lda, ldb, ldc int
}

// singleRow describes a call of Gemv as yᵀ = xᵀ·op(A)ᵀ, where x is a column whose rows are incX apart.
func singleRow(dtype op.DType, tA blas.Transpose, m, n, lda, incX int) product {
	switch tA {
	case blas.NoTrans:
		return product{dtype, blas.Trans, blas.Trans, 1, m, n, incX, lda, m}
	case blas.Trans, blas.ConjTrans:
		return product{dtype, blas.Trans, blas.NoTrans, 1, n, m, incX, lda, n}
	default:
		return product{}
	}
}

// multiply reports false, and does nothing, where a matrix is empty or an
// argument is not valid. Gonum then answers, or panics, in its own way.
func multiply[T float](p product, alpha T, a, b []T, beta T, c []T) bool {
	if !holds(len(a), p.tA, p.m, p.k, p.lda) || !holds(len(b), p.tB, p.k, p.n, p.ldb) || !holds(len(c), blas.NoTrans, p.m, p.n, p.ldc) {
		return false
	}
	// A product overwrites or adds, so any other beta takes a pass of its own.
	if beta != 1 && (beta != 0 || alpha == 0) {
		for i := range p.m {
			scale(c[i*p.ldc:][:p.n], beta)
		}
	}
	if alpha != 0 {
		run(problem{p, alpha != 1, beta != 0}, float64(alpha), backend.HostPtr(a), backend.HostPtr(b), backend.HostPtr(c))
	}
	return true
}

// holds reports whether a slice of that length holds a matrix that is rows×cols
// after t, and is not empty. It divides, as a product could overflow.
func holds(length int, t blas.Transpose, rows, cols, stride int) bool {
	switch t {
	case blas.NoTrans:
	case blas.Trans, blas.ConjTrans:
		rows, cols = cols, rows
	default:
		return false
	}
	return rows > 0 && cols > 0 && cols <= min(stride, length) && rows-1 <= (length-cols)/stride
}

func scale[T float](row []T, factor T) {
	if factor == 0 {
		clear(row)
		return
	}
	for i := range row {
		row[i] *= factor
	}
}

// A problem is all that a plan depends on.
type problem struct {
	product
	scaled, accumulate bool
}

func (p problem) descriptor() op.MatMul {
	matrix := func(t blas.Transpose, stride int) op.Matrix {
		if t == blas.NoTrans {
			return op.RowMajor(p.dtype, stride)
		}
		return op.ColMajor(p.dtype, stride)
	}
	d := op.MatMul{
		M: p.m, N: p.n, K: p.k, A: matrix(p.tA, p.lda), B: matrix(p.tB, p.ldb), C: matrix(blas.NoTrans, p.ldc),
		Epilogue:   op.Epilogue{Scaled: p.scaled, Accumulate: p.accumulate},
		Misaligned: 1<<op.MatMulA | 1<<op.MatMulB | 1<<op.MatMulC,
	}
	d.Normalize()
	return d
}
