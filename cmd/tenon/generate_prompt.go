package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/tenon/tenon/internal/textfile"
	"github.com/tenon/tenon/lm"
)

const maxPromptBytes = 64 << 20

// promptFlags holds the three ways to give a prompt.
type promptFlags struct {
	set              *pflag.FlagSet
	text, file, list string
	ids              []int // from the list
}

func (f *promptFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	flags.StringVar(&f.text, "prompt", "", "the `text` to continue")
	flags.StringVar(&f.file, "prompt-file", "", "a `file` with the text, or - for standard input")
	flags.StringVar(&f.list, "prompt-tokens", "", "the prompt as `ids`, such as 1,2,3; none is added to them")
}

// read checks that there is one prompt, and reads it from its file or its list.
func (f *promptFlags) read(in io.Reader) error {
	var given []string
	for _, name := range []string{"prompt", "prompt-file", "prompt-tokens"} {
		if f.set.Changed(name) {
			given = append(given, name)
		}
	}
	switch {
	case len(given) != 1:
		return usagef("give one of --prompt, --prompt-file and --prompt-tokens")
	case given[0] == "prompt-file":
		return f.readFile(in)
	case given[0] == "prompt-tokens":
		return f.parseList()
	}
	return nil
}

func (f *promptFlags) readFile(in io.Reader) error {
	if f.file != "-" {
		file, err := os.Open(f.file)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	content, err := io.ReadAll(io.LimitReader(in, maxPromptBytes+1))
	if err != nil {
		return err
	} else if len(content) > maxPromptBytes {
		return fmt.Errorf("%s is longer than the limit for a prompt, %d MiB", f.file, maxPromptBytes>>20)
	}
	f.text = textfile.Decode(content)
	// A stray NUL is text like any other. Binary files have many, and so has UTF-16 that lacks its mark.
	if zeros := strings.Count(f.text, "\x00"); zeros > 3 && zeros > len(f.text)/1000 {
		return fmt.Errorf("%s has %d NUL bytes, so it is not text, or is UTF-16 without a byte-order mark; save it as UTF-8", f.file, zeros)
	}
	return nil
}

func (f *promptFlags) parseList() error {
	for field := range strings.FieldsFuncSeq(strings.Trim(f.list, "[] "), func(c rune) bool { return c == ',' || unicode.IsSpace(c) }) {
		id, err := strconv.Atoi(field)
		if err != nil || id < 0 {
			return usagef("--prompt-tokens takes ids such as 1,2,3, and %.50q is none", field)
		}
		f.ids = append(f.ids, id)
	}
	if len(f.ids) == 0 {
		return usagef("--prompt-tokens is empty")
	}
	return nil
}

// encode returns the prompt's ids. A text gets the tokens that the model expects before it.
func (f *promptFlags) encode(model *lm.Model) ([]int, error) {
	if f.ids != nil {
		if largest, size := slices.Max(f.ids), model.Info().Vocabulary; largest >= size {
			return nil, usagef("--prompt-tokens has the id %d, but the model's vocabulary has %d tokens", largest, size)
		}
		return f.ids, nil
	}
	t, err := model.Tokenizer()
	if err != nil {
		return nil, fmt.Errorf("%w; give the prompt as --prompt-tokens", err)
	}
	ids := t.Encode(f.text)
	if len(ids) == 0 {
		return nil, usagef("the prompt is empty, and this model has no token to start a text with")
	}
	return ids, nil
}
