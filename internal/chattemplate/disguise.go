package chattemplate

import (
	"strings"
	"unicode"

	"github.com/tenon/tenon/tokenizer"
)

// firstStandIn starts the planes that Unicode has left almost empty.
const firstStandIn = 0x40000

// A disguise replaces characters by stand-ins that the input does not have, so that they can be told apart in the output.
// White space keeps its form, so that trimming works as before.
type disguise struct {
	taken              map[rune]bool
	standIns, original map[rune]rune
	next               rune
	exhausted          bool
}

func newDisguise(in input) *disguise {
	d := &disguise{taken: map[rune]bool{}, standIns: map[rune]rune{}, original: map[rune]rune{}, next: firstStandIn}
	take := func(text string) string {
		for _, c := range text {
			if c >= firstStandIn {
				d.taken[c] = true
			}
		}
		return text
	}
	in.withContents(take).withLiterals(take)
	return d
}

func (d *disguise) hide(text string) string {
	return strings.Map(func(c rune) rune {
		if isSpace(c) {
			return c
		} else if d.standIns[c] == 0 {
			for d.taken[d.next] {
				d.next++
			}
			d.standIns[c], d.original[d.next] = d.next, c
			d.exhausted = d.next > unicode.MaxRune
			d.next++
		}
		return d.standIns[c]
	}, text)
}

func (d *disguise) reveal(text string) string {
	return strings.Map(func(c rune) rune {
		if original, isStandIn := d.original[c]; isStandIn {
			return original
		}
		return c
	}, text)
}

// parts reveals a text. Either its stand-ins or its other characters may make special tokens, and white space always may.
func (d *disguise) parts(text string, trustStandIns bool) (parts []tokenizer.Part) {
	start, trusted := 0, true
	for i, c := range text {
		_, isStandIn := d.original[c]
		if trusts := isStandIn == trustStandIns || isSpace(c); trusts != trusted {
			parts = append(parts, tokenizer.Part{Text: d.reveal(text[start:i]), AllowSpecial: trusted})
			start, trusted = i, trusts
		}
	}
	return append(parts, tokenizer.Part{Text: d.reveal(text[start:]), AllowSpecial: trusted})
}
