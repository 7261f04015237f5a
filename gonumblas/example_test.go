package gonumblas_test

import (
	"fmt"

	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/mat"

	"github.com/tenon/tenon/gonumblas"
)

func Example() {
	blas64.Use(gonumblas.Implementation{})

	a := mat.NewDense(100, 200, nil)
	a.Apply(func(i, _ int, _ float64) float64 { return float64(i) }, a)
	var gram mat.Dense
	gram.Mul(a, a.T())
	fmt.Println(gram.At(2, 3))
	// Output: 1200
}
