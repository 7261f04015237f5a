package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_Conv2D() {
	_ = onCPU(func(s *tenon.Scope) {
		image := tenon.FromSlice(s, []float32{1, 2, 3, 4, 5, 6, 7, 8, 9}, 1, 1, 3, 3)
		box := s.Full(tenon.Float32, 1, 1, 1, 3, 3)
		y := s.Conv2D(image, box, nil, tenon.Padding(1), tenon.Stride(2))
		fmt.Println(y.Shape(), tenon.ToSlice[float32](s, y))
	})
	// Output: [1 1 2 2] [12 16 24 28]
}

func ExampleScope_ConvTranspose1D() {
	_ = onCPU(func(s *tenon.Scope) {
		x, w := tenon.FromSlice(s, []float32{1, 2}, 1, 1, 2), tenon.FromSlice(s, []float32{1, 10}, 1, 1, 2)
		sum := s.Full(tenon.Float32, 100, 1, 1, 4)
		s.ConvTranspose1D(x, w, nil, tenon.Stride(2), tenon.AddTo(sum))
		fmt.Println(tenon.ToSlice[float32](s, sum))
	})
	// Output: [101 110 102 120]
}
