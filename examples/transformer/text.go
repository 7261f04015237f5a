package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/tenon/tenon/internal/textfile"
)

// readText returns a file's kinds of character, and each character's place among them.
func readText(path string) (alphabet []rune, codes []int, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	text, known := textfile.Decode(content), map[rune]int{}
	if strings.ContainsRune(text, 0) {
		return nil, nil, fmt.Errorf("%s is not text: it has NUL bytes", path)
	}
	for _, c := range text {
		if _, ok := known[c]; !ok {
			known[c], alphabet = len(alphabet), append(alphabet, c)
		}
		codes = append(codes, known[c])
	}
	return alphabet, codes, nil
}
