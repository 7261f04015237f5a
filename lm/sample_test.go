package lm

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/devicetest"
)

// probabilities applies the settings in the plainest way, with a full sort.
func probabilities(logits []float32, text []int, g generation) []float64 {
	p, order := make([]float64, len(logits)), make([]int, len(logits))
	for id, logit := range logits {
		x := float64(logit)
		if slices.Contains(text, id) {
			x = min(x*g.penalty, x/g.penalty)
		}
		p[id], order[id] = math.Exp(x/g.temperature), id
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(p[b], p[a]) })
	keep := func(allowed func(rank int, before, probability float64) bool) {
		total, before, kept := 0.0, 0.0, 0.0
		for _, x := range p {
			total += x
		}
		for rank, id := range order {
			if p[id] /= total; !allowed(rank, before, p[id]) {
				p[id] = 0
			}
			before, kept = before+p[id], kept+p[id]
		}
		for id := range p {
			p[id] /= kept
		}
	}
	keep(func(rank int, _, _ float64) bool { return g.topK == 0 || rank < g.topK })
	keep(func(_ int, before, _ float64) bool { return g.topP == 1 || before < g.topP })
	keep(func(_ int, _, probability float64) bool { return probability >= g.minP*p[order[0]] })
	return p
}

func square(x float64) float64 { return x * x }

var samplings = map[string][]GenerateOption{
	"temperature": {Temperature(0.6)},
	"top-k":       {Temperature(2), TopK(5)},
	"top-p":       {Temperature(0.7), TopP(0.3)},
	"min-p":       {Temperature(1), MinP(0.3)},
	"both":        {Temperature(0.5), TopP(0.8), MinP(0.05), RepetitionPenalty(1.2)},
	"all":         {Temperature(0.8), TopK(70), TopP(0.6), MinP(0.1), RepetitionPenalty(2)},
}

func TestSamplingDistributions(t *testing.T) {
	const draws = 1500
	eachDevice(t, "llama3", func(t *testing.T, m *Model) {
		prompt, q := someTokens(1, 60), m.NewSequence()
		logits := logitsOf(t, m, prompt)[len(prompt)-1]
		for name, options := range samplings {
			counts := make([]float64, len(logits))
			for seed := range uint64(draws) {
				ids, err := idsOf(q.Generate(t.Context(), prompt, append(exactly(1, options...), Seed(seed))...))
				must(t, err)
				counts[ids[0]]++
			}
			g, err := m.readOptions(options)
			must(t, err)
			// Pearson's test, with the unlikely tokens joined into one class.
			var statistic, classes, rareCount, rareExpected float64
			for id, p := range probabilities(logits, prompt, g) {
				if expected := p * draws; p == 0 && counts[id] > 0 {
					t.Errorf("%s: the excluded token %d was drawn", name, id)
				} else if expected < 5 {
					rareCount, rareExpected = rareCount+counts[id], rareExpected+expected
				} else {
					statistic, classes = statistic+square(counts[id]-expected)/expected, classes+1
				}
			}
			statistic += square(rareCount-rareExpected) / max(rareExpected, 1)
			if classes < 3 || statistic > classes+4*math.Sqrt(2*classes) {
				t.Errorf("%s: chi-squared is %.1f for %v classes", name, statistic, classes)
			}
		}
	})
}

// At a huge temperature every token is equally likely, so the draws of one text must not repeat each other.
func TestDrawsAreIndependent(t *testing.T) {
	eachDevice(t, "llama3", func(t *testing.T, m *Model) {
		for _, k := range []int{0, 263} {
			ids := generateIDs(t, m, []int{1}, 264, Temperature(1e4), TopK(k), Seed(5))
			if distinct := len(slices.Compact(slices.Sorted(slices.Values(ids)))); distinct < 147 || distinct > 187 { // 167 are expected.
				t.Errorf("with top-k %d, %d of 264 draws are distinct", k, distinct)
			}
		}
		if slices.Equal(generateIDs(t, m, []int{1}, 20, Temperature(5)), generateIDs(t, m, []int{1}, 20, Temperature(5))) {
			t.Error("two calls without a seed gave the same text")
		}
	})
}

func TestPenaltyCoversGeneratedTokens(t *testing.T) {
	eachDevice(t, "llama3", func(t *testing.T, m *Model) {
		text := slices.Concat([]int{3}, generateIDs(t, m, []int{3}, 40, RepetitionPenalty(3)))
		for i, logits := range logitsOf(t, m, text[:40]) {
			p := probabilities(logits, text[:i+1], generation{temperature: 1, topP: 1, penalty: 3})
			if p[text[i+1]] < slices.Max(p)*0.999 {
				t.Fatalf("token %d is not the likeliest", i)
			}
		}
	})
}

func TestExtremeSettings(t *testing.T) {
	eachDevice(t, "llama3", func(t *testing.T, m *Model) {
		want := generateIDs(t, m, []int{1, 2}, 8)
		for i, option := range []GenerateOption{Temperature(1e-300), Temperature(1e-15), TopK(1), TopP(0), TopP(1e-30), MinP(1), MinP(0.999999)} {
			for _, other := range []GenerateOption{TopK(9), TopK(1 << 40), MinP(1e-300), TopP(0.99)} {
				if got := generateIDs(t, m, []int{1, 2}, 8, Temperature(1), other, option); !slices.Equal(got, want) {
					t.Errorf("setting %d gave %v, not the greedy %v", i, got, want)
				}
			}
		}
		for phrase, option := range map[string]GenerateOption{
			"temperature": Temperature(math.NaN()), "top-p": TopP(1.5), "min-p": MinP(-1), "top-k": TopK(-1), "penalty": RepetitionPenalty(0),
			"most tokens": MaxTokens(-1), "stop string": StopStrings(""),
		} {
			_, err := collect(m.GenerateTokens(t.Context(), []int{1}, option))
			devicetest.Mentions(t, err, phrase)
		}
		generateIDs(t, m, []int{1}, 0)
	})
}
