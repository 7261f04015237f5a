package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A normalizer rewrites text before it is split. If continued is set, the text goes on from earlier text.
type normalizer func(text string, continued bool) string

func everywhere(change func(string) string) normalizer {
	return func(text string, _ bool) string { return change(text) }
}

func prepending(prefix string) normalizer {
	return func(text string, continued bool) string {
		if continued || text == "" {
			return text
		}
		return prefix + text
	}
}

func replacing(old, replacement string) normalizer {
	return func(text string, _ bool) string { return strings.ReplaceAll(text, old, replacement) }
}

func lowercase(text string) string {
	table := characters().lowercase
	// U+0130 is the only character whose lower case is two characters.
	return strings.Map(func(c rune) rune { return cmp.Or(table[c], c) }, strings.ReplaceAll(text, "\u0130", "i\u0307"))
}

func cleanText(text string) string {
	return strings.Map(func(c rune) rune {
		if control.has(c) {
			return -1
		} else if unicode.IsSpace(c) {
			return ' '
		}
		return c
	}, text)
}

func spaceChinese(text string) string {
	spaced := make([]byte, 0, len(text))
	for _, c := range text {
		if chinese.has(c) {
			spaced = append(utf8.AppendRune(append(spaced, ' '), c), ' ')
		} else {
			spaced = utf8.AppendRune(spaced, c)
		}
	}
	return string(spaced)
}

func stripAccents(text string) string { return string(slices.DeleteFunc(decompose(text), accent.has)) }

func nfd(text string) string { return string(decompose(text)) }

// decompose returns the text in NFD. It asks package norm about one character at a time, because on
// whole strings that package inserts U+034F after 30 marks, and knows characters that Hugging Face does not.
func decompose(text string) []rune {
	runes := make([]rune, 0, len(text))
	for _, c := range text {
		if decomposing.has(c) {
			runes = append(runes, []rune(norm.NFD.String(string(c)))...)
		} else {
			runes = append(runes, c)
		}
	}
	for start := 0; start < len(runes); start++ {
		end := start
		for end < len(runes) && combining.has(runes[end]) {
			end++
		}
		sortMarks(runes[start:end])
		start = end
	}
	return runes
}

// sortMarks sorts by combining class, stably and in linear time.
func sortMarks(marks []rune) {
	if slices.IsSortedFunc(marks, func(a, b rune) int { return cmp.Compare(combiningClass(a), combiningClass(b)) }) {
		return
	}
	var byClass [256][]rune
	for _, c := range marks {
		byClass[combiningClass(c)] = append(byClass[combiningClass(c)], c)
	}
	copy(marks, slices.Concat(byClass[:]...))
}

func combiningClass(c rune) uint8 {
	if !combining.has(c) {
		return 0
	}
	return norm.NFD.PropertiesString(string(c)).CCC()
}

func nfc(text string) string {
	if norm.NFC.QuickSpanString(text) == len(text) {
		return text
	}
	runes := decompose(text)
	composed, starter := runes[:0], -1
	for _, c := range runes {
		order, last := combiningClass(c), len(composed)-1
		if starter >= 0 && (starter == last || combiningClass(composed[last]) < order) {
			if both, found := compose(composed[starter], c); found {
				composed[starter] = both
				continue
			}
		}
		if order == 0 {
			starter = len(composed)
		}
		composed = append(composed, c)
	}
	return string(composed)
}

// compose returns the one character that is equivalent to two, if there is one.
func compose(first, second rune) (rune, bool) {
	if norm.NFC.PropertiesString(string(second)).BoundaryBefore() {
		return 0, false
	}
	text := norm.NFC.String(string([]rune{first, second}))
	both, size := utf8.DecodeRuneInString(text)
	return both, size == len(text) && decomposing.has(both)
}
