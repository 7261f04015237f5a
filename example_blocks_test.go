package tenon_test

import (
	"bytes"
	"fmt"

	"github.com/tenon/tenon"
)

// Float weights are rounded to 4 bits as they load. A GGUF file's tensor needs no From.
func ExampleScope_BlockLinear() {
	_ = onCPU(func(s *tenon.Scope) {
		weights := tenon.NewArray([]float32{8, 1.1, -2, 4, -0.4, 1}) // two rows of three
		w := tenon.NewBlockMatrix(s, 3, tenon.BlockRows{Format: "Q4_0", From: "F32", Rows: 2, Data: bytes.NewReader(weights.Data)})
		defer w.Free()
		fmt.Println(tenon.ToSlice[float32](s, s.BlockGather(w, tenon.FromSlice(s, []int32{1}), tenon.Float32)))
		fmt.Println(tenon.ToSlice[float32](s, s.BlockLinear(tenon.FromSlice(s, []float32{1, 2, 3}), w, nil, tenon.Exact())))
	})
	// Output:
	// [4 -0.5 1]
	// [4 6]
}
