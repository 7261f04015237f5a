package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

// With equal scores, causal attention gives each token the mean of the values so far.
func ExampleScope_Attention() {
	_ = onCPU(func(s *tenon.Scope) {
		q, k := s.Zeros(tenon.Float32, 1, 1, 3, 4), s.Zeros(tenon.Float32, 1, 1, 3, 4)
		v := tenon.FromSlice(s, []float32{1, 2, 9}, 1, 1, 3, 1)
		fmt.Printf("%.1f\n", tenon.ToSlice[float32](s, s.Attention(q, k, v, tenon.Causal(0))))
	})
	// Output: [1.0 1.5 4.0]
}

// A table holds a learned bias for each distance from a query back to a key, and gets its gradient.
func ExampleScope_SelfAttention() {
	_ = onCPU(func(s *tenon.Scope) {
		qkv := tenon.FromSlice(s, []float32{0, 0, 1, 0, 0, 5}, 1, 2, 3) // two tokens, and one head of size 1
		table := s.Parameter(s.Zeros(tenon.Float32, 2))
		bias := s.Gather(table, tenon.FromSlice(s, []int{0, 0, 1, 0}, 2, 2), 0)
		y := s.SelfAttention(qkv, 1, tenon.Bias(bias), tenon.Causal(0))
		s.Backward(s.Sum(y))
		fmt.Printf("%.1f %.1f\n", tenon.ToSlice[float32](s, y), tenon.ToSlice[float32](s, s.Grad(table)))
	})
	// Output: [1.0 3.0] [1.0 -1.0]
}
