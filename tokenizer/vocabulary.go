package tokenizer

import (
	"errors"
	"fmt"
)

const (
	maxFileBytes  = 100_000_000
	maxTokens     = 1 << 22
	maxMerges     = 1 << 23
	maxTokenBytes = 1024
	maxWrapping   = 1024 // tokens that a template adds on one side of a text
	maxSteps      = 16   // of each kind: normalisers, pre-tokenisers, post-processors and decoders
)

type vocabulary struct {
	ids        map[string]int32 // of the model's own tokens
	addedIDs   map[string]int32
	addedTexts map[int32]string // what each added token matches, and decodes to
	tokens     []string         // by id, with the added ones
	special    []bool           // by id
}

func (v *vocabulary) setModelTokens(ids map[string]int32) error {
	if len(ids) == 0 {
		return errors.New("the vocabulary is empty")
	}
	v.ids = ids
	for token, id := range ids {
		if other := v.spelling(id); other != "" {
			return fmt.Errorf("the tokens %.50q and %.50q both have the id %d", min(token, other), max(token, other), id)
		} else if err := v.setToken(id, token); err != nil {
			return err
		}
	}
	return nil
}

func (v *vocabulary) spelling(id int32) string {
	if id < 0 || int(id) >= len(v.tokens) {
		return ""
	}
	return v.tokens[id]
}

func (v *vocabulary) setToken(id int32, token string) error {
	if id < 0 || id >= maxTokens {
		return fmt.Errorf("the token %.50q has the id %d, and the limits are 0 and %d", token, id, maxTokens-1)
	} else if len(token) > maxTokenBytes {
		return fmt.Errorf("the token %.50q has %d bytes, and the limit is %d", token, len(token), maxTokenBytes)
	}
	if missing := int(id) + 1 - len(v.tokens); missing > 0 {
		v.tokens, v.special = append(v.tokens, make([]string, missing)...), append(v.special, make([]bool, missing)...)
	}
	v.tokens[id] = token
	return nil
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf(format+" is not supported", args...)
}
