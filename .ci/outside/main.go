// This program stands for a user's: .ci/outside/check builds it in a module of its own.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
)

func main() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	err = dev.Do(context.Background(), func(s *tenon.Scope) error {
		w := s.Parameter(tenon.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2))
		y := fuse.MustParse("x + 1").Apply(s, s.MatMul(w, w))
		fmt.Print(tenon.ToSlice[float32](s, y))
		s.Backward(s.Sum(y))
		fmt.Println(tenon.ToSlice[float32](s, s.Grad(w)))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
