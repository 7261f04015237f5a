package dist_test

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/dist"
	"github.com/tenon/tenon/nn"
)

// This program fits a line. It prints the same alone and under any launcher.
func Example() {
	ctx := context.Background()
	world, err := dist.Init(ctx, dist.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = world.Close() }()

	err = world.Do(ctx, func(s *tenon.Scope) error {
		x := tenon.FromSlice(s, []float32{-2, -1, 0, 1, 2}, -1, 1)
		y := s.AddScalar(s.Scale(x, 3), 1)
		model := nn.NewLinear(s, rand.New(rand.NewPCG(1, 2)), 1, 1)
		opt := dist.NewDataParallel(s, world, model, nn.NewSGD(s, model, 0.1, 0), dist.ParallelOptions{})
		sampler, err := dist.NewSampler(world, x.Dim(0), 4, dist.SamplerOptions{Seed: 1})
		if err != nil {
			return err
		}
		for epoch := range 50 {
			for _, share := range sampler.Epoch(epoch) {
				s.Nested(func(s *tenon.Scope) {
					rows := tenon.FromSlice(s, share.Indices)
					difference := s.Sub(model.Forward(s, s.Gather(x, rows, 0)), s.Gather(y, rows, 0))
					s.Backward(s.Scale(s.Mean(s.Mul(difference, difference)), share.Weight))
					opt.Step(s)
				})
			}
		}
		if world.Rank() == 0 {
			fmt.Printf("y = %.2f x + %.2f\n", s.Item(model.Weight), s.Item(model.Bias))
		}
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: y = 3.00 x + 1.00
}
