package tokenizer

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/need"
)

// llama.cpp's folder of models has published vocabularies, with texts and the ids that Hugging Face gives for them.
func TestVocabulariesOfLlamaCpp(t *testing.T) {
	for _, name := range []string{"llama-spm", "llama-bpe", "qwen2", "gpt-2", "phi-3", "gemma-4"} {
		t.Run(name, func(t *testing.T) {
			path := need.Path(t, need.Llama, "TENON_LLAMA_MODELS", "ggml-vocab-"+name+".gguf")
			tokenizer, err := Load(path)
			if err != nil {
				t.Fatal(err)
			}
			const separator = "\n__ggml_vocab_test__"
			inputs := strings.TrimSuffix(strings.TrimSuffix(string(must(os.ReadFile(path+".inp"))), "\n"), separator)
			texts := strings.Split(inputs, separator+"\n")
			lines := slices.Collect(strings.Lines(string(must(os.ReadFile(path + ".out")))))
			if len(texts) != len(lines) || len(texts) < 2 {
				t.Fatalf("there are %d texts and %d lines of ids", len(texts), len(lines))
			}
			for i, text := range texts {
				ids := tokenizer.EncodeParts(Part{Text: text, AllowSpecial: true})
				if got, want := fmt.Sprint(ids), fmt.Sprint(strings.Fields(lines[i])); got != want {
					t.Errorf("%+q gave %s, want %s", text, got, want)
				} else if decoded := tokenizer.Decode(ids); decoded != text {
					t.Errorf("%+q came back as %+q", text, decoded)
				}
			}
		})
	}
}
