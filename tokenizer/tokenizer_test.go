package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tenon/tenon/gguf"
	"github.com/tenon/tenon/internal/ggufbuild"
)

// smallModel can merge its way to <s>, which is special.
const smallModel = `"added_tokens": [{"content": "<s>", "special": true}], "model": {"type": "BPE",
	"vocab": {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4, "a": 5, "aa": 6, "▁": 7}, "merges": [["<", "s"], ["<s", ">"], ["a", "a"]]}`

func small(settings string) string { return "{" + settings + smallModel + "}" }

func smallWith(old, replacement string) string {
	return strings.Replace(small(""), old, replacement, 1)
}

// byteLevelMetadata describes a vocabulary in which each byte is its own id, and 256 is two spaces.
func byteLevelMetadata(pre string) gguf.Metadata {
	var tokens []string
	for _, c := range characterOfByte {
		tokens = append(tokens, string(c))
	}
	return gguf.Metadata{
		ggufPrefix + "model": "gpt2", ggufPrefix + "pre": pre, ggufPrefix + "add_bos_token": false,
		ggufPrefix + "tokens": append(tokens, "ĠĠ", "aa", "aaaa"), ggufPrefix + "merges": []string{"Ġ Ġ", "a a", "aa aa"},
	}
}

func wantIDs(t *testing.T, got []int, want ...int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got the ids %v, want %v", got, want)
	}
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got the error %v, want one with %q", err, phrase)
	}
}

func TestPlainTextMakesNoSpecialToken(t *testing.T) {
	template := func(text string) Part { return Part{Text: text, AllowSpecial: true} }
	for _, file := range []string{small(""), smallWith(`"type"`, `"ignore_merges": true, "type"`), smallWith("true", `true, "normalized": true`)} {
		tokenizer := must(Parse([]byte(file)))
		wantIDs(t, tokenizer.Encode("<s>"), 4)
		wantIDs(t, tokenizer.EncodeParts(Part{Text: "<s>"}), 3, 2)
		wantIDs(t, tokenizer.EncodeParts(template("<"), Part{Text: "s>"}), 3, 2)
		wantIDs(t, tokenizer.EncodeParts(template("<s>a"), Part{Text: "a<s>"}, template("<s>")), 4, 6, 3, 2, 4)
	}
	normalizing := `{"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},`
	tokenizer := must(Parse([]byte(normalizing + smallWith("true", `true, "normalized": true`)[1:])))
	wantIDs(t, tokenizer.EncodeParts(template("<S>"), Part{Text: "e\u0301e\u0301e\u0301<S>"}, template("<s>")), 4, 3, 2, 4)
	wantIDs(t, tokenizer.EncodeParts(template("e"), Part{Text: "\u0301<s>"}), 3, 2)
}

func TestDecoderHoldsUnfinishedCharacters(t *testing.T) {
	tokenizer := must(FromGGUF(byteLevelMetadata("gpt-2")))
	d := tokenizer.NewDecoder()
	var got []string
	for _, id := range []int{0xf0, 0x9f, -1, 0x99, 0x82, 0xe6, 0x9d, 'x', 0xff, 1000, 0xc3} {
		got = append(got, d.Add(id))
	}
	want := []string{"", "", "", "", "🙂", "", "", "\ufffdx", "\ufffd", "", "", "\ufffd"}
	if got = append(got, d.Flush()); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	wantIDs(t, tokenizer.Encode("a\xff"), 'a', 0xef, 0xbf, 0xbd)
}

func TestSpaceRunsOfGemma(t *testing.T) {
	tokenizer := must(FromGGUF(gguf.Metadata{
		ggufPrefix + "model": "llama", ggufPrefix + "add_space_prefix": false, ggufPrefix + "bos_token_id": uint32(0),
		ggufPrefix + "tokens": []string{"<bos>", "▁", "a", "▁a", "  "}, ggufPrefix + "scores": make([]float32, 5),
		ggufPrefix + "token_type": []int32{controlToken, normalToken, normalToken, normalToken, userDefinedToken},
	}))
	wantIDs(t, tokenizer.Encode("a   a▁▁"), 0, 2, 4, 3, 4)
	if got := tokenizer.Decode([]int{4, 3}); got != "   a" {
		t.Errorf("decoded %q", got)
	}
}

var runUnits = []string{" ", "a", "A", "\n", " \n", "1", "=", "東", "\u0301\u0323"}

