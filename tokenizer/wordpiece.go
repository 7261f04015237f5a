package tokenizer

import "unicode/utf8"

// A wordPiece takes the longest token that starts a word, and then the longest that continues it, to its end.
type wordPiece struct {
	unknown       int32
	continuation  string // the prefix of a token that continues a word
	maxCharacters int    // a longer word is unknown
	longestToken  int    // in bytes
}

func (w *wordPiece) encode(e *encoder, word string) {
	before := len(e.output)
	if utf8.RuneCountInString(word) > w.maxCharacters || !w.cover(e, word) {
		e.output = e.output[:before]
		e.emit(w.unknown)
	}
}

// cover emits the tokens of a word, and reports whether they reach its end.
func (w *wordPiece) cover(e *encoder, word string) bool {
	var buffer [128]byte
	for prefix := ""; word != ""; prefix = w.continuation {
		length := min(len(word), w.longestToken)
		token := append(append(buffer[:0], prefix...), word[:length]...)
		for ; length > 0; length-- {
			if id, found := e.ids[string(token[:len(prefix)+length])]; found && e.mayMake(id) {
				e.emit(id)
				break
			}
		}
		if length == 0 {
			return false
		}
		word = word[length:]
	}
	return true
}
