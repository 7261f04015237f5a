package lm

import (
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/ggufbuild"
	"github.com/tenon/tenon/safetensors"
)

//go:embed testdata/families.safetensors
var goldenFile []byte

// A golden is a model of testdata/families.py, with some columns of the logits that transformers gives for its tokens.
type golden struct {
	Configs []map[string]any // as versions 4 and 5 write it
	Shapes  map[string][]int
	Text    string
	Tokens  []int
	logits  []float32
	// values overrules the formula for some tensors.
	values map[string][]float32
}

const goldenColumns = 24

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t testing.TB, folder, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(folder, name)
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func writeJSON(t testing.TB, folder, name string, value any) {
	t.Helper()
	content, err := json.Marshal(value)
	must(t, err)
	writeFile(t, folder, name, content)
}

func readGolden(t testing.TB, name string) *golden {
	t.Helper()
	file, err := safetensors.Open(writeFile(t, t.TempDir(), "goldens", goldenFile))
	must(t, err)
	defer func() { must(t, file.Close()) }()
	g := &golden{values: map[string][]float32{}}
	must(t, json.Unmarshal([]byte(file.Metadata()[name]), g))
	raw, err := file.Raw(name)
	must(t, err)
	g.logits = make([]float32, raw.Size()/4)
	must(t, binary.Read(raw, binary.LittleEndian, g.logits))
	return g
}

// weights is the formula of testdata/families.py.
func (g *golden) weights(name string) []float32 {
	if values := g.values[name]; values != nil {
		return slices.Clone(values)
	}
	count, seed := 1, uint64(crc32.ChecksumIEEE([]byte(name)))
	for _, size := range g.Shapes[name] {
		count *= size
	}
	values := make([]float32, count)
	for i := range values {
		x := (uint64(i) + seed) * 0x9E3779B97F4A7C15
		code := int((x^x>>32)*0xBF58476D1CE4E5B9>>56) - 128
		switch {
		case !strings.HasSuffix(name, "norm.weight"):
			values[i] = float32(code) / 512
		case g.isGemma():
			values[i] = float32(code>>2) / 64
		default:
			values[i] = float32(code>>2)/64 + 1
		}
	}
	return values
}

func (g *golden) isGemma() bool {
	return strings.HasPrefix(fmt.Sprint(g.Configs[0]["model_type"]), "gemma")
}

// encode stores values in a format. In Q8_0, every block has the scale of the formula's codes.
func encode(t testing.TB, values []float32, format string) (data []byte) {
	if format == "Q8_0" {
		for block := range slices.Chunk(values, 32) {
			data = append(data, 0x00, 0x18) // 2⁻⁹ as float16
			for _, v := range block {
				data = append(data, byte(int8(v*512)))
			}
		}
		return data
	}
	f, _ := blockformat.Named(format)
	data = make([]byte, f.RowBytes(len(values)))
	must(t, f.Quantize(data, values))
	return data
}

// writeFolder writes the model with one of its configs.
func (g *golden) writeFolder(t testing.TB, config int, format string, shards int) string {
	t.Helper()
	folder, homes := t.TempDir(), map[string]string{}
	writeJSON(t, folder, "config.json", g.Configs[config])
	names := slices.Sorted(maps.Keys(g.Shapes))
	for shard := range shards {
		home, header, data := "model.safetensors", map[string]any{}, []byte(nil)
		if shards > 1 {
			home = fmt.Sprintf("model-%05d-of-%05d.safetensors", shard+1, shards)
		}
		for i := shard; i < len(names); i += shards {
			name, start := names[i], len(data)
			data, homes[name] = append(data, encode(t, g.weights(name), format)...), home
			header[name] = map[string]any{"dtype": format, "shape": g.Shapes[name], "data_offsets": []int{start, len(data)}}
		}
		text, err := json.Marshal(header)
		must(t, err)
		writeFile(t, folder, home, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data))
	}
	if shards > 1 {
		writeJSON(t, folder, "model.safetensors.index.json", map[string]any{"weight_map": homes})
	}
	return folder
}

