package lm

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/devicetest"
)

// BenchmarkStep times a step of a tiny model with Llama 3's vocabulary. "feed" is mostly the output
// layer and the engine's own cost, and each other row adds a kind of sampling.
func BenchmarkStep(b *testing.B) {
	g := readGolden(b, "llama3")
	g.Shapes["model.embed_tokens.weight"][0] = 128256
	path := g.toGGUF(b, "llama3", "Q8_0").write(b)
	for _, device := range []string{"cpu", "cuda"} {
		b.Run(device, func(b *testing.B) {
			m := mustLoad(b, devicetest.Open(b, device), path)
			const steps = 100
			run := func(name string, text func(b *testing.B)) {
				b.Run(name, func(b *testing.B) {
					text(b)
					for b.Loop() {
						text(b)
					}
					b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(b.N*steps), "µs/step")
				})
			}
			for _, streams := range []int{1, 32} {
				sequences, tokens := make([]*Sequence, streams), slices.Repeat([][]int{{1}}, streams)
				for i := range sequences {
					sequences[i] = m.NewSequence()
				}
				run(fmt.Sprint("feed-", streams), func(b *testing.B) {
					for range steps {
						must(b, m.Feed(b.Context(), sequences, tokens))
					}
					for _, q := range sequences {
						q.Truncate(0)
					}
				})
			}
			kinds := map[string][]GenerateOption{"greedy": nil, "penalty": {RepetitionPenalty(1.1)}, "top-p-0.9": {Temperature(1), TopP(0.9)}}
			maps.Copy(kinds, samplings)
			for _, name := range []string{"greedy", "temperature", "top-k", "top-p-0.9", "penalty", "all"} {
				run(name, func(b *testing.B) { generateIDs(b, m, []int{1}, steps, kinds[name]...) })
			}
		})
	}
}
