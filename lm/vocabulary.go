package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"slices"

	"github.com/tenon/tenon/gguf"
	"github.com/tenon/tenon/internal/textfile"
	"github.com/tenon/tenon/tokenizer"
)

// A ChatTemplate is the Jinja template that comes with a model.
type ChatTemplate struct {
	// Text is empty if the model has no template.
	Text string
	// Tokens has the texts of the special tokens that templates use, by the names
	// "bos_token", "eos_token", "pad_token" and "unk_token", where the model has them.
	Tokens map[string]string
}

func (t ChatTemplate) clone() ChatTemplate { return ChatTemplate{t.Text, maps.Clone(t.Tokens)} }

// A vocabulary is all that links a model's ids to text.
type vocabulary struct {
	tokenizer *tokenizer.Tokenizer
	whyNone   error
	template  ChatTemplate
}

// specialID returns the id of a special token's text.
func (v *vocabulary) specialID(text string) (int, bool) {
	if v.tokenizer == nil {
		return 0, false
	}
	id, found := v.tokenizer.ID(text)
	return id, found && v.tokenizer.IsSpecial(id)
}

// templateTokens has the names that templates give to special tokens, with GGUF's keys for their ids.
var templateTokens = map[string]string{
	"bos_token": "bos_token_id", "eos_token": "eos_token_id", "pad_token": "padding_token_id", "unk_token": "unknown_token_id",
}

// endTokens end a turn or a text. GGUF has room for only a few of a model's stop tokens, so these count too.
var endTokens = []string{"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>", "<eos>"}

func readGGUFText(metadata gguf.Metadata) (v vocabulary, g generation, err error) {
	v.tokenizer, v.whyNone = tokenizer.FromGGUF(metadata)
	s, sampling := section(metadata, "tokenizer."), section(metadata, "general.sampling.")
	v.template = ChatTemplate{s.text("chat_template", ""), map[string]string{}}
	for name, key := range templateTokens {
		if id, ok := metadata.Int("tokenizer.ggml." + key); ok && v.tokenizer != nil && v.tokenizer.Token(id) != "" {
			v.template.Tokens[name] = v.tokenizer.Token(id)
		}
	}

	g = greedy
	sampling.refuseIfSet("xtc_probability", "mirostat")
	g.temperature, g.penalty = sampling.number("temp", 0), sampling.positive("penalty_repeat", 1)
	g.topK, g.topP, g.minP = readTopK(sampling), sampling.number("top_p", 1), sampling.number("min_p", 0)
	if g.penalty != 1 {
		sampling.refuseUnless("penalty_last_n", -1.0) // The penalty covers the whole text.
	}
	for _, key := range []string{"eos_token_id", "eos_token_ids", "eot_token_id", "eom_token_id"} {
		g.addStopTokens(s, "ggml."+key)
	}
	for _, text := range endTokens {
		if id, found := v.specialID(text); found {
			g.addStopToken(id)
		}
	}
	return v, g, cmp.Or(*s.err, *sampling.err)
}

// readTopK reads top_k, where some files write −1 for none.
func readTopK(s *settings) int {
	if k, _ := asNumber(s.get("top_k")); k < 0 {
		return 0
	}
	return s.count("top_k", 0)
}

func (g *generation) addStopTokens(s *settings, key string) {
	for _, element := range s.list(key) {
		id, ok := asInteger(element, math.MinInt32, math.MaxUint32)
		if !ok {
			s.invalid(key, "a token id or a list of them")
		} else if id >= 0 && id < maxVocabulary { // Anything else stands for none.
			g.addStopToken(id)
		}
	}
}

func (g *generation) addStopToken(id int) {
	if at, found := slices.BinarySearch(g.stopTokens, id); !found {
		g.stopTokens = slices.Insert(g.stopTokens, at, id)
	}
}

// readFolderText reads the tokenizer, the template and generation_config.json. The configs are the levels of config.json.
func readFolderText(folder string, configs ...*settings) (v vocabulary, g generation, err error) {
	s, err := readSettings(folder, "generation_config.json")
	if err != nil {
		return v, g, err
	}
	g = readGenerationConfig(s)
	for _, level := range append([]*settings{s}, configs...) {
		if g.stopTokens == nil {
			g.addStopTokens(level, "eos_token_id")
		}
		if *level.err != nil {
			return v, g, *level.err
		}
	}
	if err := cmp.Or(v.readTemplate(folder), v.readTokenizer(folder)); err != nil {
		return v, g, err
	}
	if id, found := v.specialID(v.template.Tokens["eos_token"]); found {
		g.addStopToken(id)
	}
	return v, g, nil
}

func readGenerationConfig(s *settings) generation {
	s.refuseIfSet("no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "min_length",
		"min_new_tokens", "forced_bos_token_id", "forced_eos_token_id", "epsilon_cutoff", "eta_cutoff", "penalty_alpha", "top_h",
		"exponential_decay_length_penalty", "watermarking_config", "dola_layers", "token_healing")
	for _, key := range []string{"num_beams", "typical_p", "guidance_scale", "encoder_repetition_penalty"} {
		s.refuseUnless(key, 1.0)
	}
	g := greedy
	if s.flag("do_sample", false) {
		g.temperature = s.number("temperature", 1)
	}
	g.topK, g.topP, g.minP = readTopK(s), s.number("top_p", 1), s.number("min_p", 0)
	g.penalty, g.maxTokens = s.positive("repetition_penalty", 1), s.count("max_new_tokens", g.maxTokens)
	for _, element := range s.list("stop_strings") {
		text, ok := element.(string)
		if !ok {
			s.invalid("stop_strings", "a string or a list of them")
		}
		g.stopStrings = append(g.stopStrings, text)
	}
	return g
}

// readTokenizer fails for a damaged file. One that is absent or not supported only leaves the model without a tokenizer.
func (v *vocabulary) readTokenizer(folder string) error {
	const name, maxBytes = "tokenizer.json", 100_000_000
	content, err := readSmallFile(folder, name, maxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		v.whyNone = errors.New("its folder has no " + name)
		return nil
	} else if err != nil {
		return err
	}
	if v.tokenizer, v.whyNone = tokenizer.Parse(content); v.whyNone != nil {
		return decodeJSON(name, []byte(textfile.Decode(content)), new(json.RawMessage))
	}
	return nil
}

// readTemplate looks in each place where a version of transformers has kept the template and its tokens. Later ones overrule earlier ones.
func (v *vocabulary) readTemplate(folder string) error {
	v.template.Tokens = map[string]string{}
	for _, name := range []string{"special_tokens_map.json", "chat_template.json", "tokenizer_config.json"} {
		s, err := readSettings(folder, name)
		if err != nil {
			return err
		}
		for token := range templateTokens {
			value := s.get(token)
			if object, isObject := value.(map[string]any); isObject {
				value = object["content"]
			}
			if text, isText := value.(string); isText {
				v.template.Tokens[token] = text
			}
		}
		for _, template := range s.list("chat_template") {
			if named, isNamed := template.(map[string]any); isNamed && named["name"] == "default" {
				template = named["template"]
			}
			if text, isText := template.(string); isText {
				v.template.Text = text
			}
		}
	}
	content, err := readSmallFile(folder, "chat_template.jinja", maxSettingsBytes)
	if err == nil {
		v.template.Text = textfile.Decode(content)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
