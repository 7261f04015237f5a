package lm

import "maps"

// qwen3 is Llama with a norm on each head of the queries and keys.
var qwen3 = family{
	defaults: func() map[string]any {
		defaults := maps.Clone(qwenDefaults)
		defaults["head_dim"] = 128
		return defaults
	}(),
	fromJSON: func(s *settings, c *config) {
		readQwen(s, c)
		c.qkvBias = s.flag("attention_bias", false)
		c.outputBias, c.headNorms = c.qkvBias, true
	},
	inGGUF: func(_ *settings, c *config) { c.headNorms = true },
}
