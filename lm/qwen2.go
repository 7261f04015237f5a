package lm

// qwen2 is Llama with biases on the queries, keys and values. It covers Qwen2.5 too.
var qwen2 = family{
	defaults: qwenDefaults,
	fromJSON: func(s *settings, c *config) {
		readQwen(s, c)
		c.qkvBias = true
	},
	inGGUF: func(*settings, *config) {},
}

var qwenDefaults = map[string]any{
	"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
	"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096,
}

// readQwen reads what Qwen2 and Qwen3 share. Their later layers may have a window.
func readQwen(s *settings, c *config) {
	readLlama(s, c)
	window, first := 0, s.count("max_window_layers", 28)
	if s.flag("use_sliding_window", false) {
		window = s.count("sliding_window", 0)
	}
	c.readWindows(s, window, func(layer int) bool { return layer >= first })
}
