// Digits trains a small convolutional network to read handwritten digits, and
// then runs its convolutions on 4-bit integers. Under a launcher such as mpirun,
// the ranks share each batch.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/dist"
	"github.com/tenon/tenon/nn"
)

type network struct {
	Conv1, Conv2 *nn.Conv2D
	FC1, FC2     *nn.Linear
}

func newNetwork(s *tenon.Scope, random *rand.Rand, side int) *network {
	return &network{
		Conv1: nn.NewConv2D(s, random, nn.ConvConfig{In: 1, Out: 32, Kernel: 3, Padding: 1}),
		Conv2: nn.NewConv2D(s, random, nn.ConvConfig{In: 32, Out: 64, Kernel: 3, Padding: 1}),
		FC1:   nn.NewLinear(s, random, 64*(side/4)*(side/4), 128),
		FC2:   nn.NewLinear(s, random, 128, 10),
	}
}

func (n *network) forward(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	x = s.MaxPool2D(n.Conv1.Forward(s, x, tenon.ReLU), 2, 2)
	x = s.MaxPool2D(n.Conv2.Forward(s, x, tenon.ReLU), 2, 2)
	return n.classify(s, x)
}

func (n *network) classify(s *tenon.Scope, x *tenon.Tensor) *tenon.Tensor {
	return n.FC2.Forward(s, s.Gate(n.FC1.Forward(s, s.Reshape(x, x.Dim(0), -1))))
}

const batchSize = 64 // of all ranks together

// train continues after so many steps, and returns how many images all ranks saw.
func train(s *tenon.Scope, world *dist.World, net *network, opt nn.Optimizer, steps int, data digits, o options, out io.Writer) (seen int, err error) {
	images, labels := data.images(s), tenon.FromSlice(s, data.labels)
	count := min(batchSize, len(data.labels))
	sampler, err := dist.NewSampler(world, len(data.labels), count, dist.SamplerOptions{Seed: o.seed, DropLast: true})
	if err != nil {
		return 0, err
	}

	// One step is recorded once, and then replayed for this rank's share of each batch.
	example := sampler.Epoch(0)[0]
	step := s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
		loss := s.Scale(s.CrossEntropy(net.forward(s, s.Gather(images, in[0], 0)), s.Gather(labels, in[0], 0)), example.Weight)
		s.Backward(loss)
		opt.Step(s)
		return []*tenon.Tensor{loss}
	}, tenon.FromSlice(s, example.Indices))
	defer step.Free()

	batches := len(data.labels) / count
	for epoch := steps / batches; epoch < o.epochs; epoch++ {
		s.Nested(func(s *tenon.Scope) { // Its tensors are freed when the epoch ends.
			total := s.Zeros(tenon.Float32)
			for _, share := range sampler.Epoch(epoch) {
				total = s.Add(total, s.Replay(step, tenon.FromSlice(s, share.Indices))[0])
			}
			fmt.Fprintf(out, "epoch %2d/%d  loss %.4f\n", epoch+1, o.epochs, s.Item(world.AllReduce(s, total, dist.Mean))/float64(batches))
		})
		seen += batches * count
	}
	return seen, nil
}

type model interface {
	forward(s *tenon.Scope, images *tenon.Tensor) (logits *tenon.Tensor)
}

func predict(s *tenon.Scope, net model, images *tenon.Tensor) (guesses []int) {
	for start := 0; start < images.Dim(0); start += 500 {
		s.Infer(func(s *tenon.Scope) {
			logits := net.forward(s, s.Slice(images, 0, start, min(start+500, images.Dim(0))))
			guesses = append(guesses, tenon.ToSlice[int](s, s.ArgMax(logits, 1))...)
		})
	}
	return guesses
}

func run(ctx context.Context, o options, out io.Writer) (err error) {
	training, heldOut, err := loadDigits(o.mnist)
	if err != nil {
		return err
	}
	world, err := dist.Init(ctx, dist.Options{Device: o.device})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, world.Close()) }()
	if world.Rank() > 0 {
		out = io.Discard
	}
	dev := world.Device()
	fmt.Fprintf(out, "training on %d images, on %s (%s)\n", len(training.labels), dev.Name(), dev.Description())
	if world.Size() > 1 {
		fmt.Fprintf(out, "%d ranks, through %s\n", world.Size(), world.Backend())
	}

	return world.Do(ctx, func(s *tenon.Scope) error {
		net := newNetwork(s, rand.New(rand.NewPCG(o.seed, 0)), training.side)
		adam := nn.NewAdamW(s, net, 1e-3)
		opt := dist.NewDataParallel(s, world, net, adam, dist.ParallelOptions{})
		if o.resume != "" {
			if err := nn.Load(s, o.resume, net, opt); err != nil {
				return err
			}
		}
		start := time.Now()
		seen, err := train(s, world, net, opt, adam.Steps(s), training, o, out)
		if err != nil {
			return err
		}
		seconds := time.Since(start).Seconds()

		guesses := predict(s, net, heldOut.images(s))
		accuracy := heldOut.accuracy(guesses)
		fmt.Fprintf(out, "accuracy %.2f%% on %d held-out images; trained in %.2f s, %.0f images/s\n",
			100*accuracy, len(guesses), seconds, float64(seen)/seconds)
		var saveErr, drawErr error
		if o.checkpoint != "" {
			saveErr = nn.Save(s, o.checkpoint, net, opt)
		}
		if o.png != "" && world.Rank() == 0 {
			drawErr = writePicture(o.png, heldOut, guesses)
		}
		if err := cmp.Or(saveErr, drawErr); err != nil || world.Rank() > 0 {
			return err
		}

		accuracyU4 := compare(s, quantize(s, net, training), heldOut, out)
		if !o.json {
			return nil
		}
		return json.NewEncoder(out).Encode(map[string]any{"accuracy": accuracy, "accuracy_u4": accuracyU4, "seconds": seconds, "device": dev.Name(), "ranks": world.Size()})
	})
}

func main() {
	o, err := parseOptions(flag.CommandLine, os.Args[1:])
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		err = run(ctx, o, os.Stdout)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "digits:", err)
		os.Exit(1)
	}
}
