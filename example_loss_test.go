package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_Softmax() {
	_ = onCPU(func(s *tenon.Scope) {
		logits := tenon.FromSlice(s, []float32{1, 2, 3, 1000, 1000, 0}, 2, 3)
		fmt.Printf("%.3f\n", tenon.ToSlice[float32](s, s.Softmax(logits, -1)))
	})
	// Output: [0.090 0.245 0.665 0.500 0.500 0.000]
}

func ExampleScope_CrossEntropy() {
	_ = onCPU(func(s *tenon.Scope) {
		logits := tenon.FromSlice(s, []float32{2, 0, 0, 0, 5, 1}, 3, 2)
		labels := tenon.FromSlice(s, []int{0, 1, tenon.IgnoredLabel})
		fmt.Printf("%.3f\n", s.Item(s.CrossEntropy(logits, labels)))
		each := s.CrossEntropy(logits, labels, tenon.LabelSmoothing(0.1), tenon.NoReduction)
		fmt.Printf("%.3f\n", tenon.ToSlice[float32](s, each))
	})
	// Output:
	// 0.410
	// [0.227 0.693 0.000]
}

func ExampleScope_MSE() {
	_ = onCPU(func(s *tenon.Scope) {
		guess := s.Parameter(tenon.FromSlice(s, []float32{1, 5}))
		loss := s.MSE(guess, tenon.FromSlice(s, []float32{2, 2}))
		s.Backward(loss)
		fmt.Println(s.Item(loss), tenon.ToSlice[float32](s, s.Grad(guess)))
	})
	// Output: 5 [-1 3]
}

func ExampleScope_BinaryCrossEntropyWithLogits() {
	_ = onCPU(func(s *tenon.Scope) {
		logits, targets := tenon.FromSlice(s, []float32{0, 0, -500}), tenon.FromSlice(s, []float32{0, 1, 1})
		each := s.BinaryCrossEntropyWithLogits(logits, targets, tenon.PositiveWeight(s.Full(tenon.Float32, 2)), tenon.NoReduction)
		fmt.Printf("%.3f\n", tenon.ToSlice[float32](s, each))
	})
	// Output: [0.693 1.386 1000.000]
}
