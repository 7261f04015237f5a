package gonumblas

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/blas/gonum"
	"gonum.org/v1/gonum/blas/testblas"
	"gonum.org/v1/gonum/mat"

	"github.com/tenon/tenon/internal/op"
)

// eager leaves no product to gonum for being tiny, as most of gonum's cases are.
type eager struct{ Implementation }

func (e eager) Dgemm(tA, tB blas.Transpose, m, n, k int, alpha float64, a []float64, lda int, b []float64, ldb int, beta float64, c []float64, ldc int) {
	if !multiply(product{op.Float64, tA, tB, m, n, k, lda, ldb, ldc}, alpha, a, b, beta, c) {
		e.Implementation.Dgemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
	}
}

func (e eager) Dgemv(tA blas.Transpose, m, n int, alpha float64, a []float64, lda int, x []float64, incX int, beta float64, y []float64, incY int) {
	if incY != 1 || !multiply(singleRow(op.Float64, tA, m, n, lda, incX), alpha, x, a, beta, y) {
		e.Implementation.Dgemv(tA, m, n, alpha, a, lda, x, incX, beta, y, incY)
	}
}

func TestGonumsOwnCases(t *testing.T) {
	for _, impl := range []blas.Float64{Implementation{}, eager{}} {
		testblas.TestDgemm(t, impl)
		testblas.DgemvTest(t, impl)
	}
}

type (
	gemm[T float] func(tA, tB blas.Transpose, m, n, k int, alpha T, a []T, lda int, b []T, ldb int, beta T, c []T, ldc int)
	gemv[T float] func(tA blas.Transpose, m, n int, alpha T, a []T, lda int, x []T, incX int, beta T, y []T, incY int)
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

var transposes = []blas.Transpose{blas.NoTrans, blas.NoTrans, blas.Trans, blas.ConjTrans}

// matrix returns small whole numbers, whose sums are exact in any order, with NaN between the rows.
func matrix[T float](random *rand.Rand, t blas.Transpose, rows, cols int) (data []T, stride int) {
	if t != blas.NoTrans {
		rows, cols = cols, rows
	}
	stride = max(cols, 1) + pick(random, 0, 1, 37)
	data = make([]T, max((rows-1)*stride+cols, 0))
	for i := range data {
		if data[i] = T(random.IntN(9) - 4); i%stride >= cols {
			data[i] = T(math.NaN())
		}
	}
	return data, stride
}

// unread returns NaN in place of an operand whose factor is 0.
func unread[T float](data []T, factor T) []T {
	if factor == 0 {
		return slices.Repeat([]T{T(math.NaN())}, len(data))
	}
	return slices.Clone(data)
}

func same[T float](got, want []T) bool {
	return slices.EqualFunc(got, want, func(x, y T) bool { return x == y || math.IsNaN(float64(x)) && math.IsNaN(float64(y)) })
}

func checkGemm[T float](t *testing.T, ours, theirs gemm[T]) {
	random := rand.New(rand.NewPCG(1, 2))
	size := func() int { return random.IntN(pick(random, 4, 20, 20, 100, 300)) }
	for range 2 * mostPlans {
		m, n, k, tA, tB := size(), size(), size(), pick(random, transposes...), pick(random, transposes...)
		alpha, beta := pick[T](random, 0, 1, 1, -1, 0.5), pick[T](random, 0, 1, -2)
		a, lda := matrix[T](random, tA, m, k)
		b, ldb := matrix[T](random, tB, k, n)
		want, ldc := matrix[T](random, blas.NoTrans, m, n)
		got := unread(want, beta)
		theirs(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, want, ldc)
		ours(tA, tB, m, n, k, alpha, unread(a, alpha), lda, unread(b, alpha), ldb, beta, got, ldc)
		if !same(got, want) {
			t.Fatalf("%d×%d×%d %c%c, alpha %v, beta %v, strides %d, %d, %d: C differs from gonum's", m, n, k, tA, tB, alpha, beta, lda, ldb, ldc)
		}
	}
}

func checkGemv[T float](t *testing.T, ours, theirs gemv[T]) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 60 {
		m, tA := 1+random.IntN(pick(random, 3, 30, 300, 9000)), pick(random, transposes...)
		n := leastGemv/m + random.IntN(20)
		alpha, beta := pick[T](random, 0, 1, 1, -0.5), pick[T](random, 0, 1, -2)
		a, lda := matrix[T](random, blas.NoTrans, m, n)
		lenX, lenY := n, m
		if tA != blas.NoTrans {
			lenX, lenY = m, n
		}
		x, incX := matrix[T](random, blas.NoTrans, lenX, 1)
		incX *= pick(random, 1, 1, 1, -1)
		want, _ := matrix[T](random, blas.NoTrans, 1, lenY)
		got := unread(want, beta)
		theirs(tA, m, n, alpha, a, lda, x, incX, beta, want, 1)
		ours(tA, m, n, alpha, unread(a, alpha), lda, unread(x, alpha), incX, beta, got, 1)
		if !same(got, want) {
			t.Fatalf("%d×%d %c, alpha %v, beta %v, stride %d, incX %d: y differs from gonum's", m, n, tA, alpha, beta, lda, incX)
		}
	}
}

