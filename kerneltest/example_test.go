package kerneltest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	"github.com/tenon/tenon/kerneltest"
)

// Two forms of SiLU are checked against the plain one. The second overflows.
func Example() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()

	for _, text := range []string{"x / (1 + exp(-x))", "x * exp(x) / (1 + exp(x))"} {
		kernel := fuse.MustParse(text)
		test := kerneltest.Test{
			Kernel:    func(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor { return kernel.Apply(s, x[0]) },
			Reference: func(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor { return s.Mul(x[0], s.Sigmoid(x[0])) },
		}
		fmt.Println(text, "passes:", test.Check(context.Background(), dev) == nil)
	}
	// Output:
	// x / (1 + exp(-x)) passes: true
	// x * exp(x) / (1 + exp(x)) passes: false
}
