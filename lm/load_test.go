package lm

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

// checkRefused checks that a model fails to load with the phrases in its error, and before it takes any memory.
func checkRefused(t *testing.T, path string, unsupported bool, phrases ...string) {
	t.Helper()
	dev := devicetest.Open(t, "cpu")
	_, err := Load(dev, path)
	devicetest.Mentions(t, err, phrases...)
	if errors.Is(err, ErrUnsupported) != unsupported || dev.Memory().Peak > 0 {
		t.Errorf("the error is %v, after %d bytes were taken", err, dev.Memory().Peak)
	}
}

type object = map[string]any

func TestRefusedConfigs(t *testing.T) {
	for _, c := range []struct {
		golden      string
		change      object
		unsupported bool
		phrase      string
	}{
		{"llama", object{"model_type": "mamba"}, true, `"mamba"`},
		{"llama", object{"model_type": nil}, false, "model_type is missing"},
		{"llama", object{"hidden_act": "gelu"}, true, `hidden_act = "gelu"`},
		{"llama", object{"num_local_experts": 8}, true, "num_local_experts = 8"},
		{"llama", object{"quantization_config": object{"quant_method": "gptq"}}, true, "quantization_config"},
		{"llama", object{"rope_scaling": object{"type": "dynamic", "factor": 2}}, true, `rope_scaling.type = "dynamic"`},
		{"qwen3", object{"rope_parameters": object{"rope_type": "yarn"}}, true, `rope_parameters.rope_type = "yarn"`},
		{"llama", object{"rope_scaling": object{"rope_type": "llama3"}}, false, "rope_scaling.factor is missing"},
		{"llama", object{"partial_rotary_factor": 0.5}, true, "partial_rotary_factor"},
		{"llama", object{"rope_theta": 0}, false, "rope_theta = 0"},
		{"llama", object{"num_hidden_layers": 1e12}, false, "limit of 1024"},
		{"llama", object{"num_hidden_layers": 3}, false, `"model.layers.2.input_layernorm.weight" is missing`},
		{"llama", object{"num_hidden_layers": 1}, true, "model.layers.1."},
		{"llama", object{"hidden_size": "64"}, false, `hidden_size = "64"`},
		{"llama", object{"vocab_size": 1 << 22}, false, "[264 64], but the model's settings call for [4194304 64]"},
		{"llama", object{"num_attention_heads": 0}, false, "num_attention_heads = 0"},
		{"llama", object{"num_attention_heads": 128}, false, "a head has 0 features"},
		{"llama", object{"num_key_value_heads": 3}, false, "cannot share 3"},
		{"llama", object{"head_dim": 512}, false, "limit of 256"},
		{"llama", object{"eos_token_id": "x"}, false, "eos_token_id"},
		{"llama3", object{"tie_word_embeddings": false}, false, `"lm_head.weight" is missing`},
		{"llama-biases", object{"mlp_bias": false}, true, "mlp.down_proj.bias"},
		{"qwen2", object{"layer_types": []any{"full_attention", "linear_attention"}}, true, "linear_attention"},
		{"qwen2", object{"layer_types": []any{"full_attention"}}, false, "a list of 2"},
		{"gemma3", object{"use_bidirectional_attention": true}, true, "use_bidirectional_attention"},
		{"gemma3", object{"hidden_activation": "relu"}, true, "hidden_activation"},
		{"gemma3", object{"rope_parameters": object{"rope_theta": 5}}, true, "rope_parameters.rope_theta"},
	} {
		g := readGolden(t, c.golden)
		maps.Copy(g.Configs[0], c.change)
		checkRefused(t, g.writeFolder(t, 0, "BF16", 1), c.unsupported, c.phrase)
	}
}

const lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a214614ab2935c943f9e0ff69d22eadbb8f32b1258daaa5e2ca24d17e2393\nsize 12345\n"

func TestRefusedFolders(t *testing.T) {
	g := readGolden(t, "llama")
	for _, c := range []struct {
		file, content string
		unsupported   bool
		phrase        string
	}{
		{"model.safetensors", lfsPointer, false, "Git LFS pointer"},
		{"tokenizer.json", lfsPointer, false, "Git LFS pointer"},
		{"config.json", lfsPointer, false, "Git LFS pointer"},
		{"tokenizer.json", `{"model": {"vo`, false, "truncated"},
		{"config.json", `{"model_type": "ll`, false, "truncated"},
		{"config.json", `[1]`, false, "damaged"},
		{"config.json", `null`, false, "no object"},
		{"adapter_config.json", `{}`, true, "adapter"},
		{"generation_config.json", `{"num_beams": 4}`, true, "num_beams = 4"},
		{"model.safetensors", "\x3b\x00\x00\x00\x00\x00\x00\x00" + `{"w":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}} x`, true, "F8_E4M3"},
	} {
		folder := g.writeFolder(t, 0, "BF16", 1)
		writeFile(t, folder, c.file, []byte(c.content))
		if c.phrase == "F8_E4M3" {
			c.file = `"w"`
		}
		checkRefused(t, folder, c.unsupported, c.file, c.phrase)
	}
	folder := g.writeFolder(t, 0, "BF16", 2)
	shard := filepath.Join(folder, "model-00002-of-00002.safetensors")
	checkRefused(t, shard, false, "name the folder")
	must(t, os.Truncate(shard, 20000))
	checkRefused(t, folder, false, "00002-of", "truncated")
	must(t, os.Remove(filepath.Join(folder, "model.safetensors.index.json")))
	checkRefused(t, folder, false, "neither model.safetensors")
	checkRefused(t, t.TempDir(), false, "no config.json")
	checkRefused(t, filepath.Join(folder, "absent"), false, "absent")
}