func TestAgreesWithGonum(t *testing.T) {
	ours, theirs := Implementation{}, gonum.Implementation{}
	t.Run("Sgemm", func(t *testing.T) { checkGemm(t, ours.Sgemm, theirs.Sgemm) })
	t.Run("Dgemm", func(t *testing.T) { checkGemm(t, ours.Dgemm, theirs.Dgemm) })
	t.Run("Sgemv", func(t *testing.T) { checkGemv(t, ours.Sgemv, theirs.Sgemv) })
	t.Run("Dgemv", func(t *testing.T) { checkGemv(t, ours.Dgemv, theirs.Dgemv) })
}

func panicOf(call func()) (value any) {
	defer func() { value = recover() }()
	call()
	return nil
}

func TestPanicsAsGonumDoes(t *testing.T) {
	const size, no = 200, blas.NoTrans
	full := slices.Repeat([]float64{1}, size*size)
	short, c := full[1:], slices.Clone(full)
	for name, call := range map[string]func(blas.Float64){
		"tA":       func(i blas.Float64) { i.Dgemm('x', no, size, size, size, 1, full, size, full, size, 2, c, size) },
		"tB":       func(i blas.Float64) { i.Dgemm(no, 'x', size, size, size, 1, full, size, full, size, 2, c, size) },
		"m and n":  func(i blas.Float64) { i.Dgemm(no, no, -size, -size, size, 1, full, size, full, size, 2, c, size) },
		"k":        func(i blas.Float64) { i.Dgemm(no, no, size, size, -1, 0, full, size, full, size, 2, c, size) },
		"lda":      func(i blas.Float64) { i.Dgemm(blas.Trans, no, size, size, 9, 1, full, 9, full, size, 2, c, size) },
		"ldb":      func(i blas.Float64) { i.Dgemm(no, no, size, size, size, 1, full, size, full, 0, 2, c, size) },
		"ldc":      func(i blas.Float64) { i.Dgemm(no, no, size, size, size, 1, full, size, full, size, 2, c, size-1) },
		"short a":  func(i blas.Float64) { i.Dgemm(no, no, size, size, size, 1, short, size, full, size, 2, c, size) },
		"short b":  func(i blas.Float64) { i.Dgemm(no, no, size, size, size, 0, full, size, short, size, 2, c, size) },
		"short c":  func(i blas.Float64) { i.Dgemm(no, no, size, size, size, 1, full, size, full, size, 2, c[1:], size) },
		"gemv tA":  func(i blas.Float64) { i.Dgemv('x', size, size, 1, full, size, full, 1, 2, c, 1) },
		"gemv lda": func(i blas.Float64) { i.Dgemv(no, size, size, 1, full, size-1, full, 1, 2, c, 1) },
		"incX":     func(i blas.Float64) { i.Dgemv(no, size, size, 1, full, size, full, 0, 2, c, 1) },
		"short x":  func(i blas.Float64) { i.Dgemv(no, size, size, 1, full, size, full[:2*size-2], 2, 2, c, 1) },
		"short y":  func(i blas.Float64) { i.Dgemv(no, size, size, 1, full, size, full, 1, 2, c[:size-1], 1) },
	} {
		got, want := panicOf(func() { call(Implementation{}) }), panicOf(func() { call(gonum.Implementation{}) })
		if got != want || want == nil || !slices.Equal(c, full) {
			t.Errorf("bad %s: the panic is %v, want %v with the output untouched", name, got, want)
		}
	}
	if holds(size, no, 5, 1, math.MaxInt/2+1) {
		t.Error("a stride whose multiple overflows passes for valid")
	}
}

