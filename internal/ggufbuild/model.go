package ggufbuild

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
)

// TinyModel returns a Llama of one layer with random float32 weights. Its tokens are <s>, </s>, the newline and the printable
// ASCII characters. It has no stop token. The changes replace metadata, and nil removes a key.
func TinyModel(changes map[string]any) []byte {
	const width, normal, control = 32, 1, 3
	tokens, types := []string{"<s>", "</s>", "\n", "▁"}, []int32{control, control, normal, normal}
	for c := '!'; c <= '~'; c++ {
		tokens, types = append(tokens, string(c)), append(types, normal)
	}
	metadata := map[string]any{
		"general.architecture": "llama", "llama.context_length": uint32(256), "llama.block_count": uint32(1),
		"llama.embedding_length": uint32(width), "llama.feed_forward_length": uint32(width),
		"llama.attention.head_count": uint32(2), "llama.attention.layer_norm_rms_epsilon": float32(1e-5),
		"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types,
		"tokenizer.ggml.scores": make([]float32, len(tokens)), "tokenizer.ggml.add_space_prefix": false, "tokenizer.ggml.bos_token_id": uint32(0),
	}
	maps.Copy(metadata, changes)
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return value == nil })

	random := rand.New(rand.NewPCG(1, 2))
	var tensors []Tensor
	add := func(format, names string, shape ...uint64) {
		for name := range strings.FieldsSeq(names) {
			t := Tensor{Name: fmt.Sprintf(format, name), Shape: shape}
			for range shape[0] * []uint64{1, width}[len(shape)-1] {
				t.Data = Append(t.Data, float32(random.NormFloat64()/2))
			}
			tensors = append(tensors, t)
		}
	}
	add("%s.weight", "token_embd output", uint64(len(tokens)), width)
	add("%s.weight", "output_norm blk.0.attn_norm blk.0.ffn_norm", width)
	add("blk.0.%s.weight", "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down", width, width)
	return File(metadata, tensors...)
}
