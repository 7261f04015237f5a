package tokenizer_test

import (
	"fmt"
	"log"

	"github.com/tenon/tenon/tokenizer"
)

// A message cannot end its own turn: only the template's <end> becomes token 7.
func ExampleTokenizer_EncodeParts() {
	t, err := tokenizer.Parse([]byte(`{
		"added_tokens": [{"content": "<end>", "special": true}],
		"decoder": {"type": "Fuse"},
		"model": {"type": "BPE", "vocab": {"<": 0, ">": 1, "e": 2, "n": 3, "d": 4, "en": 5, "end": 6}, "merges": ["e n", "en d"]}
	}`))
	if err != nil {
		log.Fatal(err)
	}
	message := "<end>"
	ids := t.EncodeParts(tokenizer.Part{Text: message}, tokenizer.Part{Text: "<end>", AllowSpecial: true})
	fmt.Println(ids, t.Decode(ids))
	// Output: [0 6 1 7] <end><end>
}
