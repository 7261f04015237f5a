package tokenizer

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// A decoding says how tokens become text.
type decoding struct {
	steps        []func(token string, isFirst bool) string // applied to each token in turn
	byteLevel    bool
	byteFallback bool
	strip        string // is removed once from the start of the text
}

// Decode returns the text of ids, with that of special tokens. An id that no token has gives no text.
// Bytes that are not UTF-8 become U+FFFD.
func (t *Tokenizer) Decode(ids []int) string {
	var text strings.Builder
	d := t.NewDecoder()
	for _, id := range ids {
		text.WriteString(d.Add(id))
	}
	return text.String() + d.Flush()
}

// A Decoder turns ids into text as they arrive, and never splits a UTF-8 character. What it returns adds up to the
// result of [Tokenizer.Decode]. It is for one goroutine at a time.
//
// Some tokenizers drop the space that starts a text. To continue a prompt, add the prompt's ids first.
type Decoder struct {
	tokenizer         *Tokenizer
	pending           string // the start of a character
	hasToken, hasText bool
}

// NewDecoder returns a decoder at the start of a text.
func (t *Tokenizer) NewDecoder() *Decoder { return &Decoder{tokenizer: t} }

// Add takes the next id, and returns the text that it completes, which may be empty.
func (d *Decoder) Add(id int) string {
	rules, token := &d.tokenizer.decoding, d.tokenizer.Token(id)
	if token == "" {
		return ""
	}
	if text, added := d.tokenizer.addedTexts[int32(id)]; added {
		token = text
	}
	// An added token is not spelt in bytes, unless the model has it too.
	if _, inModel := d.tokenizer.ids[token]; rules.byteLevel && inModel {
		token = unspellBytes(token)
	}
	for _, step := range rules.steps {
		token = step(token, !d.hasToken)
	}
	if rules.byteFallback && len(token) == len("<0x00>") && strings.HasPrefix(token, "<0x") && token[5] == '>' {
		if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
			token = string([]byte{byte(b)})
		}
	}
	d.hasToken = true
	text := d.pending + token
	end := max(0, len(text)-utf8.UTFMax+1)
	for end < len(text) && utf8.FullRuneInString(text[end:]) {
		end++
	}
	d.pending = text[end:]
	return d.finish(text[:end])
}

// Flush ends the text. It returns U+FFFD for a character that was left unfinished, and otherwise nothing.
func (d *Decoder) Flush() string {
	text := d.pending
	d.pending = ""
	return d.finish(text)
}

func (d *Decoder) finish(text string) string {
	text = replaceInvalid(text, d.tokenizer.decoding.byteFallback)
	if text != "" && !d.hasText {
		d.hasText = true
		return strings.TrimPrefix(text, d.tokenizer.decoding.strip)
	}
	return text
}

// replaceInvalid puts U+FFFD for each stray byte, and for each unfinished character or, with eachByte, for each of its bytes.
func replaceInvalid(text string, eachByte bool) string {
	if utf8.ValidString(text) {
		return text
	}
	var valid strings.Builder
	for text != "" {
		c, size := utf8.DecodeRuneInString(text)
		for !eachByte && size < len(text) && !utf8.FullRuneInString(text[:size+1]) {
			size++
		}
		valid.WriteRune(c)
		text = text[size:]
	}
	return valid.String()
}

func decodeReplacing(old, replacement string) func(string, bool) string {
	return func(token string, _ bool) string { return strings.ReplaceAll(token, old, replacement) }
}

func decodeMetaspace(space string, dropFromFirst bool) func(string, bool) string {
	return func(token string, isFirst bool) string {
		if isFirst && dropFromFirst {
			return strings.ReplaceAll(token, space, "")
		}
		return strings.ReplaceAll(token, space, " ")
	}
}

func decodeSpaced(token string, isFirst bool) string {
	if isFirst {
		return token
	}
	return " " + token
}

func decodeWordPiece(continuation string) func(string, bool) string {
	return func(token string, isFirst bool) string {
		if rest, continues := strings.CutPrefix(token, continuation); continues && !isFirst {
			return rest
		}
		return decodeSpaced(token, isFirst)
	}
}

// wordPieceCleanup lists the replacements that take the space from before English punctuation and contractions.
var wordPieceCleanup = [][2]string{
	{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"},
	{" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
}
