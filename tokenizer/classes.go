package tokenizer

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// A class is a set of the character classes that Hugging Face's tokenizers use. Those come from
// several versions of Unicode, so Go's own tables would give other ids for recent characters.
type class uint16

const (
	upper       class = 1 << iota // \p{Lu} and \p{Lt}
	lower                         // \p{Ll}
	caseless                      // \p{Lm} and \p{Lo}
	mark                          // \p{M}
	number                        // \p{N}
	digit                         // for the pre-tokeniser Digits
	punctuation                   // for BERT's pre-tokeniser
	control                       // what BERT's normaliser removes
	chinese                       // what it sets between spaces
	accent                        // what it strips
	decomposing                   // has a canonical decomposition
	combining                     // has a combining class other than 0
)

//go:embed classes.txt
var classesText string

type characterTable struct {
	classes   [unicode.MaxRune + 1]class
	lowercase map[rune]rune
}

var characters = sync.OnceValue(func() *characterTable {
	byName := map[string]class{
		"upper": upper, "lower": lower, "caseless": caseless, "mark": mark, "number": number, "digit": digit, "punctuation": punctuation,
		"control": control, "chinese": chinese, "accent": accent, "decomposing": decomposing, "combining": combining,
	}
	table := &characterTable{lowercase: map[rune]rune{}}
	for _, line := range strings.Split(strings.TrimSpace(classesText), "\n")[1:] {
		fields := strings.Fields(line)
		named := byName[fields[0]]
		for _, pair := range fields[1:] {
			first, second, _ := strings.Cut(pair, "-")
			a, _ := strconv.ParseInt(first, 16, 32)
			b, _ := strconv.ParseInt(second, 16, 32)
			if fields[0] == "lowercase" {
				table.lowercase[rune(a)] = rune(b)
				continue
			}
			for c := a; c <= b; c++ {
				table.classes[c] |= named
			}
		}
	}
	return table
})

func (c class) has(r rune) bool { return characters().classes[r]&c != 0 }
