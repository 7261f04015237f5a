// Package textfile reads text as editors and shells write it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Decode reads UTF-8, UTF-16 with a byte-order mark, or else Latin-1. Every line ends in "\n".
func Decode(content []byte) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(toUTF8(content))
}

func toUTF8(content []byte) string {
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if rest, found := bytes.CutPrefix(content, []byte(mark)); found {
			units := make([]uint16, len(rest)/2)
			for i := range units {
				units[i] = order.Uint16(rest[2*i:])
			}
			return string(utf16.Decode(units))
		}
	}
	// Each byte that is not UTF-8 is read by itself, so one stray byte spoils no other character.
	var text strings.Builder
	for content = bytes.TrimPrefix(content, []byte("\ufeff")); len(content) > 0; {
		c, size := utf8.DecodeRune(content)
		if size == 1 {
			c = rune(content[0])
		}
		text.WriteRune(c)
		content = content[size:]
	}
	return text.String()
}
