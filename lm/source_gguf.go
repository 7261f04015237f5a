package lm

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/gguf"
)

var ggufNames = tensorNames{
	embedding: "token_embd", finalNorm: "output_norm", output: "output", layer: "blk.",
	attentionNorm: "attn_norm", queryNorm: "attn_q_norm", keyNorm: "attn_k_norm",
	query: "attn_q", key: "attn_k", value: "attn_v", attentionOutput: "attn_output",
	feedForwardNorm: "ffn_norm", gate: "ffn_gate", up: "ffn_up", down: "ffn_down",
	attentionResultNorm: "post_attention_norm", feedForwardResultNorm: "post_ffw_norm",
}

// harmlessKeys has the starts of the keys under an architecture's name that do not change what a text model computes.
var harmlessKeys = []string{
	"vocab_size", "tensor_data_layout", "use_parallel_residual", "attention.layer_norm_epsilon",
	"rope.scaling.finetuned", "rope.scaling.original_context_length", "vision.", "mm.",
}

func openGGUF(path string) (*source, error) {
	if strings.HasSuffix(path, ".safetensors") || strings.HasSuffix(path, ".json") {
		return nil, errors.New("it is one file of a Hugging Face model; name the folder that holds it")
	}
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	src := &source{names: ggufNames, raw: file.Raw, tensors: map[string]storedTensor{}, close: func() { _ = file.Close() }}
	src.readText = func() (vocabulary, generation, error) { return readGGUFText(file.Metadata()) }
	for _, t := range file.Tensors() {
		if !strings.HasPrefix(t.Name, "v.") && !strings.HasPrefix(t.Name, "mm.") { // Those are a vision tower's.
			src.tensors[t.Name] = storedTensor{format: tenon.BlockFormat(t.Type.String()), shape: t.Shape}
		}
	}
	if err := src.readGGUFConfig(file.Metadata()); err != nil {
		src.close()
		return nil, err
	}
	return src, nil
}

// section returns the keys that start with a prefix, without it.
func section(metadata gguf.Metadata, prefix string) *settings {
	values := map[string]any{}
	for key, value := range metadata {
		if rest, found := strings.CutPrefix(key, prefix); found {
			values[rest] = value
		}
	}
	return newSettings(prefix, values)
}

func (src *source) readGGUFConfig(metadata gguf.Metadata) error {
	c, general := &src.config, section(metadata, "general.")
	general.refuseUnless("type", "model")
	if c.architecture = general.text("architecture", ""); c.architecture == "" {
		general.invalid("architecture", "the name of an architecture")
	}
	if *general.err != nil {
		return *general.err
	}
	f, err := findFamily(ggufFamilies, c.architecture)
	if err != nil {
		return err
	}
	s := section(metadata, c.architecture+".")
	s.refuseIfSet("expert_count")
	s.refuseUnless("attention.causal", true)
	c.context = min(s.size("context_length", 1<<53), maxContext)
	c.width, c.hidden = s.size("embedding_length", maxWidth), s.size("feed_forward_length", maxHidden)
	c.windows = make([]int, s.size("block_count", maxLayers))
	c.heads = s.size("attention.head_count", maxHeads)
	c.keyHeads, c.headWidth = s.sizeOr("attention.head_count_kv", maxHeads, c.heads), s.sizeOr("attention.key_length", maxHeadWidth, c.width/c.heads)
	s.refuseUnless("attention.value_length", float64(c.headWidth))
	c.epsilon, c.activation = s.positive("attention.layer_norm_rms_epsilon", 0), tenon.SiLU
	c.checkHeads(s)
	if scale := s.number("attention.scale", 0); scale > 0 {
		c.attentionScale = scale
	}
	c.rotary = readGGUFRotary(s, c.headWidth)
	f.inGGUF(s, c)
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if !s.read[key] && !slices.ContainsFunc(harmlessKeys, func(start string) bool { return strings.HasPrefix(key, start) }) {
			s.refuseIfSet(key)
		}
	}
	if *s.err != nil {
		return *s.err
	}
	return src.readGGUFTensorSettings()
}

func readGGUFRotary(s *settings, headWidth int) rotary {
	width := s.sizeOr("rope.dimension_count", headWidth, headWidth)
	if width%2 != 0 {
		s.invalid("rope.dimension_count", "even")
	}
	s.refuseUnless("rope.scaling.type", "none", "linear")
	s.refuseUnless("rope.scaling.attn_factor", 1.0)
	r := plainRotary(s.positive("rope.freq_base", 10000), width)
	if factor := s.number("rope.scaling.factor", s.number("rope.scale_linear", 0)); factor > 0 && s.text("rope.scaling.type", "") != "none" {
		r.slowed(factor)
	}
	return r
}

// readGGUFTensorSettings reads the settings that GGUF gives only through its tensors.
func (src *source) readGGUFTensorSettings() error {
	c := &src.config
	c.tied = !src.has("output.weight")
	c.qkvBias, c.outputBias, c.ffBias = src.has("blk.0.attn_q.bias"), src.has("blk.0.attn_output.bias"), src.has("blk.0.ffn_up.bias")
	if c.vocabulary = 1; len(src.tensors["token_embd.weight"].shape) == 2 {
		c.vocabulary = src.tensors["token_embd.weight"].shape[0]
	}
	if c.vocabulary < 1 || c.vocabulary > maxVocabulary {
		return fmt.Errorf("token_embd.weight has %d rows, but it must have from 1 to the limit of %d", c.vocabulary, maxVocabulary)
	}
	const divisorsName = "rope_freqs.weight" // Llama 3's scaling
	if !src.has(divisorsName) {
		return nil
	}
	divisors := make([]float32, len(c.rotary))
	if err := src.claim(divisorsName, len(divisors)); err != nil {
		return err
	} else if err := src.readVector(divisors, divisorsName); err != nil {
		return err
	}
	for i, divisor := range divisors {
		c.rotary[i] /= divisor
	}
	return nil
}
