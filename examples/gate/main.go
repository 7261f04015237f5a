// Gate writes the range-shift gate, x·sigmoid(x) − shift, in three ways, checks
// each with its gradient, and compares their speed.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/cuda"
	"github.com/tenon/tenon/fuse"
	"github.com/tenon/tenon/kerneltest"
)

const shift = 0.5

// Below lowest, the sigmoid is 0. Holding x there makes the gate −shift at −Inf, where x·sigmoid(x) is NaN.
const lowest = -1e4

// Separate operators make four passes over memory.
func separate(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor {
	held := s.Maximum(x[0], s.Full(x[0].Type(), lowest))
	return s.AddScalar(s.Mul(held, s.Sigmoid(held)), -shift)
}

// An expression makes one, on any device, and brings its own gradient.
var expression = fuse.MustParse("silu(x) - shift")

func fused(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor { return expression.Apply(s, x[0], shift) }

// In CUDA C, the gradient is a second kernel.
const source = `
__global__ void forward(const float* x, float* y, long n, float shift) {
    for (long i = blockIdx.x * 1024L + threadIdx.x, k = 0; k < 4 && i < n; k++, i += 256) {
        y[i] = fmaxf(x[i], -1e4f) / (1 + expf(-x[i])) - shift;
    }
}

__global__ void backward(const float* x, const float* dy, float* dx, long n) {
    long i = blockIdx.x * 256L + threadIdx.x;
    if (i >= n) return;
    float sigmoid = 1 / (1 + expf(-x[i]));
    dx[i] = dy[i] * sigmoid * (1 + fminf(fmaxf(x[i], -1e4f), 1e4f) * (1 - sigmoid));
}`

func inCUDA(dev *tenon.Device) (kerneltest.Func, error) {
	forward, err := cuda.Compile(dev, source, "forward")
	if err != nil {
		return nil, err
	}
	backward, err := cuda.Compile(dev, source, "backward")
	gate := tenon.Operator{
		Name: "gate",
		Forward: func(s *tenon.Scope, in []*tenon.Tensor) []*tenon.Tensor {
			y := s.Empty(tenon.Float32, in[0].Shape()...)
			forward.Launch(s, cuda.Config{Grid: [3]int{(y.Len() + 1023) / 1024}, Block: [3]int{256}}, s.Contiguous(in[0]), y, y.Len(), shift)
			return []*tenon.Tensor{y}
		},
		Backward: func(s *tenon.Scope, in, _, dy []*tenon.Tensor) []*tenon.Tensor {
			dx := s.Empty(tenon.Float32, in[0].Shape()...)
			backward.Launch(s, cuda.Cover(dx.Len()), s.Contiguous(in[0]), dy[0], dx, dx.Len())
			return []*tenon.Tensor{dx}
		},
	}
	return func(s *tenon.Scope, x ...*tenon.Tensor) *tenon.Tensor { return s.Apply(gate, x...)[0] }, err
}

func run(ctx context.Context, device string, elements int, out io.Writer) error {
	dev, err := tenon.Open(device)
	if err != nil {
		return err
	}
	defer func() { _ = dev.Close() }()
	fmt.Fprintf(out, "%d elements on %s (%s)\n", elements, dev.Name(), dev.Description())

	ways := []kerneltest.Func{separate, fused}
	if dev.Name() != "cpu" {
		own, err := inCUDA(dev)
		if err != nil {
			return err
		}
		ways = append(ways, own)
	}
	for i, way := range ways {
		test := kerneltest.Test{Kernel: way, Reference: separate, Gradients: true}
		if err := test.Check(ctx, dev); err != nil {
			return err
		}
		report, err := test.Measure(ctx, dev, elements)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%-19s %v\n", []string{"separate operators", "fuse", "CUDA C"}[i], report)
	}
	if dev.Name() == "cpu" {
		fmt.Fprintf(out, "%-19s needs a GPU\n", "CUDA C")
	}
	return nil
}

func main() {
	device := flag.String("device", "auto", "auto, cpu, cuda or cuda:N")
	elements := flag.Int("elements", 1<<25, "the size of the timed input")
	flag.Parse()
	if err := run(context.Background(), *device, *elements, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "gate:", err)
		os.Exit(1)
	}
}
