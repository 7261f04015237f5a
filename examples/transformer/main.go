// Transformer trains a small character-level model on a text file, and writes
// some text in its manner. On a GPU it computes in bfloat16.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

type options struct {
	size
	path, device         string
	steps, batch, sample int
	seed                 uint64
	recompute            bool
}

func parseOptions(flags *flag.FlagSet, args []string) (o options, err error) {
	flags.StringVar(&o.device, "device", "auto", "auto, cpu, cuda or cuda:N")
	flags.IntVar(&o.steps, "steps", 1000, "steps of training")
	flags.IntVar(&o.batch, "batch", 32, "windows of text in a step")
	flags.IntVar(&o.context, "context", 64, "characters in a window")
	flags.IntVar(&o.layers, "layers", 3, "blocks of attention and two layers")
	flags.IntVar(&o.width, "width", 128, "features of a character")
	flags.IntVar(&o.heads, "heads", 4, "heads of attention, which share the width")
	flags.IntVar(&o.sample, "sample", 300, "characters to write at the end")
	flags.BoolVar(&o.recompute, "recompute", false, "save memory by computing each block again for its gradient")
	flags.Uint64Var(&o.seed, "seed", 1, "seed for the weights, the batches and the sample")
	for err = flags.Parse(args); err == nil && flags.NArg() > 0 && o.path == ""; err = flags.Parse(flags.Args()[1:]) {
		o.path = flags.Arg(0) // Flags may follow it.
	}
	switch {
	case err != nil:
	case o.path == "" || flags.NArg() > 0:
		err = errors.New("name one text file to learn from; see --help")
	case min(o.batch, o.context, o.layers, o.width, o.heads) < 1 || min(o.steps, o.sample) < 0:
		err = errors.New("sizes must be positive, and --steps and --sample not negative")
	case o.width%o.heads != 0:
		err = fmt.Errorf("--width %d does not divide into --heads %d", o.width, o.heads)
	}
	return o, err
}

// newOptimizer returns AdamW with the usual recipe for a transformer.
func newOptimizer(s *tenon.Scope, m *model, steps int) *nn.AdamW {
	const rate = 2e-3
	opt := nn.NewAdamW(s, m, rate)
	vectors := slices.DeleteFunc(nn.Parameters(m), func(p *tenon.Tensor) bool { return p.Rank() > 1 })
	opt.Group(s, vectors, rate, 0) // Biases and norms do not decay.
	opt.SetSchedule(s, nn.Schedule{Warmup: steps / 20, Total: steps, Floor: 0.1})
	opt.ClipNorm(s, 1)
	return opt
}

func train(s *tenon.Scope, m *model, random *rand.Rand, codes []int, o options, out io.Writer) {
	const stepsPerReport = 100
	step := m.captureStep(s, newOptimizer(s, m, o.steps), tenon.FromSlice(s, codes), o.batch)
	defer step.Free()
	for done := 0; done < o.steps; done += stepsPerReport {
		s.Nested(func(s *tenon.Scope) {
			count, start := min(stepsPerReport, o.steps-done), time.Now()
			starts := make([]int, count*o.batch)
			for i := range starts {
				starts[i] = random.IntN(len(codes) - o.context)
			}
			all, total := tenon.FromSlice(s, starts, -1, 1), s.Zeros(tenon.Float32)
			for i := range count {
				total = s.Add(total, s.Replay(step, s.Slice(all, 0, i*o.batch, (i+1)*o.batch))[0])
			}
			loss := s.Item(total) / float64(count)
			fmt.Fprintf(out, "step %5d  loss %.4f  %.0f characters/s\n", done+count, loss, float64(len(starts)*o.context)/time.Since(start).Seconds())
		})
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	alphabet, codes, err := readText(o.path)
	if err != nil {
		return err
	}
	if len(codes) <= o.context {
		return fmt.Errorf("%s has %d characters, but a --context of %d needs more", o.path, len(codes), o.context)
	}
	dev, err := tenon.Open(o.device)
	if err != nil {
		return err
	}
	defer func() { _ = dev.Close() }()
	compute := tenon.BFloat16
	if o.vocabulary = len(alphabet); dev.Name() == "cpu" {
		compute = tenon.Float32
	}
	fmt.Fprintf(out, "%d characters of %d kinds, in %v on %s (%s)\n", len(codes), len(alphabet), compute, dev.Name(), dev.Description())

	return dev.Do(ctx, func(s *tenon.Scope) error {
		random := rand.New(rand.NewPCG(o.seed, 0))
		m := newModel(s, random, o.size, compute)
		m.recompute = o.recompute
		train(s, m, random, codes, o, out)
		var written []rune
		for _, code := range m.continuation(s, random, codes[:o.context], o.sample) {
			written = append(written, alphabet[code])
		}
		_, err := fmt.Fprintf(out, "\n%s\n", string(written))
		return err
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
		fmt.Fprintln(os.Stderr, "transformer:", err)
		os.Exit(1)
	}
}
