package nn_test

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

func onCPU(fn func(*tenon.Scope) error) {
	dev, err := tenon.Open("cpu")
	if err == nil {
		err = dev.Do(context.Background(), fn)
		_ = dev.Close()
	}
	if err != nil {
		log.Fatal(err)
	}
}

// One replayed step has a group, a schedule, clipping and loss scaling. The first overflows float16, and is skipped.
func ExampleLossScaler() {
	onCPU(func(s *tenon.Scope) error {
		layer := nn.NewLinear(s, rand.New(rand.NewPCG(1, 2)), 2, 1)
		opt := nn.NewAdamW(s, layer, 0.1)
		opt.Group(s, layer.Bias, 0.2, 0)
		opt.SetSchedule(s, nn.Schedule{Warmup: 2, Total: 4})
		opt.ClipNorm(s, 1)
		scaler := opt.ScaleLoss(s)

		x := s.Full(tenon.Float16, 0.5, 1, 2)
		step := s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
			loss := s.Linear(x, s.Cast(layer.Weight, tenon.Float16), s.Cast(layer.Bias, tenon.Float16))
			s.Backward(scaler.Scale(s, loss))
			opt.Step(s)
			return nil
		})
		defer step.Free()
		for range 4 {
			s.Replay(step)
			fmt.Printf("steps %d, norm %.2f, scale %v, next rate %.2f\n",
				opt.Steps(s), s.Item(opt.GradientNorm()), s.Item(scaler.Value()), s.Item(opt.ScheduledRate(s)))
		}
		return nil
	})
	// Output:
	// steps 0, norm +Inf, scale 32768, next rate 0.00
	// steps 1, norm 1.22, scale 32768, next rate 0.05
	// steps 2, norm 1.22, scale 32768, next rate 0.10
	// steps 3, norm 1.22, scale 32768, next rate 0.05
}

// A saved body gets a new head.
func ExampleLoadWith() {
	onCPU(func(s *tenon.Scope) error {
		folder, err := os.MkdirTemp("", "example")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(folder) }()
		path, random := filepath.Join(folder, "model.safetensors"), rand.New(rand.NewPCG(1, 2))

		trained := struct{ Body, Decoder *nn.Linear }{nn.NewLinear(s, random, 4, 8), nn.NewLinear(s, random, 8, 100)}
		if err := nn.SaveWith(s, path, trained, nil, nn.SaveOptions{Metadata: map[string]string{"epoch": "3"}}); err != nil {
			return err
		}
		model := struct{ Body, Head *nn.Linear }{nn.NewLinear(s, random, 4, 8), nn.NewLinear(s, random, 8, 2)}
		report, err := nn.LoadWith(s, path, model, nil, nn.LoadOptions{AllowMissing: true, AllowUnused: true})
		fmt.Println(report.Missing, report.Unused, report.Metadata["epoch"])
		return err
	})
	// Output: [head.bias head.weight] [decoder.bias decoder.weight] 3
}
