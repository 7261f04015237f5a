// Package tokens turns sentences into the input of a text encoder.
package tokens

import (
	"context"
	"log"

	"github.com/tenon/tenon/examples/pretrained/internal/weights"
	"github.com/tenon/tenon/tokenizer"
)

const mostTokens = 256

// Encode applies a model's tokenizer to each sentence. It cuts one that is too long, and says so.
func Encode(ctx context.Context, model string, sentences []string) (tokens [][]int, err error) {
	path, err := weights.Find(ctx, model, "tokenizer.json")
	if err != nil {
		return nil, err
	}
	t, err := tokenizer.Load(path)
	if err != nil {
		return nil, err
	}
	for i, sentence := range sentences {
		ids := t.Encode(sentence)
		if len(ids) > mostTokens {
			log.Printf("sentence %d has %d tokens, and is cut to %d", i+1, len(ids), mostTokens)
			ids = append(ids[:mostTokens-1], ids[len(ids)-1])
		}
		tokens = append(tokens, ids)
	}
	return tokens, nil
}
