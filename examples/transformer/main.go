// Transformer trains a small character-level model on a text file, and writes
// some text in its manner. On a GPU it computes in bfloat16. Under a launcher
// such as mpirun, the ranks share each batch.
package main

import (
	"cmp"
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
	"github.com/tenon/tenon/dist"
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
	flags.IntVar(&o.batch, "batch", 32, "windows of text in a step, on all ranks together")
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

func train(s *tenon.Scope, world *dist.World, m *model, random *rand.Rand, codes []int, o options, out io.Writer) {
	const stepsPerReport = 100
	opt := dist.NewDataParallel(s, world, m, newOptimizer(s, m, o.steps), dist.ParallelOptions{})
	starts := make([]int, o.batch)
	share := world.Deal(starts) // Its indices are this rank's part of the slice.
	step := m.captureStep(s, opt, tenon.FromSlice(s, codes), len(share.Indices), share.Weight)
	defer step.Free()
	for done := 0; done < o.steps; done += stepsPerReport {
		s.Nested(func(s *tenon.Scope) {
			count, start := min(stepsPerReport, o.steps-done), time.Now()
			total := s.Zeros(tenon.Float32)
			for range count {
				for i := range starts {
					starts[i] = random.IntN(len(codes) - o.context)
				}
				total = s.Add(total, s.Replay(step, tenon.FromSlice(s, share.Indices, -1, 1))[0])
			}
			loss := s.Item(world.AllReduce(s, total, dist.Mean)) / float64(count)
			fmt.Fprintf(out, "step %5d  loss %.4f  %.0f characters/s\n", done+count, loss, float64(count*o.batch*o.context)/time.Since(start).Seconds())
		})
	}
}

func run(ctx context.Context, o options, out io.Writer) (err error) {
	alphabet, codes, err := readText(o.path)
	if err != nil {
		return err
	}
	if len(codes) <= o.context {
		return fmt.Errorf("%s has %d characters, but a --context of %d needs more", o.path, len(codes), o.context)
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
	compute := tenon.BFloat16
	if o.vocabulary = len(alphabet); dev.Name() == "cpu" {
		compute = tenon.Float32
	}
	fmt.Fprintf(out, "%d characters of %d kinds, in %v on %s (%s)\n", len(codes), len(alphabet), compute, dev.Name(), dev.Description())
	if world.Size() > 1 {
		fmt.Fprintf(out, "%d ranks, through %s\n", world.Size(), world.Backend())
	}

	return world.Do(ctx, func(s *tenon.Scope) error {
		random := rand.New(rand.NewPCG(o.seed, 0))
		m := newModel(s, random, o.size, compute)
		m.recompute = o.recompute
		if train(s, world, m, random, codes, o, out); world.Rank() > 0 {
			return nil
		}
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
