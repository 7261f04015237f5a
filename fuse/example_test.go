package fuse_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
)

func Example() {
	leaky := fuse.MustParse("where(x < 0, slope * x, x)")

	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()
	err = dev.Do(context.Background(), func(s *tenon.Scope) error {
		x := s.Parameter(tenon.FromSlice(s, []float32{-2, 3}))
		y := leaky.Apply(s, x, 0.25)
		s.Backward(s.Sum(y))
		fmt.Println(tenon.ToSlice[float32](s, y), tenon.ToSlice[float32](s, s.Grad(x)))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [-0.5 3] [0.25 1]
}

func ExampleCompile() {
	x, shift := fuse.Var("x"), fuse.Var("shift")
	gate, err := fuse.Compile([]fuse.Expr{fuse.Call("silu", x).Sub(shift)})
	fmt.Println(gate.Names(), err)
	// Output: [x shift] <nil>
}

func ExampleSyntaxError() {
	_, err := fuse.Parse("silu(x) - * shift")
	fmt.Println(err)
	// Output: fuse: column 11: expected a value, not "*"
}
