package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_MatMul() {
	_ = onCPU(func(s *tenon.Scope) {
		a := tenon.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2)
		bias := tenon.FromSlice(s, []float32{-8, 1})
		fmt.Println(tenon.ToSlice[float32](s, s.MatMul(a, s.Transpose(a, 0, 1), tenon.Bias(bias), tenon.ReLU)))
	})
	// Output: [0 12 3 26]
}

// Weights take half the memory in a half type, and the activations keep their precision.
func ExampleScope_Linear() {
	_ = onCPU(func(s *tenon.Scope) {
		w := s.Cast(tenon.FromSlice(s, []float32{1, 0, 0.5, 2}, 2, 2), tenon.BFloat16)
		y := s.Linear(tenon.FromSlice(s, []float32{1001, 3}), w, nil)
		fmt.Println(y.Type(), tenon.ToSlice[float32](s, y))
	})
	// Output: float32 [1001 506.5]
}

func ExampleScope_MatMulList() {
	_ = onCPU(func(s *tenon.Scope) {
		a := []*tenon.Tensor{tenon.FromSlice(s, []float32{1, 2}, 1, 2), tenon.FromSlice(s, []float32{3}, 1, 1)}
		b := []*tenon.Tensor{tenon.FromSlice(s, []float32{10, 20}, 2, 1), tenon.FromSlice(s, []float32{100}, 1, 1)}
		total := s.Full(tenon.Float32, 1, 1, 1)
		s.MatMulList(a, b, tenon.AddTo(total))
		fmt.Println(s.Item(total))
	})
	// Output: 351
}
