package lm

import (
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// A GenerateOption changes how tokens are sampled, or when that ends. The defaults are the model's, from generation_config.json or
// from GGUF's general.sampling keys. Without those, generation takes the likeliest token until a stop token comes.
//
// As in transformers, the repetition penalty comes first, and then the temperature, top-k, top-p and min-p.
type GenerateOption func(*generation)

type generation struct {
	temperature, topP, minP, penalty float64
	topK, maxTokens                  int
	seed                             uint64
	stopTokens                       []int
	stopStrings                      []string
}

// greedy has the settings of a model that gives none.
var greedy = generation{topP: 1, penalty: 1, maxTokens: math.MaxInt}

// MaxTokens ends generation after so many tokens. With 0 there are none.
func MaxTokens(count int) GenerateOption { return func(g *generation) { g.maxTokens = count } }

// Temperature divides the logits. At 0, the likeliest token is always taken.
func Temperature(t float64) GenerateOption { return func(g *generation) { g.temperature = t } }

// TopK allows only the k likeliest tokens. 0 allows all.
func TopK(k int) GenerateOption { return func(g *generation) { g.topK = k } }

// TopP allows only the fewest likeliest tokens whose probabilities add up to at least p. 1 allows all.
func TopP(p float64) GenerateOption { return func(g *generation) { g.topP = p } }

// MinP allows only the tokens that are at least p times as likely as the likeliest. 0 allows all.
func MinP(p float64) GenerateOption { return func(g *generation) { g.minP = p } }

// RepetitionPenalty makes each token of the prompt and of the text so far less likely: it divides a positive logit, and
// multiplies a negative one. 1 changes nothing.
func RepetitionPenalty(penalty float64) GenerateOption {
	return func(g *generation) { g.penalty = penalty }
}

// Seed fixes the random draws, which otherwise differ for each call. The same seed and settings give the same
// text, whatever other requests are running, except where rounding tips a close choice.
func Seed(seed uint64) GenerateOption { return func(g *generation) { g.seed = seed } }

// StopTokens sets the tokens that end generation, in place of [Model.StopTokens]. With no ids, no token ends it.
func StopTokens(ids ...int) GenerateOption {
	ids = slices.Clone(ids)
	return func(g *generation) { g.stopTokens = ids }
}

// StopStrings ends generation as soon as the generated text holds one of the texts, which is left out. One may span
// tokens, or be the text of a special token.
func StopStrings(texts ...string) GenerateOption {
	texts = slices.Clone(texts)
	return func(g *generation) { g.stopStrings = texts }
}

func (g *generation) check() error {
	const largest = 1e6
	for _, setting := range []struct {
		name               string
		value, least, most float64
	}{
		{"the temperature", g.temperature, 0, largest}, {"top-p", g.topP, 0, 1}, {"min-p", g.minP, 0, 1},
		{"the repetition penalty", g.penalty, 1 / largest, largest},
	} {
		if !(setting.value >= setting.least && setting.value <= setting.most) {
			return fmt.Errorf("lm: %s must be from %v to %v, not %v", setting.name, setting.least, setting.most, setting.value)
		}
	}
	if g.topK < 0 {
		return fmt.Errorf("lm: top-k is negative: %d", g.topK)
	} else if g.maxTokens < 0 {
		return fmt.Errorf("lm: the most tokens to generate is negative: %d", g.maxTokens)
	}
	for _, text := range g.stopStrings {
		if text == "" || !utf8.ValidString(text) {
			return fmt.Errorf("lm: a stop string must be UTF-8 and not empty, unlike %q", text)
		}
	}
	return nil
}
