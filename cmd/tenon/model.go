package main

import (
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/hub"
	"github.com/tenon/tenon/lm"
)

const modelHelp = `MODEL is a GGUF file, a Hugging Face folder, or a name such as OWNER/REPOSITORY,
which is fetched into Hugging Face's cache. Add @REVISION for a branch or a commit,
and :Q8_0 or :FILE.gguf to pick one of a repository's GGUF files.`

// modelFlags says how to load a language model.
type modelFlags struct {
	quantize string
	float32  bool
	context  int
}

func (f *modelFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.quantize, "quantize", "", "convert float weights as they load, to a `format` such as Q8_0 or Q4_0")
	flags.BoolVar(&f.float32, "float32", false, "keep activations and the cache in float32, and take exact products")
	flags.IntVar(&f.context, "context", 0, "the most `tokens` that a text may have (default: the model's)")
}

// with loads a model for the length of fn.
func (f *modelFlags) with(command *cobra.Command, device *deviceFlags, name string, fn func(*tenon.Device, *lm.Model) error) error {
	var options []lm.Option
	if f.quantize != "" {
		options = append(options, lm.Quantize(tenon.BlockFormat(strings.ToUpper(f.quantize))))
	}
	if f.float32 {
		options = append(options, lm.FullPrecision())
	}
	if f.context < 0 {
		return usagef("--context must not be negative, but is %d", f.context)
	} else if f.context > 0 {
		options = append(options, lm.MaxContext(f.context))
	}
	return device.with(func(dev *tenon.Device) error {
		path, err := hub.LanguageModel(command.Context(), name, command.ErrOrStderr())
		if err != nil {
			return err
		}
		model, err := lm.Load(dev, path, options...)
		if err != nil {
			return err
		}
		defer func() { _ = model.Close() }()
		return fn(dev, model)
	})
}

// samplingFlags says how tokens are drawn, and when to stop. What is not given is left to the model.
type samplingFlags struct {
	set                              *pflag.FlagSet
	maxTokens, topK                  int
	temperature, topP, minP, penalty float64
	seed                             uint64
	stops                            []string
}

func (f *samplingFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	flags.IntVar(&f.maxTokens, "max-tokens", 0, "the most tokens to generate (default: until the model stops, or the context is full)")
	flags.Float64Var(&f.temperature, "temperature", 0, "the temperature; 0 takes the likeliest token (default: the model's, or 0)")
	flags.IntVar(&f.topK, "top-k", 0, "draw from this many tokens; 0 means all (default: the model's)")
	flags.Float64Var(&f.topP, "top-p", 0, "draw from the likeliest tokens that have this probability in all (default: the model's)")
	flags.Float64Var(&f.minP, "min-p", 0, "drop the tokens under this share of the best one's probability (default: the model's)")
	flags.Float64Var(&f.penalty, "repeat-penalty", 0, "penalise the tokens that the text already has; 1 is no penalty (default: the model's)")
	flags.Uint64Var(&f.seed, "seed", 0, "the seed of the draws (default: random)")
	flags.StringArrayVar(&f.stops, "stop", nil, "stop before this `text`; may be repeated")
}

// options checks the flags that were given, so that a mistake is found before a model loads.
func (f *samplingFlags) options() (options []lm.GenerateOption, err error) {
	const unlimited = math.MaxFloat64
	for _, flag := range []struct {
		name, rule string
		valid      bool
		option     lm.GenerateOption
	}{
		{"max-tokens", "at least 0", f.maxTokens >= 0, lm.MaxTokens(f.maxTokens)},
		{"temperature", "at least 0", f.temperature >= 0 && f.temperature <= unlimited, lm.Temperature(f.temperature)},
		{"top-k", "at least 0", f.topK >= 0, lm.TopK(f.topK)},
		{"top-p", "above 0 and at most 1", f.topP > 0 && f.topP <= 1, lm.TopP(f.topP)},
		{"min-p", "from 0 to 1", f.minP >= 0 && f.minP <= 1, lm.MinP(f.minP)},
		{"repeat-penalty", "above 0", f.penalty > 0 && f.penalty <= unlimited, lm.RepetitionPenalty(f.penalty)},
		{"seed", "", true, lm.Seed(f.seed)},
		{"stop", "some text", !slices.Contains(f.stops, ""), lm.StopStrings(f.stops...)},
	} {
		if !f.set.Changed(flag.name) {
			continue
		} else if !flag.valid {
			return nil, usagef("--%s must be %s, not %s", flag.name, flag.rule, f.set.Lookup(flag.name).Value)
		}
		options = append(options, flag.option)
	}
	return options, nil
}
