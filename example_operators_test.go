package tenon_test

import (
	"fmt"

	"github.com/tenon/tenon"
)

// Elementwise operators broadcast their operands, here a row against a column.
func ExampleScope_Add() {
	_ = onCPU(func(s *tenon.Scope) {
		row, column := tenon.FromSlice(s, []float32{1, 2, 3}), tenon.FromSlice(s, []float32{10, 20}, 2, 1)
		sum := s.Add(row, column)
		fmt.Println(sum.Shape(), tenon.ToSlice[float32](s, sum))
	})
	// Output: [2 3] [11 12 13 21 22 23]
}

// A view shares its memory with the tensor that it came from.
func ExampleScope_Slice() {
	_ = onCPU(func(s *tenon.Scope) {
		x := s.Zeros(tenon.Int32, 2, 3)
		s.Copy(s.Slice(x, 1, 1, 2), s.Full(tenon.Int32, 7))
		fmt.Println(tenon.ToSlice[int32](s, x))
	})
	// Output: [0 7 0 0 7 0]
}

func ExampleScope_Concat() {
	_ = onCPU(func(s *tenon.Scope) {
		left, right := tenon.FromSlice(s, []int{1, 2}, 2, 1), tenon.FromSlice(s, []int{3, 4, 5, 6}, 2, 2)
		fmt.Println(tenon.ToSlice[int](s, s.Concat([]*tenon.Tensor{left, right}, 1)))
	})
	// Output: [1 3 4 2 5 6]
}

func ExampleScope_Sum() {
	_ = onCPU(func(s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{1, 2, 3, 4, 5, 6}, 2, 3)
		fmt.Println(tenon.ToSlice[float32](s, s.Sum(x, 1)), s.Item(s.Sum(x)))
	})
	// Output: [6 15] 21
}

// An embedding is a gather of rows. The gradient of a row that is picked twice is summed.
func ExampleScope_Gather() {
	_ = onCPU(func(s *tenon.Scope) {
		table := s.Parameter(tenon.FromSlice(s, []float32{0, 1, 10, 11, 20, 21}, 3, 2))
		rows := s.Gather(table, tenon.FromSlice(s, []int{2, 0, 2}), 0)
		s.Backward(s.Sum(rows))
		fmt.Println(tenon.ToSlice[float32](s, rows))
		fmt.Println(tenon.ToSlice[float32](s, s.Grad(table)))
	})
	// Output:
	// [20 21 0 1 20 21]
	// [1 1 0 0 2 2]
}

func ExampleScope_MaxPool2D() {
	_ = onCPU(func(s *tenon.Scope) {
		image := tenon.FromSlice(s, []float32{1, 2, 8, 3, 4, 0, 5, 6}, 1, 1, 2, 4)
		fmt.Println(tenon.ToSlice[float32](s, s.MaxPool2D(image, 2, 2)))
	})
	// Output: [4 8]
}

func ExampleScope_BatchNorm() {
	_ = onCPU(func(s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{1, 10, 3, 30}, 2, 2)
		mean, variance := tenon.FromSlice(s, []float32{2, 20}), tenon.FromSlice(s, []float32{1, 16})
		fmt.Println(tenon.ToSlice[float32](s, s.BatchNorm(x, nil, nil, mean, variance, 0)))
	})
	// Output: [-1 -2.5 1 2.5]
}

// Four bits with a scale of 0.5 and a zero point of 8 hold the halves from −4 to 3.5.
func ExampleScope_Quantize() {
	_ = onCPU(func(s *tenon.Scope) {
		x := tenon.FromSlice(s, []float32{-9, -1.3, 0.2, 9}, 1, 1, 1, 4)
		q := s.Quantize(x, tenon.Quantization{Code: tenon.CodeUint4, Scales: []float32{0.5}, Zeros: []int{8}})
		fmt.Println(tenon.ToSlice[float32](s, s.Dequantize(q, tenon.Float32)))
	})
	// Output: [-4 -1.5 0 3.5]
}
