package tenon_test

import (
	"errors"
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_Freeze() {
	_ = onCPU(func(s *tenon.Scope) {
		a, b := s.Parameter(s.Full(tenon.Float32, 2)), s.Parameter(s.Full(tenon.Float32, 3))
		s.Freeze(a)
		s.Backward(s.Mul(a, b))
		fmt.Printf("%+v, %+v\n", s.Grad(a), s.Grad(b))
	})
	// Output: <nil>, float32[] 2
}

func ExampleScope_Recompute() {
	_ = onCPU(func(s *tenon.Scope) {
		weight, calls := s.Parameter(s.Full(tenon.Float32, 3)), 0
		y := s.Recompute(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			calls++
			hidden := s.Mul(in[0], weight) // It is freed, and computed again for the gradient.
			return []*tenon.Tensor{s.Mul(hidden, hidden)}
		}, s.Full(tenon.Float32, 2))[0]
		s.Backward(y)
		fmt.Println(s.Item(y), s.Item(s.Grad(weight)), calls)
	})
	// Output: 36 24 2
}

func ExampleTensor_Format() {
	_ = onCPU(func(s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{1, 2.5, -3, 40}, 2, 2)
		fmt.Printf("%v\n%+v\n%.2f\n", x, x, s.Full(tenon.Float32, 0.5, 1000))
	})
	// Output:
	// float32[2 2]
	// float32[2 2]
	// [[  1 2.5]
	//  [ -3  40]]
	// float32[1000] [0.50 0.50 0.50 ... 0.50 0.50 0.50]
}

func ExamplePolicy_findNaN() {
	err := onCPU(func(s *tenon.Scope) {
		s.SetPolicy(tenon.Policy{FindNaN: true})
		root := s.Sqrt(s.Parameter(s.Zeros(tenon.Float32)))
		s.Backward(s.Mul(root, root))
	})
	if e := new(tenon.Error); errors.As(err, &e) {
		fmt.Printf("%s: %v\n", e.Op, e.Err) // e.File and e.Line name the call of Sqrt.
	}
	// Output: Sqrt gradient: it made a NaN
}
