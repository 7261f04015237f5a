package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/lm"
)

// A modelBenchmark times a language model as llama-bench does.
type modelBenchmark struct {
	flags                                     *pflag.FlagSet
	name                                      string
	model                                     modelFlags
	prompt, generate, depth, streams, repeats int
}

func (b *modelBenchmark) register(parent *pflag.FlagSet) {
	b.flags = pflag.NewFlagSet("model", pflag.ContinueOnError)
	b.flags.StringVar(&b.name, "model", "", "time a language model: a `file`, a folder or a Hugging Face name")
	b.flags.IntVar(&b.prompt, "prompt", 512, "with --model, the `tokens` of the prompt; 0 skips it")
	b.flags.IntVar(&b.generate, "generate", 128, "with --model, the `tokens` to generate; 0 skips them")
	b.flags.IntVar(&b.depth, "depth", 0, "with --model, the `tokens` that fill the cache first, untimed")
	b.flags.IntVar(&b.streams, "streams", 1, "with --model, how many texts run together; the rates are their total")
	b.flags.IntVar(&b.repeats, "repeats", 5, "with --model, how often to time each part")
	b.model.register(b.flags)
	parent.AddFlagSet(b.flags)
}

// givenFlag returns the name of one of this benchmark's flags that was given, if any was.
func (b *modelBenchmark) givenFlag() (name string) {
	b.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			name = flag.Name
		}
	})
	return name
}

func (b *modelBenchmark) check(command *cobra.Command, patterns []string) error {
	const maxTokens, maxStreams = 1 << 24, 4096
	given := command.Flags().Changed
	switch {
	case b.name == "":
		return usagef("--%s needs a language model, given as --model FILE", b.givenFlag())
	case len(patterns) > 0 || given("list") || given("paced") || given("time"):
		return usagef("--model cannot go with workloads, --list, --paced or --time")
	case min(b.prompt, b.generate, b.depth) < 0 || max(b.prompt, b.generate, b.depth) > maxTokens:
		return usagef("--prompt, --generate and --depth must be from 0 to %d", maxTokens)
	case b.prompt == 0 && b.generate == 0:
		return usagef("--prompt and --generate are both 0, so there is nothing to time")
	case b.streams < 1 || b.streams > maxStreams:
		return usagef("--streams must be from 1 to %d, not %d", maxStreams, b.streams)
	case b.repeats < 1:
		return usagef("--repeats must be at least 1, not %d", b.repeats)
	}
	return nil
}

// modelRates is what --json prints. The rate of a part that was skipped is 0.
type modelRates struct {
	Prompt   float64 `json:"prompt_tokens_per_second"`
	Generate float64 `json:"generate_tokens_per_second"`
}

func (b *modelBenchmark) run(command *cobra.Command, device *deviceFlags, asJSON bool) error {
	ctx, out := command.Context(), command.OutOrStdout()
	if needed := b.depth + max(b.prompt, b.generate); b.model.context == 0 {
		b.model.context = needed // Random tokens may go past the length that the model was made for.
	} else if b.model.context < needed {
		return usagef("the benchmark needs a context of %d tokens, but --context is %d", needed, b.model.context)
	}
	return b.model.with(command, device, b.name, func(dev *tenon.Device, model *lm.Model) error {
		if !asJSON {
			fmt.Fprintf(out, "%s: %s\n", dev.Name(), dev.Description())
		}
		streams := randomStreams{model: model, random: rand.New(rand.NewPCG(1, 2)), depth: b.depth}
		for range b.streams {
			sequence := model.NewSequence()
			defer sequence.Close()
			streams.sequences = append(streams.sequences, sequence)
		}
		if b.depth > 0 {
			if err := model.Feed(ctx, streams.sequences, streams.draw(b.depth)); err != nil {
				return err
			}
		}
		var rates modelRates
		for _, part := range []struct {
			name          string
			steps, length int
			mean          *float64
		}{{"prompt", 1, b.prompt, &rates.Prompt}, {"generate", b.generate, 1, &rates.Generate}} {
			if part.steps*part.length == 0 {
				continue
			}
			samples, err := streams.measure(ctx, part.steps, part.length, b.repeats)
			if err != nil {
				return err
			}
			mean, deviation := meanAndDeviation(samples)
			if *part.mean = mean; !asJSON {
				fmt.Fprintf(out, "%-8s %6d tokens %12.2f ± %.2f tokens/s\n", part.name, b.streams*part.steps*part.length, mean, deviation)
			}
		}
		if asJSON {
			return json.NewEncoder(out).Encode(rates)
		}
		return nil
	})
}

// randomStreams feeds random tokens to some sequences. Each step computes the last token's logits, and samples nothing.
type randomStreams struct {
	model     *lm.Model
	sequences []*lm.Sequence
	random    *rand.Rand
	depth     int
}

func (r *randomStreams) draw(length int) [][]int {
	tokens, vocabulary := make([][]int, len(r.sequences)), r.model.Info().Vocabulary
	for i := range tokens {
		tokens[i] = make([]int, length)
		for j := range length {
			tokens[i][j] = r.random.IntN(vocabulary)
		}
	}
	return tokens
}

// measure returns the tokens a second of each repetition, after one that warms up. Each has some steps of one length.
func (r *randomStreams) measure(ctx context.Context, steps, length, repeats int) (rates []float64, err error) {
	for range 1 + repeats {
		for _, sequence := range r.sequences {
			sequence.Truncate(r.depth)
		}
		start := time.Now()
		for range steps {
			if err := r.model.Feed(ctx, r.sequences, r.draw(length)); err != nil {
				return nil, err
			}
		}
		rates = append(rates, float64(len(r.sequences)*steps*length)/max(time.Since(start), 1).Seconds())
	}
	return rates[1:], nil
}

func meanAndDeviation(samples []float64) (mean, deviation float64) {
	for _, x := range samples {
		mean += x / float64(len(samples))
	}
	for _, x := range samples {
		deviation += (x - mean) * (x - mean) / float64(max(len(samples)-1, 1))
	}
	return mean, math.Sqrt(deviation)
}
