package tenon_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"path"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

// A two-layer network learns exclusive or.
func Example() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()

	err = dev.Do(context.Background(), func(s *tenon.Scope) error {
		random := rand.New(rand.NewPCG(1, 2))
		layers := []*nn.Linear{nn.NewLinear(s, random, 2, 16), nn.NewLinear(s, random, 16, 2)}
		opt := nn.NewAdamW(s, layers, 0.05)
		x := tenon.FromSlice(s, []float32{0, 0, 0, 1, 1, 0, 1, 1}, 4, 2)
		labels := tenon.FromSlice(s, []int{0, 1, 1, 0})
		forward := func(s *tenon.Scope) *tenon.Tensor {
			return layers[1].Forward(s, layers[0].Forward(s, x, tenon.GELU))
		}
		for range 100 {
			s.Nested(func(s *tenon.Scope) {
				s.Backward(s.CrossEntropy(forward(s), labels))
				opt.Step(s)
			})
		}
		fmt.Println(tenon.ToSlice[int](s, s.ArgMax(forward(s), 1)))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0 1 1 0]
}

// onCPU keeps the other examples short.
func onCPU(fn func(s *tenon.Scope)) error {
	dev, err := tenon.Open("cpu")
	if err != nil {
		return err
	}
	defer func() { _ = dev.Close() }()
	return dev.Do(context.Background(), func(s *tenon.Scope) error {
		fn(s)
		return nil
	})
}

func ExampleScope_Capture() {
	_ = onCPU(func(s *tenon.Scope) {
		sumOfSquares := s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			return []*tenon.Tensor{s.Sum(s.Mul(in[0], in[0]))}
		}, s.Zeros(tenon.Float32, 2))
		defer sumOfSquares.Free()
		for _, values := range [][]float32{{3, 4}, {5, 12}} {
			fmt.Println(s.Item(s.Replay(sumOfSquares, tenon.FromSlice(s, values))[0]))
		}
	})
	// Output:
	// 25
	// 169
}

func ExampleError() {
	err := onCPU(func(s *tenon.Scope) { s.MatMul(s.Zeros(tenon.Float32, 2, 3), s.Zeros(tenon.Float32, 4, 5)) })
	fmt.Println(errors.Is(err, tenon.ErrShape))
	if e := new(tenon.Error); errors.As(err, &e) {
		fmt.Println(e.Op, e.Operands, path.Base(e.File))
		fmt.Println(e.Err)
	}
	// Output:
	// true
	// MatMul [float32[2 3] float32[4 5]] example_test.go
	// the inner sizes K must agree, but are 3 and 4
}