// A run this long would take many minutes in quadratic time.
func TestLongRuns(t *testing.T) {
	for _, pre := range []string{"gpt-2", "llama-bpe", "tekken"} {
		tokenizer := must(FromGGUF(byteLevelMetadata(pre)))
		for _, unit := range runUnits {
			if text := strings.Repeat(unit, 200_000) + "x"; tokenizer.Decode(tokenizer.Encode(text)) != text {
				t.Errorf("%s: a run of %q does not come back", pre, unit)
			}
		}
	}
	const marks = 100_000
	if nfc("x"+strings.Repeat("\u0301\u0323", marks)) != "x"+strings.Repeat("\u0323", marks)+strings.Repeat("\u0301", marks) {
		t.Error("a long run of marks is not in canonical order")
	}
}

func BenchmarkRuns(b *testing.B) {
	tokenizer := must(FromGGUF(byteLevelMetadata("qwen2")))
	for _, unit := range runUnits {
		for _, count := range []int{1e4, 1e6} {
			b.Run(fmt.Sprintf("%+q/%d", unit, count), func(b *testing.B) {
				text := strings.Repeat(unit, count)
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					tokenizer.Encode(text)
				}
			})
		}
	}
}

// Shuffled ranks let a merge make a pair that outranks it, which training never does but SentencePiece's scores can.
func TestMergesAgainstPlainLoop(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		tokens, ids := []string{"a", "b", "c"}, map[string]int{"a": 0, "b": 1, "c": 2}
		var merges [][2]string
		for range 40 {
			pair := [2]string{tokens[random.IntN(len(tokens))], tokens[random.IntN(len(tokens))]}
			if joined := pair[0] + pair[1]; len(joined) <= 6 && !slices.Contains(merges, pair) {
				if merges = append(merges, pair); ids[joined] == 0 {
					ids[joined], tokens = len(tokens), append(tokens, joined)
				}
			}
		}
		random.Shuffle(len(merges), func(i, j int) { merges[i], merges[j] = merges[j], merges[i] })
		var symbols []string
		for len(symbols) < 100 {
			symbols = append(symbols, slices.Repeat([]string{tokens[random.IntN(3)]}, 1+random.IntN(2)*random.IntN(8))...)
		}
		file := must(json.Marshal(map[string]any{"model": map[string]any{"vocab": ids, "merges": merges}}))
		got := must(Parse(file)).Encode(strings.Join(symbols, ""))
		for rank := 0; rank < len(merges); rank++ {
			for i := range len(symbols) - 1 {
				if [2]string(symbols[i:]) == merges[rank] {
					symbols, rank = slices.Replace(symbols, i, i+2, symbols[i]+symbols[i+1]), -1
					break
				}
			}
		}
		var want []int
		for _, symbol := range symbols {
			want = append(want, ids[symbol])
		}
		wantIDs(t, got, want...)
	}
}

func TestRefusals(t *testing.T) {
	model := func(setting string) string { return smallWith(`"type"`, setting+`, "type"`) }
	for phrase, file := range map[string]string{
		"an empty file":                  "",
		"Git LFS pointer":                "version https://git-lfs.github.com/spec/v1\n",
		"SentencePiece model":            "\n\x0e\n\x05<unk>\x15",
		"truncated":                      small("")[:100],
		"has no model":                   `{"model_type": "llama"}`,
		`model "Unigram" is not`:         `{"model": {"vocab": [["a", 0]]}}`,
		"dropout":                        model(`"dropout": 0.1`),
		"end_of_word_suffix":             model(`"end_of_word_suffix": "</w>"`),
		"continuing_subword_prefix":      model(`"continuing_subword_prefix": "##"`),
		`lacks the unk_token "?"`:        model(`"unk_token": "?"`),
		"single_word":                    smallWith("true", `true, "single_word": true`),
		`needs the token "aa"`:           smallWith(`"aa": 6,`, ""),
		"both have the id 5":             smallWith(`"aa": 6`, `"aa": 5`),
		"limits are 0 and 4194303":       smallWith(`"aa": 6`, `"aa": 2000000000`),
		"the limit is 1024":              smallWith("▁", strings.Repeat("x", 1025)),
		`normalizer "Precompiled"`:       small(`"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]},`),
		"Replace, with the regular":      small(`"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}},`),
		`pre-tokenizer "Whitespace"`:     small(`"pre_tokenizer": {"type": "Whitespace"},`),
		"regular expression `(a+)+b`":    small(`"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a+)+b"}},`),
		"invert":                         small(`"pre_tokenizer": {"type": "Split", "invert": true},`),
		`post-processor "Other"`:         small(`"post_processor": {"type": "Other"},`),
		"id 99 is added to every text":   small(`"post_processor": {"type": "BertProcessing", "cls": ["a", 5], "sep": ["b", 99]},`),
		`decoder "CTC" is not supported`: small(`"decoder": {"type": "CTC"},`),
	} {
		_, err := Parse([]byte(file))
		wantError(t, err, phrase)
	}
	for phrase, change := range map[string]gguf.Metadata{
		"no vocabulary":              {ggufPrefix + "model": "none"},
		`model "t5" is not`:          {ggufPrefix + "model": "t5"},
		`pre "falcon" is not`:        {ggufPrefix + "pre": "falcon"},
		"does not say how to split":  {ggufPrefix + "pre": "default"},
		"but 0 scores":               {ggufPrefix + "model": "llama"},
		"but 1 token types":          {ggufPrefix + "token_type": []int32{1}},
		"merges has the type string": {ggufPrefix + "merges": "a a"},
		"eos_token_id is missing":    {ggufPrefix + "add_eos_token": true},
		"remove_extra_whitespaces":   {ggufPrefix + "remove_extra_whitespaces": true},
	} {
		metadata := byteLevelMetadata("gpt-2")
		maps.Copy(metadata, change)
		_, err := FromGGUF(metadata)
		wantError(t, err, phrase)
	}
}

