package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_Einsum() {
	_ = onCPU(func(s *tenon.Scope) {
		a, v := tenon.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2), tenon.FromSlice(s, []float32{1, 10})
		fmt.Println("trace:", s.Item(s.Einsum("ii", a)))
		fmt.Println("quadratic form:", s.Item(s.Einsum("i,ij,j->", v, a, v)))
	})
	// Output:
	// trace: 5
	// quadratic form: 451
}
