package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_CumSum() {
	_ = onCPU(func(s *tenon.Scope) {
		lengths := tenon.FromSlice(s, []int32{3, 1, 4})
		fmt.Println("ends:", tenon.ToSlice[int64](s, s.CumSum(lengths, 0)))
		fmt.Println("starts:", tenon.ToSlice[int64](s, s.CumSum(lengths, 0, tenon.Exclusive())))
	})
	// Output:
	// ends: [3 4 8]
	// starts: [0 3 4]
}