func TestLoad(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "tokenizer.json")
	store := func(content []byte) {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	store([]byte("\ufeff" + strings.ReplaceAll(small(""), "\n", "\r\n")))
	tokenizer := must(Load(folder))
	wantIDs(t, tokenizer.Encode("aaa▁"), 6, 5, 7)
	if id, found := tokenizer.ID("<s>"); !found || !tokenizer.IsSpecial(id) || tokenizer.IsSpecial(8) || tokenizer.Token(id) != "<s>" || tokenizer.Size() != 8 {
		t.Errorf("wrong description of the token %d", id)
	}
	store(ggufbuild.File(byteLevelMetadata("smollm")))
	wantIDs(t, must(Load(path)).Encode("a   1"), 'a', 256, ' ', '1')
	store(nil)
	if err := os.Truncate(path, maxFileBytes+1); err != nil {
		t.Fatal(err)
	}
	_, err := Load(path)
	wantError(t, err, "limit of 100 MB")
}

func exercise(t *testing.T, tokenizer *Tokenizer, text string) {
	half := len(text) / 2
	ids := append(tokenizer.Encode(text), tokenizer.EncodeParts(Part{Text: text[:half]}, Part{Text: text[half:], AllowSpecial: true})...)
	if slices.ContainsFunc(ids, func(id int) bool { return id < 0 || id >= tokenizer.Size() }) || !utf8.ValidString(tokenizer.Decode(ids)) {
		t.Fatalf("%q gives the ids %v and the text %q", text, ids, tokenizer.Decode(ids))
	}
}

func FuzzParse(f *testing.F) {
	const text = "<s> aaa É\u0323 東1<s>\xff"
	f.Add(smallWith("true", `true, "lstrip": true, "rstrip": true, "normalized": true`), text)
	f.Add(small(`"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"},`), text)
	f.Add(small(`"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}, "decoder": {"type": "ByteFallback"},
		"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}], "special_tokens": {"s": {"ids": [4]}}},`), text)
	f.Add(`{"normalizer": {"type": "BertNormalizer", "lowercase": true}, "pre_tokenizer": {"type": "BertPreTokenizer"}, "decoder": {"type": "WordPiece", "prefix": "#"},
		"model": {"unk_token": "?", "continuing_subword_prefix": "#", "max_input_chars_per_word": 9, "vocab": {"?": 0, "a": 1, "#a": 2}}}`, text)
	f.Fuzz(func(t *testing.T, file, text string) {
		if tokenizer, err := Parse([]byte(file)); err == nil {
			exercise(t, tokenizer, text)
		}
	})
}

func FuzzFromGGUF(f *testing.F) {
	f.Add(true, "<unk>,<s>,▁,a,▁a,<0x62>, ", []byte{2, 3, 1, 1, 1, 6, 4}, "", "a ab<s>c")
	f.Add(false, "a,Ġ,Ġa,<s>", []byte{1, 1, 1, 3}, "Ġ a", "a a<s>")
	f.Fuzz(func(t *testing.T, sentencePiece bool, tokens string, kinds []byte, merges, text string) {
		metadata := byteLevelMetadata("llama-bpe")
		if sentencePiece {
			metadata[ggufPrefix+"model"] = "llama"
		}
		types, scores := make([]int32, len(kinds)), make([]float32, len(kinds))
		for i, kind := range kinds {
			types[i], scores[i] = int32(kind&7), float32(kind>>3)
		}
		metadata[ggufPrefix+"tokens"], metadata[ggufPrefix+"merges"] = strings.Split(tokens, ","), strings.Split(merges, ",")
		metadata[ggufPrefix+"token_type"], metadata[ggufPrefix+"scores"] = types, scores
		if tokenizer, err := FromGGUF(metadata); err == nil {
			exercise(t, tokenizer, text)
		}
	})
}
