package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

// A prompt of two tokens fills the cache, and then one more token is decoded. All the
// keys are 0 here, so each result is the mean of the values so far.
func ExampleScope_CachedAttention() {
	_ = onCPU(func(s *tenon.Scope) {
		cache := tenon.KeyValueCache{
			Keys:   s.Zeros(tenon.Float16, 4, 1, 2, 1), // [Pages, KeyHeads, PageLength, Width]
			Values: s.Zeros(tenon.Float16, 4, 1, 2, 1),
			Table:  tenon.FromSlice(s, []int32{3, 1}, 1, 2), // The one sequence has the pages 3 and 1.
		}
		length := 0
		for _, values := range [][]float32{{2, 4}, {9}} {
			v := tenon.FromSlice(s, values, 1, len(values), 1, 1) // [Sequences, Tokens, KeyHeads, Width]
			zeros := s.Zeros(tenon.Float32, v.Shape()...)
			cache.Lengths = tenon.FromSlice(s, []int32{int32(length)})
			fmt.Println(tenon.ToSlice[float32](s, s.CachedAttention(zeros, zeros, v, cache)))
			length += len(values)
		}
		fmt.Println(tenon.ToSlice[float32](s, s.Cast(cache.Values, tenon.Float32)))
	})
	// Output:
	// [2 3]
	// [5]
	// [0 0 9 0 0 0 2 4]
}
