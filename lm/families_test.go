package lm

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/hub"
	"github.com/tenon/tenon/internal/need"
)

var goldenNames = []string{"llama", "llama3", "llama-biases", "mistral", "qwen2", "qwen2-window", "qwen3", "gemma3", "gemma3-vision"}

// errors returns the largest difference from the golden logits, and the relative L2 error.
func (g *golden) errors(t *testing.T, m *Model) (largest, relative float64) {
	var squares, whole float64
	for i, row := range logitsOf(t, m, g.Tokens) {
		for j, want := range g.logits[i*goldenColumns:][:goldenColumns] {
			difference := math.Abs(float64(row[j*len(row)/goldenColumns] - want))
			largest, squares, whole = max(largest, difference), squares+difference*difference, whole+float64(want*want)
		}
	}
	return largest, math.Sqrt(squares / whole)
}

func (g *golden) check(t *testing.T, m *Model, what string) {
	t.Helper()
	if largest, _ := g.errors(t, m); !(largest <= 1e-4) {
		t.Errorf("%s: a logit is off by %g", what, largest)
	}
}

func TestFamiliesMatchTransformers(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var floats []Option // The CPU is exact for half weights by default.
		if dev.Name() != "cpu" {
			floats = append(floats, FullPrecision())
		}
		for _, name := range goldenNames {
			t.Run(name, func(t *testing.T) {
				g := readGolden(t, name)
				m := mustLoad(t, dev, g.writeFolder(t, 0, "F32", 1))
				g.check(t, m, "version 4's config, in F32")
				for _, length := range []int{1, 5, 60} {
					checkGreedy(t, m, g.Tokens[:length], generateIDs(t, m, g.Tokens[:length], 20))
				}
				g.check(t, mustLoad(t, dev, g.writeFolder(t, 1, "BF16", 3), floats...), "version 5's config, in shards of BF16")
				if ggufSettings[name] != nil {
					g.check(t, mustLoad(t, dev, g.toGGUF(t, name, "Q8_0", "F16", "Q8_0", "BF16", "F32").write(t), FullPrecision()), "GGUF of mixed types")
				}
			})
		}
	})
}

// Rounded activations, and weights that are quantised at load, stay close to the float model.
func TestReducedPrecision(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, name := range []string{"llama-biases", "gemma3-vision"} {
			g := readGolden(t, name)
			folder := g.writeFolder(t, 0, "BF16", 1)
			previousBytes := int64(math.MaxInt64)
			for _, c := range []struct {
				format tenon.BlockFormat
				limit  float64
			}{{"", 0.03}, {"Q8_0", 0.05}, {"Q4_0", 0.4}} {
				m := mustLoad(t, dev, folder, Quantize(c.format))
				// A GPU pads these short rows to whole tiles, which hides what is saved.
				saves := m.Info().WeightBytes < previousBytes || dev.Name() != "cpu"
				if _, relative := g.errors(t, m); !(relative < c.limit) || !saves {
					t.Errorf("%s as %q: the relative error is %.3f, with %d bytes of weights", name, c.format, relative, m.Info().WeightBytes)
				}
				previousBytes = m.Info().WeightBytes
			}
		}
	})
}

func TestTiedEmbeddingsAreHeldOnce(t *testing.T) {
	const embedding, output = "model.embed_tokens.weight", "lm_head.weight"
	dev, g := devicetest.Open(t, "cpu"), readGolden(t, "llama3")
	once := mustLoad(t, dev, g.writeFolder(t, 0, "F32", 1)).Info().WeightBytes

	g.Shapes[output] = g.Shapes[embedding]
	if bytes := mustLoad(t, dev, g.writeFolder(t, 0, "F32", 1)).Info().WeightBytes; bytes < once+264*64*4 {
		t.Errorf("with another output layer the weights take %d bytes, and %d without", bytes, once)
	}
	g.values[output] = g.weights(embedding)
	for _, what := range []string{"under both names", "under the output's name"} {
		m := mustLoad(t, dev, g.writeFolder(t, 0, "F32", 1))
		if g.check(t, m, what); m.Info().WeightBytes != once {
			t.Errorf("%s, the weights take %d bytes and not %d", what, m.Info().WeightBytes, once)
		}
		delete(g.Shapes, embedding)
	}
}

func TestOtherNamesOfTensors(t *testing.T) {
	for name, rename := range map[string]*strings.Replacer{
		"gemma3-vision": strings.NewReplacer("language_model.model.", "model.language_model.", "vision_tower", "model.vision_tower"),
		"llama3":        strings.NewReplacer("model.", ""),
	} {
		g, renamed := readGolden(t, name), map[string][]int{"layers.0.self_attn.rotary_emb.inv_freq": {8}}
		for tensor, shape := range g.Shapes {
			renamed[rename.Replace(tensor)], g.values[rename.Replace(tensor)] = shape, g.weights(tensor)
		}
		g.Shapes = renamed
		g.check(t, mustLoad(t, devicetest.Open(t, "cpu"), g.writeFolder(t, 1, "F16", 1)), name)
	}
}

// Far positions show any error in the sines, which the goldens are too short for.
func TestAnglesAtFarPositions(t *testing.T) {
	devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		positions, frequencies := []int32{0, 1, 8191, 131071, 1<<20 + 3, maxContext - 1}, plainRotary(5e5, 64)
		var cos, sin []float64
		for _, position := range positions {
			for _, f := range frequencies {
				y, x := math.Sincos(float64(float32(float32(position) * f)))
				cos, sin = append(cos, x), append(sin, y)
			}
		}
		angles := anglesKernel.ApplyAll(s, tenon.FromSlice(s, positions, -1, 1), tenon.FromSlice(s, []float32(frequencies)))
		devicetest.Near(t, s, "cos", angles[0], cos, 1e-6)
		devicetest.Near(t, s, "sin", angles[1], sin, 1e-6)
	})
}

func TestSmolLM2MatchesTransformers(t *testing.T) {
	folder := need.Download(t, func() (string, error) {
		return hub.LanguageModel(t.Context(), "HuggingFaceTB/SmolLM2-135M-Instruct", io.Discard)
	})
	g := readGolden(t, "smol")
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		m := mustLoad(t, dev, folder, FullPrecision())
		g.check(t, m, "SmolLM2")
		words, err := m.Tokenizer()
		must(t, err)
		if ids := words.Encode(g.Text); !slices.Equal(ids, g.Tokens) {
			t.Errorf("the text has the ids %v, not %v", ids, g.Tokens)
		}
		tokens, err := collect(m.Generate(t.Context(), "The capital of France is", StopStrings(".")))
		if got := fmt.Sprint(textOf(tokens), err); got != " Paris<nil>" {
			t.Errorf("got %q", got)
		}
	})
}
