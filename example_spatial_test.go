package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

func ExampleScope_Split() {
	_ = onCPU(func(s *tenon.Scope) {
		halves := s.Split(tenon.FromSlice(s, []float32{1, 2, 3, 4}), 0, 2)
		pairs := s.Stack(halves, 1)
		fmt.Println(pairs.Shape(), tenon.ToSlice[float32](s, pairs))
	})
	// Output: [2 2] [1 3 2 4]
}

func ExampleScope_Pad() {
	_ = onCPU(func(s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{1, 2, 3})
		fmt.Println(tenon.ToSlice[float32](s, s.Pad(x, []int{2, -1}, tenon.PadValue(9))))
		fmt.Println(tenon.ToSlice[float32](s, s.Pad(x, []int{2, 1}, tenon.PadReflect)))
	})
	// Output:
	// [9 9 1 2]
	// [3 2 1 2 3 2]
}

func ExampleScope_Resize() {
	_ = onCPU(func(s *tenon.Scope) {
		row := tenon.FromSlice(s, []float32{0, 4}, 1, 1, 1, 2)
		fmt.Println(tenon.ToSlice[float32](s, s.Resize(row, []int{1, 4})))
		fmt.Println(tenon.ToSlice[float32](s, s.Resize(row, []int{1, 4}, tenon.Bilinear)))
	})
	// Output:
	// [0 0 4 4]
	// [0 1 3 4]
}

func ExampleScope_GridSample() {
	_ = onCPU(func(s *tenon.Scope) {
		image := tenon.FromSlice(s, []float32{1, 2, 3, 4}, 1, 1, 2, 2)
		// The points are the top right corner, the centre, and one far outside.
		grid := tenon.FromSlice(s, []float32{1, -1, 0, 0, 5, 5}, 1, 1, 3, 2)
		fmt.Println(tenon.ToSlice[float32](s, s.GridSample(image, grid, tenon.AlignCorners())))
	})
	// Output: [2 2.5 0]
}

func ExampleScope_Scatter() {
	_ = onCPU(func(s *tenon.Scope) {
		scores, groups := tenon.FromSlice(s, []float32{5, 7, 6, 1}), tenon.FromSlice(s, []int{0, 2, 0, 2})
		best := s.Scatter(s.Zeros(tenon.Float32, 3), groups, scores, 0, tenon.CombineMax)
		fmt.Println("of each group:", tenon.ToSlice[float32](s, best))
		fmt.Println("for each score:", tenon.ToSlice[float32](s, s.GatherElements(best, groups, 0)))
	})
	// Output:
	// of each group: [6 0 7]
	// for each score: [6 7 6 7]
}

func ExampleScope_Conv3D() {
	_ = onCPU(func(s *tenon.Scope) {
		video, filter := s.Full(tenon.Float32, 1, 1, 3, 8, 16, 16), s.Full(tenon.Float32, 1, 4, 3, 3, 3, 3)
		y := s.Conv3D(video, filter, nil, tenon.Stride(1, 2, 2), tenon.Padding(1))
		fmt.Println(y.Shape(), s.Item(s.Max(y)))
	})
	// Output: [1 4 8 8 8] 81
}

func ExampleScope_GroupNorm() {
	_ = onCPU(func(s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{1, 3, 50, 10}, 1, 4)
		fmt.Printf("%.2f\n", tenon.ToSlice[float32](s, s.GroupNorm(x, 2, nil, nil, 1e-5)))
	})
	// Output: [-1.00 1.00 1.00 -1.00]
}
