package lm

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tenon/tenon/tokenizer"
)

func textOf(tokens []Token) (text string) {
	for _, token := range tokens {
		text += token.Text
	}
	return text
}

func TestTextStream(t *testing.T) {
	words, err := tokenizer.FromGGUF((&ggufModel{metadata: object{}}).withByteVocabulary().metadata)
	must(t, err)
	for _, c := range []struct {
		text  string
		stops []string
		want  string // each token's text, and the end
	}{
		{"é€", nil, "|é|||€|max tokens"},
		{"x<s>y", nil, "x||y|max tokens"},
		{"xSTOPy", []string{"STOP"}, "x|||||stop string"},
		{"SSTSTOP", []string{"STOP"}, "|S||ST||||stop string"},
		{"xST", []string{"STOP"}, "x||ST|max tokens"},
		{"xabc", []string{"b"}, "x|a|stop string"},
		{"xab", []string{"b", "xab"}, "||stop string"},
		{"éèx", []string{"èx"}, "|é||||stop string"},
	} {
		stream, ids, got := newTextStream(words, nil, c.stops), words.Encode(c.text)[1:], ""
		for i, id := range ids {
			var end End
			if i == len(ids)-1 {
				end = EndMaxTokens
			}
			token := stream.add(id, end, end != 0)
			if got += token.Text + "|" + token.End.String(); token.End != 0 {
				break
			}
		}
		if got != c.want {
			t.Errorf("%q with the stops %q gave %q, not %q", c.text, c.stops, got, c.want)
		}
	}
}

func TestGeneratedText(t *testing.T) {
	eachDevice(t, "llama3", func(t *testing.T, m *Model) {
		words, err := m.Tokenizer()
		must(t, err)
		generate := func(options ...GenerateOption) ([]Token, error) {
			return collect(m.Generate(t.Context(), "ab ", append(exactly(150, Temperature(2), Seed(1)), options...)...))
		}
		tokens, err := generate()
		must(t, err)
		var ids, plain []int
		for i, token := range tokens {
			if ids = append(ids, token.ID); !words.IsSpecial(token.ID) {
				plain = append(plain, token.ID)
			}
			if !utf8.ValidString(token.Text) || (token.End == EndMaxTokens) != (i == 149) {
				t.Errorf("token %d is %+v", i, token)
			}
		}
		whole := textOf(tokens)
		if whole != words.Decode(plain) || !slices.Equal(ids, generateIDs(t, m, []int{startID, 259, ' '}, 150, Temperature(2), Seed(1))) {
			t.Errorf("the text is %q, for the ids %v", whole, ids)
		}
		check := func(option GenerateOption, text string, end End) {
			t.Helper()
			got, err := generate(option)
			must(t, err)
			if textOf(got) != text || got[len(got)-1].End != end {
				t.Errorf("got %q and %v, not %q and %v", textOf(got), got[len(got)-1].End, text, end)
			}
		}
		stop := string([]rune(whole)[40:45])
		check(StopStrings("never", stop), whole[:strings.Index(whole, stop)], EndStopString)
		check(StopTokens(plain[30]), words.Decode(plain[:slices.Index(plain, plain[30])]), EndStopToken)

		// A full context loses no text that was held back.
		tokens, err = generate(MaxTokens(1000))
		if !errors.Is(err, ErrContextFull) || len(tokens) != 158 {
			t.Errorf("got %d tokens, and %v", len(tokens), err)
		}
		held, _ := generate(MaxTokens(1000), StopStrings(textOf(tokens)+"more"))
		if fmt.Sprint(textOf(held[:157]), "|", held[157].Text) != "|"+textOf(tokens) {
			t.Errorf("the last token has %q", held[157].Text)
		}
	}, MaxContext(160))
}
