package nn_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

// A line is fitted, saved, and loaded into another layer.
func Example() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(folder) }()

	err = dev.Do(context.Background(), func(s *tenon.Scope) error {
		random := rand.New(rand.NewPCG(1, 2))
		line := nn.NewLinear(s, random, 1, 1)
		opt := nn.NewSGD(s, line, 0.1, 0.5)
		x, y := tenon.FromSlice(s, []float32{-1, 0, 1}, 3, 1), tenon.FromSlice(s, []float32{-1, 1, 3}, 3, 1)
		for range 100 {
			s.Nested(func(s *tenon.Scope) {
				miss := s.Sub(line.Forward(s, x), y)
				s.Backward(s.Mean(s.Mul(miss, miss)))
				opt.Step(s)
			})
		}
		path, other := filepath.Join(folder, "line.safetensors"), nn.NewLinear(s, random, 1, 1)
		if err := nn.Save(s, path, line, opt); err != nil {
			return err
		}
		if err := nn.Load(s, path, other, nil); err != nil {
			return err
		}
		fmt.Printf("y = %.2f x + %.2f\n", s.Item(other.Weight), s.Item(other.Bias))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: y = 2.00 x + 1.00
}

func ExampleTensors() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()

	err = dev.Do(context.Background(), func(s *tenon.Scope) error {
		random := rand.New(rand.NewPCG(1, 2))
		model := struct {
			FinalNorm *nn.RMSNorm
			Heads     []*nn.Linear `nn:"out"`
		}{nn.NewRMSNorm(s, 8), []*nn.Linear{nn.NewLinear(s, random, 8, 2)}}
		tensors := nn.Tensors(model)
		for _, name := range slices.Sorted(maps.Keys(tensors)) {
			fmt.Println(name, tensors[name])
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// final_norm.weight float32[8]
	// out.0.bias float32[2]
	// out.0.weight float32[2 8]
}
