package quant_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/quant"
)

// A layer that adds neighbouring pixels is calibrated, and run on bytes.
func Example() {
	dev, err := tenon.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = dev.Close() }()

	err = dev.Infer(context.Background(), func(s *tenon.Scope) error {
		conv := &nn.Conv2D{Weight: s.Full(tenon.Float32, 1, 1, 1, 1, 2)}
		x := tenon.FromSlice(s, []float32{0.1, 0.2, 0.4, 0.8}, 1, 1, 1, 4)

		var in, out quant.Calibrator
		in.Observe(s, x)
		out.Observe(s, conv.Forward(s, x))
		layer := quant.NewConv2D(s, conv, tenon.CodeInt8, in.MinMax(s, tenon.CodeUint8), out.MinMax(s, tenon.CodeUint8))

		y := layer.Forward(s, s.Quantize(x, layer.Input))
		fmt.Printf("%.1f\n", tenon.ToSlice[float32](s, s.Dequantize(y, tenon.Float32)))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0.3 0.6 1.2]
}
