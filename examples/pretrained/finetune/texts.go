package main

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/tenon/tenon/examples/pretrained/internal/tokens"
)

// messages are model-written and model-labelled.
//
//go:embed messages.tsv
var messages string

type example struct {
	tokens []int
	class  int
}

// readExamples takes lines of a label, a tab and a text. It skips empty lines and those that start with #.
func readExamples(ctx context.Context, model, table string) (examples []example, labels []string, err error) {
	var texts []string
	for i, line := range strings.Split(strings.TrimPrefix(table, "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		label, text, found := strings.Cut(line, "\t")
		if !found {
			return nil, nil, fmt.Errorf("line %d must be a label, a tab and a text", i+1)
		}
		if !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
		texts, examples = append(texts, text), append(examples, example{class: slices.Index(labels, label)})
	}
	encoded, err := tokens.Encode(ctx, model, texts)
	for i := range encoded {
		examples[i].tokens = encoded[i]
	}
	return examples, labels, err
}

// split holds out every fourth example of each class.
func split(examples []example) (training, heldOut []example) {
	seen := map[int]int{}
	for _, e := range examples {
		if seen[e.class]++; seen[e.class]%4 == 0 {
			heldOut = append(heldOut, e)
		} else {
			training = append(training, e)
		}
	}
	return training, heldOut
}
