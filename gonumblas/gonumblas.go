// Package gonumblas gives a gonum program tenon's matrix products on the CPU:
//
//	blas64.Use(gonumblas.Implementation{})
//	blas32.Use(gonumblas.Implementation{})
//
// After that, mat.Dense.Mul and the blocked LAPACK routines (LU, QR, Cholesky
// and others) run their products on tenon's kernels.
//
// The products share one set of workers, as many as GOMAXPROCS at the first
// call. TENON_ISA caps the instruction set; a value that is not valid makes
// the products panic.
package gonumblas

import (
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tenon/tenon/internal/op"
)

// Implementation is gonum's own BLAS with faster Sgemm, Dgemm, Sgemv and Dgemv.
// Its zero value is ready, and safe for any number of goroutines.
//
// The four take the same arguments as gonum's, and panic as those do. They
// never read the output when beta is 0, nor the inputs when alpha is 0, and
// touch nothing between the rows of a matrix. Sums are taken in another order,
// so the last bits can differ. Zero times an infinity or a NaN is a NaN, except
// in the tiny products that are left to gonum, which skips some zeros.
type Implementation struct {
	gonum.Implementation
}

var (
	_ blas.Float32 = Implementation{}
	_ blas.Float64 = Implementation{}
)

// Gonum keeps the products of fewer multiplications than these. Gemv needs
// more, as LAPACK seldom repeats one of its shapes and each costs a new plan.
const (
	leastGemm = 1 << 11
	leastGemv = 1 << 15
)

// Sgemm computes C = alpha·op(A)·op(B) + beta·C, where C is m×n and op(A) is m×k.
func (impl Implementation) Sgemm(tA, tB blas.Transpose, m, n, k int, alpha float32, a []float32, lda int, b []float32, ldb int, beta float32, c []float32, ldc int) {
	if m*n*k < leastGemm && alpha != 0 || !multiply(product{op.Float32, tA, tB, m, n, k, lda, ldb, ldc}, alpha, a, b, beta, c) {
		impl.Implementation.Sgemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
	}
}

// Dgemm computes C = alpha·op(A)·op(B) + beta·C, where C is m×n and op(A) is m×k.
func (impl Implementation) Dgemm(tA, tB blas.Transpose, m, n, k int, alpha float64, a []float64, lda int, b []float64, ldb int, beta float64, c []float64, ldc int) {
	if m*n*k < leastGemm && alpha != 0 || !multiply(product{op.Float64, tA, tB, m, n, k, lda, ldb, ldc}, alpha, a, b, beta, c) {
		impl.Implementation.Dgemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
	}
}

// Sgemv computes y = alpha·op(A)·x + beta·y, where A is m×n.
func (impl Implementation) Sgemv(tA blas.Transpose, m, n int, alpha float32, a []float32, lda int, x []float32, incX int, beta float32, y []float32, incY int) {
	if m*n < leastGemv || incY != 1 || !multiply(singleRow(op.Float32, tA, m, n, lda, incX), alpha, x, a, beta, y) {
		impl.Implementation.Sgemv(tA, m, n, alpha, a, lda, x, incX, beta, y, incY)
	}
}

// Dgemv computes y = alpha·op(A)·x + beta·y, where A is m×n.
func (impl Implementation) Dgemv(tA blas.Transpose, m, n int, alpha float64, a []float64, lda int, x []float64, incX int, beta float64, y []float64, incY int) {
	if m*n < leastGemv || incY != 1 || !multiply(singleRow(op.Float64, tA, m, n, lda, incX), alpha, x, a, beta, y) {
		impl.Implementation.Dgemv(tA, m, n, alpha, a, lda, x, incX, beta, y, incY)
	}
}