func TestRefusedGGUF(t *testing.T) {
	g := readGolden(t, "llama")
	for _, c := range []struct {
		key         string
		value       any
		unsupported bool
		phrase      string
	}{
		{"general.architecture", "rwkv7", true, `"rwkv7"`},
		{"general.type", "adapter", true, "adapter"},
		{"llama.expert_count", uint32(8), true, "llama.expert_count = 8"},
		{"llama.rope.scaling.type", "yarn", true, "yarn"},
		{"llama.attention.max_alibi_bias", float32(8), true, "max_alibi_bias"},
		{"llama.attention.causal", false, true, "causal"},
		{"llama.attention.value_length", uint32(8), true, "value_length"},
		{"llama.block_count", uint64(1 << 63), false, "limit of 1024"},
		{"llama.attention.head_count", []int32{4, 4}, false, "head_count = [4,4]"},
		{"llama.feed_forward_length", uint32(128), false, "ffn_gate"},
	} {
		m := g.toGGUF(t, "llama", "F16")
		m.metadata[c.key] = c.value
		checkRefused(t, m.write(t), c.unsupported, c.phrase)
	}
	m := g.toGGUF(t, "llama", "F16")
	path := m.write(t)
	must(t, os.Truncate(path, 50000))
	checkRefused(t, path, false, "truncated")
	checkRefused(t, writeFile(t, t.TempDir(), "model.gguf", []byte(lfsPointer)), false, "Git LFS pointer")
	m.tensors[0].Type = 39
	checkRefused(t, m.write(t), true, "output.weight", "MXFP4")
	m.tensors[0].Type = 1
	m.add(t, "blk.0.attn_sinks.weight", "F32", make([]float32, 4), 4)
	checkRefused(t, m.write(t), true, "attn_sinks")
}

func TestBadOptions(t *testing.T) {
	path := readGolden(t, "llama").toGGUF(t, "llama", "F16").write(t)
	for phrase, option := range map[string]Option{"Q3_K": Quantize("Q3_K"), "context": MaxContext(-1), "negative": MaxCacheBytes(-1)} {
		_, err := Load(devicetest.Open(t, "cpu"), path, option)
		devicetest.Mentions(t, err, phrase)
	}
	dev := devicetest.Open(t, "cpu", tenon.WithMemoryLimit(100_000))
	if _, err := Load(dev, path); !errors.Is(err, tenon.ErrOutOfMemory) || dev.Memory().InUse != 0 {
		t.Errorf("got %v, with %d bytes left in use", err, dev.Memory().InUse)
	}
}

func TestTextSettingsOfAFolder(t *testing.T) {
	dev, folder := devicetest.Open(t, "cpu"), readGolden(t, "llama").writeFolder(t, 0, "BF16", 1)
	m := mustLoad(t, dev, folder)
	if _, err := collect(m.Generate(t.Context(), "text")); !errors.Is(err, ErrNoVocabulary) || !slices.Equal(m.StopTokens(), []int{257}) {
		t.Errorf("got %v, and the stop tokens %v", err, m.StopTokens())
	}
	writeFile(t, folder, "generation_config.json",
		[]byte("\ufeff{\r\n"+`"do_sample": true, "top_k": 20, "top_p": 0.5, "repetition_penalty": 1.5, "eos_token_id": [9, 7], "num_beams": 1}`))
	writeJSON(t, folder, "tokenizer.json", object{"model": object{"type": "Unigram"}})
	writeJSON(t, folder, "special_tokens_map.json", object{"bos_token": object{"content": "<s>"}})
	writeJSON(t, folder, "tokenizer_config.json", object{"eos_token": "</s>", "pad_token": nil, "chat_template": []object{
		{"name": "default", "template": "usual"}, {"name": "tool_use", "template": "tools"},
	}})
	m = mustLoad(t, dev, folder)
	want := generation{temperature: 1, topK: 20, topP: 0.5, penalty: 1.5, maxTokens: greedy.maxTokens, stopTokens: []int{7, 9}}
	if !reflect.DeepEqual(m.defaults, want) {
		t.Errorf("the defaults are %+v", m.defaults)
	}
	if got := m.ChatTemplate(); !reflect.DeepEqual(got, ChatTemplate{"usual", map[string]string{"bos_token": "<s>", "eos_token": "</s>"}}) {
		t.Errorf("the template is %+v", got)
	}
	_, err := m.Tokenizer()
	devicetest.Mentions(t, err, "no usable vocabulary", "Unigram")
	writeFile(t, folder, "chat_template.jinja", []byte("newest"))
	if got := mustLoad(t, dev, folder).ChatTemplate().Text; got != "newest" {
		t.Errorf("the template is %q", got)
	}
}

func TestTextSettingsOfGGUF(t *testing.T) {
	file := readGolden(t, "llama").toGGUF(t, "llama", "F16").withByteVocabulary()
	maps.Copy(file.metadata, object{
		"tokenizer.chat_template": "usual", "general.sampling.temp": float32(0.5), "general.sampling.top_k": int32(-1),
		"tokenizer.ggml.eot_token_id": uint32(5), "llama.expert_count": uint32(0), "llama.vocab_size": uint32(264),
	})
	m := mustLoad(t, devicetest.Open(t, "cpu"), file.write(t))
	want := generation{temperature: 0.5, topP: 1, penalty: 1, maxTokens: greedy.maxTokens, stopTokens: []int{5, endID, turnEndID}}
	if !reflect.DeepEqual(m.defaults, want) {
		t.Errorf("the defaults are %+v", m.defaults)
	}
	if got := m.ChatTemplate(); !reflect.DeepEqual(got, ChatTemplate{"usual", map[string]string{"bos_token": "<s>", "eos_token": "</s>"}}) {
		t.Errorf("the template is %+v", got)
	}
}
