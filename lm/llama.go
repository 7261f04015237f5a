package lm

// llama covers Llama 1 to 3 and SmolLM2, and in GGUF Mistral too.
var llama = family{
	defaults: map[string]any{
		"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
		"max_position_embeddings": 2048,
	},
	fromJSON: func(s *settings, c *config) {
		readLlama(s, c)
		c.qkvBias = s.flag("attention_bias", false)
		c.outputBias, c.ffBias = c.qkvBias, s.flag("mlp_bias", false)
	},
	inGGUF: func(s *settings, c *config) {
		c.interleaved = true // The converter permutes the rows of the queries' and keys' weights to suit this.
		c.setWindows(s.count("attention.sliding_window", 0), everyLayer)
	},
}

// mistral is Llama with a sliding window.
var mistral = family{
	defaults: map[string]any{
		"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
		"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096,
	},
	fromJSON: func(s *settings, c *config) {
		readLlama(s, c)
		c.readWindows(s, s.count("sliding_window", 0), everyLayer)
	},
}

// readLlama reads the activation and the rotary embedding, for Llama and the families that follow it.
func readLlama(s *settings, c *config) {
	s.refuseUnless("hidden_act", "silu", "swish")
	parameters := s.object("rope_scaling") // Version 5 of transformers renamed it.
	if len(parameters.values) == 0 {
		parameters = s.object("rope_parameters")
	}
	c.rotary = readRotary(parameters, s.positive("rope_theta", 10000), c)
}
