package blockformat

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Package gguf's tests compare the widened values with Python's.

func TestDocsListEveryFormat(t *testing.T) {
	names, lengths, sizes := "| Format |", "| Values in a block |", "| Bytes |"
	for format := Q40; format <= IQ4XS; format++ {
		f := format.Spec()
		names, lengths, sizes = names+" "+f.Name+" |", fmt.Sprintf("%s %d |", lengths, f.Length), fmt.Sprintf("%s %d |", sizes, f.Bytes)
	}
	page, err := os.ReadFile("../../docs/text.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range []string{names, lengths, sizes} {
		if !strings.Contains(string(page), row) {
			t.Errorf("docs/text.md lacks the row %s", row)
		}
	}
}
