package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

// The first token is not turned, and the second is turned by a quarter.
func ExampleScope_Rotary() {
	_ = onCPU(func(s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{1, 2, 1, 2}, 2, 2) // [Tokens, Width]
		cos, sin := tenon.FromSlice(s, []float32{1, 0}, 2, 1), tenon.FromSlice(s, []float32{0, 1}, 2, 1)
		fmt.Println(tenon.ToSlice[float32](s, s.Rotary(x, cos, sin)))
	})
	// Output: [1 2 -2 1]
}