// ggufSettings has, for the goldens that GGUF can describe, the architecture and the keys that differ from the usual ones.
var ggufSettings = map[string]map[string]any{
	"llama":        {"": "llama", "attention.head_count_kv": uint32(4)},
	"llama3":       {"": "llama", "rope.freq_base": float32(500), "attention.layer_norm_rms_epsilon": float32(0.01)},
	"llama-biases": {"": "llama", "rope.scaling.type": "linear", "rope.scaling.factor": float32(2)},
	"mistral":      {"": "llama", "attention.key_length": uint32(32), "attention.sliding_window": uint32(12)},
	"qwen2":        {"": "qwen2", "rope.freq_base": float32(1e6)},
	"qwen3":        {"": "qwen3", "attention.key_length": uint32(128), "attention.value_length": uint32(128), "attention.head_count_kv": uint32(1)},
	"gemma3": {
		"": "gemma3", "block_count": uint32(6), "attention.key_length": uint32(32), "attention.sliding_window": uint32(12),
		"rope.freq_base": float32(1e6), "rope.scaling.type": "linear", "rope.scaling.factor": float32(8), "final_logit_softcapping": float32(5),
	},
	"gemma3-vision": {
		"": "gemma3", "attention.key_length": uint32(32), "attention.sliding_window": uint32(12), "attention.scale": float32(1 / math.Sqrt(20)),
		"attention.sliding_window_pattern": []bool{true, false}, "rope.freq_base": float32(5e4), "rope.freq_base_swa": float32(100),
	},
}

// A ggufModel is a GGUF file that a test may still change.
type ggufModel struct {
	metadata map[string]any
	tensors  []ggufbuild.Tensor
}

func (m *ggufModel) write(t testing.TB) string {
	return writeFile(t, t.TempDir(), "model.gguf", ggufbuild.File(m.metadata, m.tensors...))
}

func (m *ggufModel) add(t testing.TB, name, format string, values []float32, shape ...int) {
	tensor := ggufbuild.Tensor{Name: name, Type: map[string]uint32{"F32": 0, "F16": 1, "Q8_0": 8, "BF16": 30}[format], Data: encode(t, values, format)}
	for _, size := range shape {
		tensor.Shape = append(tensor.Shape, uint64(size))
	}
	m.tensors = append(m.tensors, tensor)
}

// toGGUF converts the golden of the given name as llama.cpp's converter does. The matrices get the formats in turn.
func (g *golden) toGGUF(t testing.TB, name string, formats ...string) *ggufModel {
	keys := map[string]any{
		"context_length": uint32(2048), "embedding_length": uint32(64), "feed_forward_length": uint32(96), "block_count": uint32(2),
		"attention.head_count": uint32(4), "attention.head_count_kv": uint32(2), "attention.layer_norm_rms_epsilon": float32(1e-6),
	}
	maps.Copy(keys, ggufSettings[name])
	architecture := keys[""].(string)
	m := &ggufModel{metadata: map[string]any{"general.architecture": architecture}}
	for key, value := range keys {
		if key != "" {
			m.metadata[architecture+"."+key] = value
		}
	}
	afterAttention := map[bool]string{false: "ffn_norm", true: "post_attention_norm"}[g.isGemma()]
	rename := strings.NewReplacer("language_model.", "", "model.embed_tokens", "token_embd", "model.norm", "output_norm", "lm_head", "output",
		"model.layers", "blk", "input_layernorm", "attn_norm", "post_attention_layernorm", afterAttention, "pre_feedforward_layernorm", "ffn_norm",
		"post_feedforward_layernorm", "post_ffw_norm", "self_attn.o_proj", "attn_output", "self_attn.", "attn_", "mlp.", "ffn_", "_proj", "")
	for i, tensor := range slices.Sorted(maps.Keys(g.Shapes)) {
		shape, values, format := g.Shapes[tensor], g.weights(tensor), formats[i%len(formats)]
		switch {
		case strings.Contains(tensor, "vision_tower") || strings.Contains(tensor, "projector"):
			continue
		case g.isGemma() && strings.HasSuffix(tensor, "norm.weight"):
			for j := range values {
				values[j]++
			}
		case architecture == "llama" && strings.Contains(tensor, "q_proj"):
			values = interleaveRows(values, shape[0], 4)
		case architecture == "llama" && strings.Contains(tensor, "k_proj"):
			values = interleaveRows(values, shape[0], int(keys["attention.head_count_kv"].(uint32)))
		}
		if len(shape) == 1 {
			format = "F32"
		}
		m.add(t, rename.Replace(tensor), format, values, shape...)
	}
	if name == "llama3" {
		divisors := make([]float32, 8)
		for i := range divisors {
			kept := min(max((64*math.Pow(500, -float64(i)/8)/(2*math.Pi)-1)/3, 0), 1)
			divisors[i] = float32(1 / ((1-kept)/8 + kept))
		}
		m.add(t, "rope_freqs.weight", "F32", divisors, 8)
	}
	return m
}

