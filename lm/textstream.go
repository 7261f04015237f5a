package lm

import (
	"strings"

	"github.com/tenon/tenon/tokenizer"
)

// A textStream gives generated tokens their text, and finds stop strings in it.
type textStream struct {
	tokenizer *tokenizer.Tokenizer // or nil
	decoder   *tokenizer.Decoder
	stops     []string
	held      string // the end of the text, which is the start of a stop string
}

func newTextStream(t *tokenizer.Tokenizer, prompt []int, stops []string) *textStream {
	stream := &textStream{tokenizer: t, stops: stops}
	if t != nil {
		stream.decoder = t.NewDecoder()
		for _, id := range prompt { // They decide whether a leading space is dropped, and may end inside a character.
			stream.decoder.Add(id)
		}
	}
	return stream
}

// add takes the next token. After the last one, nothing is held back.
func (t *textStream) add(id int, end End, last bool) Token {
	if t.tokenizer == nil {
		return Token{ID: id, End: end}
	}
	text := t.held
	if end != EndStopToken && !t.tokenizer.IsSpecial(id) {
		text += t.decoder.Add(id)
	}
	if last {
		text += t.decoder.Flush()
	}
	firstStop := -1
	for _, stop := range t.stops {
		if at := strings.Index(text, stop); at >= 0 && (firstStop < 0 || at < firstStop) {
			firstStop = at
		}
	}
	if firstStop >= 0 {
		return Token{id, text[:firstStop], EndStopString}
	}
	ready := len(text)
	if !last {
		ready = t.possibleStop(text)
	}
	t.held = text[ready:]
	return Token{id, text[:ready], end}
}

// possibleStop returns the first place from which more text could complete a stop string, or the text's length.
func (t *textStream) possibleStop(text string) int {
	for at := range text {
		for _, stop := range t.stops {
			if strings.HasPrefix(stop, text[at:]) {
				return at
			}
		}
	}
	return len(text)
}
