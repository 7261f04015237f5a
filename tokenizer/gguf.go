package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tenon/tenon/gguf"
)

// FromGGUF builds the tokenizer that a GGUF file's metadata describes. The limits are 2²² tokens of up to 1,024 bytes, and 2²³ merges.
//
// A SentencePiece vocabulary that asks for a space before the text gets one after each special token too, as in Llama 2 and in llama.cpp.
// Mistral's, which has the special token [INST], gets one only at the start, as in Hugging Face.
func FromGGUF(metadata gguf.Metadata) (*Tokenizer, error) {
	t, err := fromGGUF(metadata)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	return t, nil
}

// The values of tokenizer.ggml.token_type.
const (
	normalToken      = 1
	unknownToken     = 2
	controlToken     = 3
	userDefinedToken = 4
)

const (
	ggufPrefix = "tokenizer.ggml."
	metaspace  = "▁" // how SentencePiece spells a space
)

// A ggufReader reads the tokenizer's keys, and keeps its first error.
type ggufReader struct {
	metadata gguf.Metadata
	tokens   []string
	types    []int32
	err      error
}

func setting[T any](r *ggufReader, key string, otherwise T) T {
	stored, given := r.metadata[ggufPrefix+key]
	if value, fits := stored.(T); fits {
		return value
	} else if given && r.err == nil {
		r.err = fmt.Errorf("%s%s has the type %T, not %T", ggufPrefix, key, stored, otherwise)
	}
	return otherwise
}

func fromGGUF(metadata gguf.Metadata) (*Tokenizer, error) {
	r := &ggufReader{metadata: metadata}
	kind := setting(r, "model", "none")
	r.tokens = setting[[]string](r, "tokens", nil)
	r.types = setting(r, "token_type", slices.Repeat([]int32{normalToken}, len(r.tokens)))
	switch {
	case r.err != nil:
		return nil, r.err
	case kind == "none" || kind == "no_vocab":
		return nil, errors.New("the file has no vocabulary")
	case kind != "gpt2" && kind != "llama" && kind != "gemma4":
		return nil, unsupported("%smodel %.50q", ggufPrefix, kind)
	case len(r.tokens) > maxTokens:
		return nil, fmt.Errorf("there are %d tokens, and the limit is %d", len(r.tokens), maxTokens)
	case len(r.types) != len(r.tokens):
		return nil, fmt.Errorf("there are %d tokens, but %d token types", len(r.tokens), len(r.types))
	case setting(r, "remove_extra_whitespaces", false):
		return nil, unsupported("%sremove_extra_whitespaces", ggufPrefix)
	case len(setting[[]uint8](r, "precompiled_charsmap", nil)) > 0:
		return nil, unsupported("%sprecompiled_charsmap", ggufPrefix)
	}
	t := newTokenizer()
	read := r.readByteLevel
	if kind != "gpt2" {
		read = r.readSentencePiece
	}
	if err := r.readTokens(t); err != nil {
		return nil, err
	} else if err := cmp.Or(read(t), r.err); err != nil {
		return nil, err
	}
	for id, token := range r.tokens {
		special := r.types[id] == controlToken || r.types[id] == unknownToken
		if special || r.types[id] == userDefinedToken {
			// Gemma's tokens for runs of spaces are stored with plain spaces, and must match the spelling with ▁ too.
			normalized := kind != "gpt2" && len(t.normalizers) == 1 && strings.Trim(token, " "+metaspace) == ""
			if err := t.addToken(addedToken{ID: int32(id), Content: token, Special: special, Normalized: normalized}); err != nil {
				return nil, err
			}
		}
	}
	return t, t.checkWrapping()
}

func (r *ggufReader) readTokens(t *Tokenizer) error {
	if len(r.tokens) == 0 {
		return errors.New("the vocabulary is empty")
	}
	t.ids = make(map[string]int32, len(r.tokens))
	for id, token := range r.tokens {
		if !utf8.ValidString(token) {
			return fmt.Errorf("the token %.50q is not UTF-8", token)
		} else if err := t.setToken(int32(id), token); err != nil {
			return err
		}
		t.ids[token] = int32(id)
	}
	return nil
}

func (r *ggufReader) readWrapping(t *Tokenizer, addsStart bool) {
	idIf := func(name string, byDefault bool) []int {
		if !setting(r, "add_"+name+"_token", byDefault) {
			return nil
		}
		id, found := r.metadata.Int(ggufPrefix + name + "_token_id")
		if !found && r.err == nil {
			r.err = fmt.Errorf("%s%s_token_id is missing", ggufPrefix, name)
		}
		return []int{id}
	}
	t.prefix, t.suffix = idIf("bos", addsStart), idIf("eos", false)
}

