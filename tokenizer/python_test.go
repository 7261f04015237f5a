package tokenizer

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tenon/tenon/internal/need"
)

// A pythonCase is a text with the results of the tokenizers package, from testdata/write_cases.py.
type pythonCase struct {
	Text, Decoded string
	IDs, Plain    []int
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestTrainedAgainstPython(t *testing.T) {
	compareFolders(t, need.Path(t, need.Text, "TENON_TEXT_CASES", "trained"))
}

func TestPublishedAgainstPython(t *testing.T) {
	compareFolders(t, need.Path(t, need.Hub, "TENON_TEXT_CASES", "hub"))
}

func compareFolders(t *testing.T, root string) {
	folders := must(os.ReadDir(root))
	if len(folders) == 0 {
		t.Fatalf("%s is empty", root)
	}
	for _, folder := range folders {
		var cases []pythonCase
		if err := json.Unmarshal(must(os.ReadFile(filepath.Join(root, folder.Name(), "cases.json"))), &cases); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"tokenizer.json", "vocabulary.gguf"} {
			path := filepath.Join(root, folder.Name(), name)
			if _, err := os.Stat(path); err == nil {
				t.Run(folder.Name()+"/"+name, func(t *testing.T) { compare(t, path, cases) })
			}
		}
	}
}

func compare(t *testing.T, path string, cases []pythonCase) {
	t.Parallel()
	tokenizer, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	wrong := 0
	check := func(what, text string, got, want []int) {
		if !slices.Equal(got, want) {
			if wrong++; wrong <= 3 {
				same := 0
				for same < min(len(got), len(want)) && got[same] == want[same] {
					same++
				}
				near := func(ids []int) []int { return ids[max(0, same-4):min(len(ids), same+6)] }
				t.Errorf("%s of %+.60q, near token %d: got %v %+q, want %v %+q",
					what, text, same, near(got), tokenizer.Decode(near(got)), near(want), tokenizer.Decode(near(want)))
			}
		}
	}
	for _, c := range cases {
		check("the ids", c.Text, tokenizer.Encode(c.Text), c.IDs)
		check("the ids as plain text", c.Text, tokenizer.EncodeParts(Part{Text: c.Text}), c.Plain)
		var decoded strings.Builder
		d := tokenizer.NewDecoder()
		for _, id := range c.IDs {
			text := d.Add(id)
			if decoded.WriteString(text); !utf8.ValidString(text) {
				t.Fatalf("decoding %+q split a character", c.Text)
			}
		}
		if got := decoded.String() + d.Flush(); got != c.Decoded {
			if wrong++; wrong <= 3 {
				t.Errorf("decoded %+.100q, want %+.100q", got, c.Decoded)
			}
		}
	}
	if wrong > 0 || len(cases) == 0 {
		t.Errorf("%d wrong results in %d cases", wrong, len(cases))
	}
}
