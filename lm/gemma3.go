package lm

import (
	"fmt"
	"maps"
	"math"

	"github.com/tenon/tenon"
)

// gemma3 is Gemma 3's text model. Most of its layers have a window, and a rotary embedding of their own.
var gemma3 = family{
	defaults: map[string]any{
		"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
		"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072, "sliding_window": 4096, "tie_word_embeddings": true,
	},
	// As in transformers, attn_logit_softcapping has no effect on this family.
	fromJSON: func(s *settings, c *config) {
		setGemma3(s, c)
		s.refuseUnless("hidden_activation", "gelu_pytorch_tanh", "gelu_new")
		c.normOffset = 1 // In GGUF it has already been added.
		c.attentionScale = 1 / math.Sqrt(s.positive("query_pre_attn_scalar", 256))
		c.qkvBias = s.flag("attention_bias", false)
		c.outputBias = c.qkvBias
		c.readWindows(s, s.count("sliding_window", 0), allButEvery(s.sizeOr("sliding_window_pattern", math.MaxInt32, 6)))

		parameters := s.object("rope_parameters")
		global, local := parameters.object("full_attention"), parameters.object("sliding_attention")
		for key := range parameters.values {
			if !parameters.read[key] {
				parameters.refuse(key)
			}
		}
		if scaling := s.object("rope_scaling"); len(scaling.values) > 0 {
			maps.Copy(global.values, scaling.values)
			global.prefix = scaling.prefix
		}
		c.rotary = readRotary(global, s.positive("rope_theta", 1e6), c)
		c.windowRotary = new(readRotary(local, s.positive("rope_local_base_freq", 1e4), c))
	},
	inGGUF: func(s *settings, c *config) {
		setGemma3(s, c)
		// GGUF lacks query_pre_attn_scalar. It is a head's width in every size but 27B, which has 62 layers.
		if len(c.windows) == 62 && !s.has("attention.scale") {
			c.attentionScale = math.Sqrt(float64(c.heads) / float64(c.width))
		}
		const patternKey = "attention.sliding_window_pattern"
		var slides func(int) bool
		if pattern, isList := s.get(patternKey).([]bool); !isList {
			slides = allButEvery(s.sizeOr(patternKey, math.MaxInt32, 6))
		} else if slides = func(layer int) bool { return pattern[layer] }; len(pattern) != len(c.windows) {
			s.invalid(patternKey, fmt.Sprintf("a list of %d", len(c.windows)))
			return
		}
		c.setWindows(s.count("attention.sliding_window", 0), slides)
		c.windowRotary = new(plainRotary(s.positive("rope.freq_base_swa", 1e4), 2*len(c.rotary)))
	},
}

func setGemma3(s *settings, c *config) {
	c.activation, c.headNorms, c.resultNorms = tenon.GELUTanh, true, true
	c.embeddingScale, c.logitCap = math.Sqrt(float64(c.width)), s.number("final_logit_softcapping", 0)
}

// allButEvery gives a window to each layer but the last of every n.
func allButEvery(n int) func(int) bool {
	return func(layer int) bool { return (layer+1)%n != 0 }
}
