package tokenizer

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// A piece is text on its way to becoming words.
type piece struct {
	text    string
	atStart bool // whether it starts the whole text
}

// A splitter is a pre-tokeniser: it cuts a piece into smaller ones, and may rewrite them.
type splitter func(p piece, emit func(piece))

// A finder gives the start and end of each delimiter in a text, in order.
type finder func(text string) iter.Seq2[int, int]

// A behavior says what becomes of a delimiter, by its name in tokenizer.json.
type behavior string

const (
	removed            behavior = "Removed"
	isolated           behavior = "Isolated"
	contiguous         behavior = "Contiguous"
	mergedWithPrevious behavior = "MergedWithPrevious"
	mergedWithNext     behavior = "MergedWithNext"
)

func splitting(find finder, b behavior) splitter {
	return func(p piece, emit func(piece)) {
		done, lastEnd := 0, -1
		cut := func(at int) {
			if at > done {
				emit(piece{p.text[done:at], p.atStart && done == 0})
				done = at
			}
		}
		for start, end := range find(p.text) {
			switch b {
			case removed:
				cut(start)
				done = end
			case isolated:
				cut(start)
				cut(end)
			case mergedWithPrevious:
				cut(end)
			case mergedWithNext:
				cut(start)
			case contiguous:
				if start != lastEnd {
					cut(lastEnd)
					cut(start)
				}
				lastEnd = end
			}
		}
		cut(lastEnd)
		cut(len(p.text))
	}
}

func findString(delimiter string) finder {
	return func(text string) iter.Seq2[int, int] {
		return func(yield func(int, int) bool) {
			for end := 0; ; {
				i := strings.Index(text[end:], delimiter)
				if end += i + len(delimiter); i < 0 || !yield(end-len(delimiter), end) {
					return
				}
			}
		}
	}
}

func findCharacters(matches func(rune) bool) finder {
	return func(text string) iter.Seq2[int, int] {
		return func(yield func(int, int) bool) {
			for i, c := range text {
				if matches(c) && !yield(i, i+utf8.RuneLen(c)) {
					return
				}
			}
		}
	}
}

// These are the only regular expressions that are accepted. Each is known to take linear
// time, and to mean the same to regexp2 as to Oniguruma, the engine that Hugging Face uses.
const (
	gpt2Pattern   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Pattern  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	tekkenPattern = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|` +
		`\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

func findPattern(pattern string) finder {
	expression := regexp2.MustCompile(pattern, regexp2.OptionMaxBacktrackingStackSize(-1))
	return func(text string) iter.Seq2[int, int] {
		return func(yield func(int, int) bool) {
			runes := []rune(text)
			for i, c := range runes {
				runes[i] = representative(c)
			}
			index, offset := 0, 0
			offsetOf := func(target int) int {
				for ; index < target; index++ {
					_, size := utf8.DecodeRuneInString(text[offset:])
					offset += size
				}
				return offset
			}
			// Matching fails only at a limit on time or on the stack, and neither is set.
			_ = expression.FindRunesMatches(runes, -1, func(match regexp2.MatchView) bool {
				start, length, _ := match.GroupRange(0)
				return yield(offsetOf(start), offsetOf(start+length))
			})
		}
	}
}

// representative returns a character that the patterns treat as Hugging Face treats c, whatever Go's version of Unicode.
func representative(c rune) rune {
	switch {
	case c < utf8.RuneSelf, c == 'ſ': // A long s matches an s where case is ignored.
		return c
	case lower.has(c):
		return 'a'
	case upper.has(c):
		return 'A'
	case caseless.has(c):
		return 'あ'
	case mark.has(c):
		return '\u0301'
	case number.has(c):
		return '0'
	case unicode.IsSpace(c):
		return '\t'
	}
	return '#'
}

// prefixing puts a prefix before each piece that lacks it, or only before the one that starts the text.
func prefixing(prefix string, onlyAtStart bool) splitter {
	return func(p piece, emit func(piece)) {
		if (p.atStart || !onlyAtStart) && !strings.HasPrefix(p.text, prefix) {
			p.text = prefix + p.text
		}
		emit(p)
	}
}

func rewriting(change func(string) string) splitter {
	return func(p piece, emit func(piece)) { emit(piece{change(p.text), p.atStart}) }
}
