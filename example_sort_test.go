package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_TopK() {
	_ = onCPU(func(s *tenon.Scope) {
		values, indices := s.TopK(tenon.FromSlice(s, []float32{0.1, 0.7, 0.05, 0.15}), 2, -1)
		fmt.Println(tenon.ToSlice[float32](s, values), tenon.ToSlice[int64](s, indices))
	})
	// Output: [0.7 0.15] [1 3]
}
