// Package tokenizer turns text into a model's token ids and back, giving the ids of Hugging Face's tokenizers.
// It reads byte-level BPE, SentencePiece-style BPE and WordPiece from tokenizer.json, and the first two from GGUF.
// A setting that would change the ids, and that it does not implement, is refused by name.
package tokenizer

import (
	"slices"
	"strings"
)

// A Tokenizer holds a vocabulary and its rules. It is safe for any number of goroutines.
type Tokenizer struct {
	vocabulary
	// Added tokens are found before anything else is done: some in the text as it is given, and some after normalising.
	rawTokens, normalizedTokens matcher
	normalizers                 []normalizer
	splitters                   []splitter
	model                       model
	prefix, suffix              []int // what Wrap adds
	decoding                    decoding
}

func newTokenizer() *Tokenizer {
	return &Tokenizer{vocabulary: vocabulary{addedIDs: map[string]int32{}, addedTexts: map[int32]string{}}}
}

// A model turns one word into tokens.
type model interface {
	encode(e *encoder, word string)
}

// Size returns the largest id plus one. A model's table of embeddings may have more rows.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// ID returns the id of a token, spelt as in the vocabulary, and reports whether there is one.
func (t *Tokenizer) ID(token string) (int, bool) {
	id, found := t.addedIDs[token]
	if !found {
		id, found = t.ids[token]
	}
	return int(id), found
}

// Token returns a token as the vocabulary spells it, such as "Ġthe" or "▁the". It is empty if no token has the id.
func (t *Tokenizer) Token(id int) string {
	if id < 0 || id >= len(t.tokens) {
		return ""
	}
	return t.tokens[id]
}

// IsSpecial reports whether an id is that of a special token, such as one that ends a turn.
func (t *Tokenizer) IsSpecial(id int) bool { return id >= 0 && id < len(t.tokens) && t.special[id] }

// Encode returns the ids of a text, with the tokens that [Tokenizer.Wrap] adds. The text of a special token
// becomes that token, so use [Tokenizer.EncodeParts] for text from others. Bytes that are not UTF-8 are read as U+FFFD.
//
// Nothing is truncated or padded, whatever tokenizer.json says, as is the default in transformers.
func (t *Tokenizer) Encode(text string) []int {
	return t.Wrap(t.EncodeParts(Part{Text: text, AllowSpecial: true}))
}

// Wrap returns a copy of ids between the tokens that the model expects around a text, such as <s>, or [CLS] and [SEP].
func (t *Tokenizer) Wrap(ids []int) []int { return slices.Concat(t.prefix, ids, t.suffix) }

// A Part is a stretch of the text that [Tokenizer.EncodeParts] encodes.
type Part struct {
	Text string
	// AllowSpecial lets the text of a special token become that token. Set it for a chat's template, and not for its messages.
	AllowSpecial bool
}

// EncodeParts returns the ids of the parts' joined text, and adds no token around them. A token may span parts, but no
// special token is made from any text of a part without AllowSpecial, so a message cannot forge a turn. The one
// exception is the token for unknown text. An added token of the form <|name|> counts as special here, and the
// other added tokens are found everywhere.
func (t *Tokenizer) EncodeParts(parts ...Part) []int {
	e := &encoder{Tokenizer: t}
	whole := join(parts)
	e.hasPlainText = whole.plain != nil
	t.rawTokens.split(whole, e.emit, func(raw passage) {
		t.normalizedTokens.split(t.normalizePassage(raw), e.emit, func(p passage) { e.encodePiece(piece{p.text, p.atStart}, t.splitters) })
	})
	return e.output
}

// A passage is text in which added tokens are still to be found.
type passage struct {
	text    string
	plain   []bool // for each byte, whether it may not be part of a special token; nil if all may
	atStart bool   // whether it starts the whole text
}

func join(parts []Part) passage {
	var text strings.Builder
	var plain []bool
	for _, part := range parts {
		start := text.Len()
		text.WriteString(replaceInvalid(part.Text, false))
		if !part.AllowSpecial || plain != nil {
			plain = append(plain, make([]bool, start-len(plain))...)
			plain = append(plain, slices.Repeat([]bool{!part.AllowSpecial}, text.Len()-start)...)
		}
	}
	return passage{text.String(), plain, true}
}

func (p passage) slice(start, end int) passage {
	if p.plain != nil {
		p.plain = p.plain[start:end]
	}
	return passage{p.text[start:end], p.plain, p.atStart && start == 0}
}

func (t *Tokenizer) normalize(text string, continued bool) string {
	for _, step := range t.normalizers {
		text = step(text, continued)
	}
	return text
}

// normalizePassage normalises a passage, and keeps track of which of its bytes are plain text.
func (t *Tokenizer) normalizePassage(p passage) passage {
	if len(t.normalizers) == 0 {
		return p
	}
	result := passage{t.normalize(p.text, false), nil, p.atStart}
	if p.plain == nil || !t.normalizedTokens.hasSpecial {
		return result
	}
	var joined strings.Builder
	for start, end := 0, 0; start < len(p.text); start = end {
		for end < len(p.text) && p.plain[end] == p.plain[start] {
			end++
		}
		n, _ := joined.WriteString(t.normalize(p.text[start:end], start > 0))
		result.plain = append(result.plain, slices.Repeat(p.plain[start:start+1], n)...)
	}
	if joined.String() != result.text { // Characters combined across parts, so no byte's origin is certain.
		result.plain = slices.Repeat([]bool{true}, len(result.text))
	}
	return result
}

// An encoder holds the state of one call.
type encoder struct {
	*Tokenizer
	output       []int
	hasPlainText bool
	merger       merger
}

func (e *encoder) emit(id int32) { e.output = append(e.output, int(id)) }

// mayMake reports whether the model may make a token out of ordinary text. A vocabulary can hold special tokens too.
func (e *encoder) mayMake(id int32) bool { return !e.hasPlainText || !e.special[id] }

func (e *encoder) encodePiece(p piece, splitters []splitter) {
	switch {
	case p.text == "":
	case len(splitters) == 0:
		e.model.encode(e, p.text)
	default:
		splitters[0](p, func(p piece) { e.encodePiece(p, splitters[1:]) })
	}
}