// Each goroutine owns a few columns of one array, so the rows of all interleave.
func TestConcurrentSubmatrices(t *testing.T) {
	const goroutines, rows, cols, depth, rounds = 8, 150, 21, 90, 20
	random := rand.New(rand.NewPCG(5, 6))
	a, lda := matrix[float64](random, blas.NoTrans, rows, depth)
	b, ldb := matrix[float64](random, blas.NoTrans, depth, goroutines*cols)
	want, ldc := matrix[float64](random, blas.NoTrans, rows, goroutines*cols)
	got := slices.Clone(want)
	gonum.Implementation{}.Dgemm(blas.NoTrans, blas.NoTrans, rows, goroutines*cols, depth, rounds, a, lda, b, ldb, 1, want, ldc)
	var running sync.WaitGroup
	for g := range goroutines {
		running.Go(func() {
			for range rounds {
				Implementation{}.Dgemm(blas.NoTrans, blas.NoTrans, rows, cols, depth, 1, a, lda, b[g*cols:], ldb, 1, got[g*cols:], ldc)
			}
		})
	}
	running.Wait()
	if !same(got, want) {
		t.Error("C differs from gonum's")
	}
}

func use(t testing.TB, impl blas.Float64) {
	before := blas64.Implementation()
	t.Cleanup(func() { blas64.Use(before) })
	blas64.Use(impl)
}

func randomDense(rows, cols int) *mat.Dense {
	m, random := mat.NewDense(rows, cols, nil), rand.New(rand.NewPCG(uint64(rows), uint64(cols)))
	m.Apply(func(int, int, float64) float64 { return random.NormFloat64() }, m)
	return m
}

// A square system goes through LU, and a tall one through QR.
func TestSolve(t *testing.T) {
	use(t, Implementation{})
	const unknowns = 300
	for _, equations := range []int{unknowns, 450} {
		a, want := randomDense(equations, unknowns), randomDense(unknowns, 7)
		var b, got mat.Dense
		b.Mul(a, want)
		if err := got.Solve(a, &b); err != nil || !mat.EqualApprox(&got, want, 1e-9) {
			t.Errorf("%d equations: the solution is wrong (error %v)", equations, err)
		}
	}
}

func BenchmarkAgainstGonum(b *testing.B) {
	compare := func(name string, work func()) {
		for i, impl := range []blas.Float64{gonum.Implementation{}, Implementation{}} {
			b.Run(name+[]string{"/gonum", "/tenon"}[i], func(b *testing.B) {
				use(b, impl)
				for b.Loop() {
					work()
				}
			})
		}
	}
	for _, s := range [][3]int{{2, 2, 2}, {4, 4, 4}, {8, 8, 8}, {1, 1, 2048}, {2, 2, 512}, {16, 16, 16}, {64, 64, 64}, {512, 512, 512}} {
		x, y, z := randomDense(s[0], s[2]).RawMatrix(), randomDense(s[1], s[2]).RawMatrix(), randomDense(s[0], s[1]).RawMatrix()
		compare(fmt.Sprint("gemm", s), func() { blas64.Gemm(blas.NoTrans, blas.Trans, 1, x, y, 0, z) })
	}
	for _, n := range []int{200, 2000} {
		a, x, y := randomDense(n, n), mat.NewVecDense(n, randomDense(1, n).RawRowView(0)), mat.NewVecDense(n, nil)
		compare(fmt.Sprint("gemv", n), func() { y.MulVec(a, x) })
	}
	a := randomDense(500, 500)
	compare("LU", func() { new(mat.LU).Factorize(a) })
	compare("QR", func() { new(mat.QR).Factorize(a) })
	compare("singular values", func() { new(mat.SVD).Factorize(a, mat.SVDNone) })
}
