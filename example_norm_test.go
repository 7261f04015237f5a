package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_LayerNorm() {
	_ = onCPU(func(s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{1, 3, 50, 10}, 2, 2)
		weight, bias := tenon.FromSlice(s, []float32{1, 2}), tenon.FromSlice(s, []float32{0, 10})
		fmt.Printf("%.2f\n", tenon.ToSlice[float32](s, s.LayerNorm(x, weight, bias, 1e-5)))
	})
	// Output: [-1.00 12.00 1.00 8.00]
}

func ExampleScope_RMSNorm() {
	_ = onCPU(func(s *tenon.Scope) {
		fmt.Printf("%.2f\n", tenon.ToSlice[float32](s, s.RMSNorm(tenon.FromSlice(s, []float32{1, 7}), nil, 1e-6)))
	})
	// Output: [0.20 1.40]
}
