package main

import (
	"fmt"
	"io"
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
	row := func(name string, m model, bytes int) float64 {
		images := data.images(s)
		accuracy := data.accuracy(predict(s, m, images)) // This also compiles kernels and packs weights.
		start := time.Now()
		predict(s, m, images)
		fmt.Fprintf(out, "%-12s %8.2f%% %8.1f kB %10.0f\n", name, 100*accuracy, float64(bytes)/1000, float64(len(data.labels))/time.Since(start).Seconds())
		return accuracy
	}
	fmt.Fprintf(out, "\n%-12s %9s %11s %10s\n", "convolutions", "accuracy", "size", "images/s")
	row("float32", net.network, floatBytes(net.Conv1)+floatBytes(net.Conv2))
	return row("uint4", net, quantizedBytes(net.conv1)+quantizedBytes(net.conv2))
}

func floatBytes(l *nn.Conv2D) int { return 4 * (l.Weight.Len() + l.Bias.Len()) }

func quantizedBytes(l *quant.Conv2D) int {
	return l.Filter.Data.Len() + len(l.Filter.Zeros) + 4*(len(l.Filter.Scales)+l.Bias.Len())
}
