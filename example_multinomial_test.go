package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

// A class with no probability is never drawn.
func ExampleScope_Multinomial() {
	_ = onCPU(func(s *tenon.Scope) {
		drawn := s.Multinomial(s.RandomState(7), tenon.FromSlice(s, []float32{0.2, 0, 0.5, 0.3}), 3)
		sorted, _ := s.Sort(drawn, 0)
		fmt.Println(tenon.ToSlice[int64](s, sorted))
	})
	// Output: [0 2 3]
}