func (r *ggufReader) readByteLevel(t *Tokenizer) error {
	pattern, ignoreMerges, addsStart := gpt2Pattern, false, false
	switch pre := setting(r, "pre", ""); pre {
	case "gpt-2":
	case "smollm":
		t.splitters = []splitter{splitting(findCharacters(digit.has), isolated)}
	case "llama-bpe", "llama3", "llama-v3":
		pattern, ignoreMerges, addsStart = llama3Pattern, true, true
	case "tekken":
		pattern, ignoreMerges, addsStart = tekkenPattern, true, true
	case "qwen2", "deepseek-r1-qwen":
		pattern, t.normalizers = qwen2Pattern, []normalizer{everywhere(nfc)}
	case "", "default":
		return fmt.Errorf("%spre does not say how to split words; convert the model again, or use its tokenizer.json", ggufPrefix)
	default:
		return unsupported("%spre %.50q", ggufPrefix, pre)
	}
	if setting(r, "add_space_prefix", false) {
		return unsupported("%sadd_space_prefix, in a byte-level vocabulary,", ggufPrefix)
	}
	t.splitters = append(t.splitters, splitting(findPattern(pattern), isolated), rewriting(spellBytes))
	t.decoding.byteLevel = true
	merges := setting[[]string](r, "merges", nil)
	if merges == nil {
		return cmp.Or(r.err, fmt.Errorf("%smerges is missing", ggufPrefix))
	}
	b, err := newBPE(&t.vocabulary, splitMerges(merges), false)
	if err != nil {
		return err
	}
	b.ignoreMerges, t.model = ignoreMerges, b
	for id, token := range r.tokens {
		if r.types[id] != normalToken && utf8.RuneCountInString(token) > 1 {
			delete(t.ids, token) // It is stored as plain text, and not spelt in bytes.
		}
	}
	r.readWrapping(t, addsStart)
	return nil
}

func (r *ggufReader) readSentencePiece(t *Tokenizer) error {
	scores := setting[[]float32](r, "scores", nil)
	if len(scores) != len(r.tokens) {
		return cmp.Or(r.err, fmt.Errorf("there are %d tokens, but %d scores", len(r.tokens), len(scores)))
	}
	if setting(r, "add_space_prefix", true) {
		t.decoding.strip = " "
		if id, found := t.ids["[INST]"]; found && r.types[id] == controlToken { // Only Mistral's vocabularies have this token.
			t.splitters = []splitter{prefixing(metaspace, true)}
		} else {
			t.normalizers = []normalizer{prepending(metaspace)}
		}
	}
	t.normalizers = append(t.normalizers, replacing(" ", metaspace))
	t.decoding.steps, t.decoding.byteFallback = append(t.decoding.steps, decodeReplacing(metaspace, " ")), true
	var merges [][2]string
	if setting(r, "model", "") == "gemma4" { // It lists its merges, and its scores mean nothing.
		merges = splitMerges(setting[[]string](r, "merges", nil))
	} else {
		merges = r.mergesByScore(t.ids, scores)
	}
	b, err := newBPE(&t.vocabulary, merges, true)
	if err != nil {
		return err
	}
	b.unknown, b.fuseUnknown, t.model = int32(slices.Index(r.types, unknownToken)), true, b
	r.readWrapping(t, true)
	return nil
}

// mergesByScore lists every way to make a token from two others, as Hugging Face does when it converts a SentencePiece model.
// The token with the highest score is first. Ties go by the token's id, and then by that of its left half.
func (r *ggufReader) mergesByScore(ids map[string]int32, scores []float32) (merges [][2]string) {
	var order []int
	for id := range r.tokens {
		if r.types[id] == normalToken {
			order = append(order, id)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	for _, id := range order {
		token, first := r.tokens[id], len(merges)
		for cut := range token {
			_, hasLeft := ids[token[:cut]]
			if _, hasRight := ids[token[cut:]]; cut > 0 && hasLeft && hasRight {
				merges = append(merges, [2]string{token[:cut], token[cut:]})
			}
		}
		slices.SortFunc(merges[first:], func(a, b [2]string) int { return cmp.Compare(ids[a[0]], ids[b[0]]) })
		if len(merges) > maxMerges {
			break // The caller refuses so many.
		}
	}
	return merges
}
