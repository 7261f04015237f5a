package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/quant"
)

// quantizedNetwork runs the convolutions on 4-bit weights and activations.
type quantizedNetwork struct {
	*network
	conv1, conv2 *quant.Conv2D
}

// quantize learns the range of each activation from some training images.
func quantize(s *tenon.Scope, net *network, data digits) *quantizedNetwork {
	var input, hidden, output quant.Calibrator
	s.Infer(func(s *tenon.Scope) {
		x := data.first(256).images(s)
		input.Observe(s, x)
		x = s.MaxPool2D(net.Conv1.Forward(s, x, tenon.ReLU), 2, 2)
		hidden.Observe(s, x)
		output.Observe(s, s.MaxPool2D(net.Conv2.Forward(s, x, tenon.ReLU), 2, 2))
	})
	const u4, percentile = tenon.CodeUint4, 99.9
	between := hidden.Percentile(s, u4, percentile)
	return &quantizedNetwork{
		network: net,
		conv1:   quant.NewConv2D(s, net.Conv1, u4, input.MinMax(s, u4), between),
		conv2:   quant.NewConv2D(s, net.Conv2, u4, between, output.Percentile(s, u4, percentile)),
	}
}

func (n *quantizedNetwork) forward(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	for _, conv := range []*quant.Conv2D{n.conv1, n.conv2} {
		y := conv.Forward(s, s.Quantize(x, conv.Input), tenon.ReLU)
		x = s.MaxPool2D(s.Dequantize(y, tenon.Float32), 2, 2)
	}
	return n.classify(s, x)
}

// compare prints the two forms of the network side by side, and returns the accuracy of the 4-bit one.
func compare(s *tenon.Scope, net *quantizedNetwork, data digits, out io.Writer) float64 {
	images := data.images(s)
	// The first passes also compile kernels and pack weights.
	accuracy, accuracyU4 := data.accuracy(predict(s, net.network, images)), data.accuracy(predict(s, net, images))
	seconds := medianSeconds(s, images, net.network, net)
	row := func(name string, accuracy float64, bytes int, seconds float64) {
		fmt.Fprintf(out, "%-12s %8.2f%% %8.1f kB %10.0f\n", name, 100*accuracy, float64(bytes)/1000, float64(len(data.labels))/seconds)
	}
	fmt.Fprintf(out, "\n%-12s %9s %11s %10s\n", "convolutions", "accuracy", "size", "images/s")
	row("float32", accuracy, floatBytes(net.Conv1)+floatBytes(net.Conv2), seconds[0])
	row("uint4", accuracyU4, quantizedBytes(net.conv1)+quantizedBytes(net.conv2), seconds[1])
	return accuracyU4
}

// medianSeconds times the models in turn, for a tenth of a second. One pass can be too short to time well.
func medianSeconds(s *tenon.Scope, images *tenon.Tensor, models ...model) (medians []float64) {
	times := make([][]float64, len(models))
	for begun := time.Now(); len(times[0]) == 0 || time.Since(begun) < time.Second/10; {
		for i, m := range models {
			start := time.Now()
			predict(s, m, images)
			times[i] = append(times[i], time.Since(start).Seconds())
		}
	}
	for _, all := range times {
		slices.Sort(all)
		medians = append(medians, all[len(all)/2])
	}
	return medians
}

func floatBytes(l *nn.Conv2D) int { return 4 * (l.Weight.Len() + l.Bias.Len()) }

func quantizedBytes(l *quant.Conv2D) int {
	return l.Filter.Data.Len() + len(l.Filter.Zeros) + 4*(len(l.Filter.Scales)+l.Bias.Len())
}