// interleaveRows puts the rows of each head's two halves in turn.
func interleaveRows(values []float32, rows, heads int) (mixed []float32) {
	columns, width := len(values)/rows, rows/heads
	for row := range rows {
		from := row/width*width + row%width/2 + row%2*width/2
		mixed = append(mixed, values[from*columns:][:columns]...)
	}
	return mixed
}

// The ids of withByteVocabulary after its 256 bytes.
const startID, endID, turnEndID = 256, 257, 258

// withByteVocabulary adds a vocabulary in which an id below 256 is that byte.
func (m *ggufModel) withByteVocabulary() *ggufModel {
	var tokens []string
	for b, spare := rune(0), rune(256); b < 256; b++ {
		if b <= ' ' || b >= 127 && b <= 160 || b == 173 {
			tokens, spare = append(tokens, string(spare)), spare+1
		} else {
			tokens = append(tokens, string(b))
		}
	}
	maps.Copy(m.metadata, map[string]any{
		"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2", "tokenizer.ggml.merges": []string{"a b"},
		"tokenizer.ggml.tokens":       append(tokens, "<s>", "</s>", "<|im_end|>", "ab"),
		"tokenizer.ggml.token_type":   append(slices.Repeat([]int32{1}, 256), 3, 3, 3, 1),
		"tokenizer.ggml.bos_token_id": uint32(startID), "tokenizer.ggml.eos_token_id": uint32(endID), "tokenizer.ggml.add_bos_token": true,
	})
	return m
}

func mustLoad(t testing.TB, dev *tenon.Device, path string, options ...Option) *Model {
	t.Helper()
	m, err := Load(dev, path, options...)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

// eachDevice runs a test with a golden model in float32, with a byte vocabulary.
func eachDevice(t *testing.T, name string, test func(t *testing.T, m *Model), options ...Option) {
	path := readGolden(t, name).toGGUF(t, name, "F32").withByteVocabulary().write(t)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) { test(t, mustLoad(t, dev, path, options...)) })
}

// collect returns what an iterator yields before its error.
func collect[T any](all iter.Seq2[T, error]) (values []T, err error) {
	for value, err := range all {
		if err != nil {
			return values, err
		}
		values = append(values, value)
	}
	return values, nil
}

func logitsOf(t testing.TB, m *Model, tokens []int) [][]float32 {
	t.Helper()
	rows, err := collect(m.Logits(t.Context(), tokens))
	must(t, err)
	if len(rows) != len(tokens) {
		t.Fatalf("%d tokens gave %d rows of logits", len(tokens), len(rows))
	}
	return rows
}

func idsOf(all iter.Seq2[Token, error]) (ids []int, err error) {
	tokens, err := collect(all)
	for _, token := range tokens {
		ids = append(ids, token.ID)
	}
	return ids, err
}

// exactly makes generation give so many tokens.
func exactly(count int, options ...GenerateOption) []GenerateOption {
	return append([]GenerateOption{MaxTokens(count), StopTokens()}, options...)
}

func generateIDs(t testing.TB, m *Model, prompt []int, count int, options ...GenerateOption) []int {
	t.Helper()
	ids, err := idsOf(m.GenerateTokens(t.Context(), prompt, exactly(count, options...)...))
	if err != nil || len(ids) != count {
		t.Errorf("got %d of %d tokens, and the error %v", len(ids), count, err)
	}
	return ids
}

// someTokens returns ids below 256 that depend on the seed alone.
func someTokens(seed, count int) []int {
	tokens := make([]int, count)
	for i := range tokens {
		tokens[i] = int(scramble(uint64(seed<<20+i)) % 256)
	}
	return tokens
}

// checkGreedy checks that each generated token has the largest logit in one pass over the whole text.
func checkGreedy(t testing.TB, m *Model, prompt, generated []int) {
	t.Helper()
	rows := logitsOf(t, m, slices.Concat(prompt, generated))[len(prompt)-1:]
	for i, id := range generated {
		if best := slices.Max(rows[i]); rows[i][id] < best-1e-4 {
			t.Errorf("token %d after a prompt of %d is %d, with the logit %v, but one pass has %v", i, len(prompt), id, rows[i][id], best)
			return
		}
	}
}
