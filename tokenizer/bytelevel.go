package tokenizer

import "strings"

// A byte-level vocabulary spells each byte as a visible character. A byte that is visible
// in Latin-1 is itself, and the others are the characters from U+0100 on, in order.
var characterOfByte, byteOfCharacter = func() (forward [256]rune, backward map[rune]byte) {
	backward = map[rune]byte{}
	spare := rune(0x100)
	for b := range rune(256) {
		forward[b] = b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			forward[b] = spare
			spare++
		}
		backward[forward[b]] = byte(b)
	}
	return forward, backward
}()

func spellBytes(text string) string {
	var spelt strings.Builder
	spelt.Grow(2 * len(text))
	for i := range len(text) {
		spelt.WriteRune(characterOfByte[text[i]])
	}
	return spelt.String()
}

// unspellBytes reverses spellBytes. A token that is not spelt in that way stays as it is.
func unspellBytes(token string) string {
	bytes := make([]byte, 0, len(token))
	for _, c := range token {
		b, found := byteOfCharacter[c]
		if !found {
			return token
		}
		bytes = append(bytes, b)
	}
	return string(bytes)
}
