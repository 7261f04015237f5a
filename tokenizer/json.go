package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/tenon/tenon/gguf"
	"github.com/tenon/tenon/internal/filekind"
	"github.com/tenon/tenon/internal/stablefile"
	"github.com/tenon/tenon/internal/textfile"
)

// Load reads a tokenizer.json, a folder that holds one, or the vocabulary of a GGUF file.
// The limits are those of [Parse] and [FromGGUF].
func Load(path string) (*Tokenizer, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "tokenizer.json")
	}
	t, err := load(path)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %s: %w", path, err)
	}
	return t, nil
}

func load(path string) (*Tokenizer, error) {
	file, err := stablefile.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var magic [4]byte
	if _, err := file.ReadAt(magic[:], 0); err == nil && string(magic[:]) == "GGUF" {
		model, err := gguf.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = model.Close() }()
		return fromGGUF(model.Metadata())
	} else if file.Size() > maxFileBytes {
		return nil, errTooLarge
	}
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err = cmp.Or(file.Check(), err); err != nil {
		return nil, err
	}
	return parse(content)
}

var errTooLarge = fmt.Errorf("the file is larger than the limit of %d MB", maxFileBytes/1_000_000)

// Parse reads the content of a tokenizer.json. The limits are 100 MB, 2²² tokens of up to 1,024 bytes, and 2²³ merges.
func Parse(content []byte) (*Tokenizer, error) {
	t, err := parse(content)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	return t, nil
}

type fileJSON struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *stepJSON
	PreTokenizer  *stepJSON `json:"pre_tokenizer"`
	PostProcessor *stepJSON `json:"post_processor"`
	Decoder       *stepJSON
	Model         *modelJSON
}

type modelJSON struct {
	Type          string
	Vocab, Merges json.RawMessage
	Dropout       float64
	Unknown       *string `json:"unk_token"`
	Continuation  string  `json:"continuing_subword_prefix"`
	EndOfWord     string  `json:"end_of_word_suffix"`
	FuseUnknown   bool    `json:"fuse_unk"`
	ByteFallback  bool    `json:"byte_fallback"`
	IgnoreMerges  bool    `json:"ignore_merges"`
	MaxCharacters *int    `json:"max_input_chars_per_word"`
}

func parse(content []byte) (*Tokenizer, error) {
	if len(content) > maxFileBytes {
		return nil, errTooLarge
	} else if kind := filekind.Impostor(content[:min(len(content), filekind.HeadSize)]); kind != "" {
		return nil, errors.New("this is " + kind)
	} else if bytes.Contains(content[:min(len(content), filekind.HeadSize)], []byte("\n\x05<unk>")) {
		return nil, errors.New("this is a SentencePiece model; use the tokenizer.json beside it")
	} else if !bytes.ContainsAny(content[:1], "{ \t\r\n") { // It may start with a byte-order mark.
		content = []byte(textfile.Decode(content))
	}
	var file fileJSON
	if err := json.Unmarshal(content, &file); err != nil {
		if errors.Is(json.NewDecoder(bytes.NewReader(content)).Decode(&struct{}{}), io.ErrUnexpectedEOF) {
			return nil, errors.New("the file is truncated")
		}
		return nil, fmt.Errorf("this is not a valid tokenizer.json: %w", err)
	} else if file.Model == nil {
		return nil, errors.New("this is not a tokenizer.json, as it has no model")
	}
	t := newTokenizer()
	if err := t.readModel(file.Model); err != nil {
		return nil, err
	} else if err := t.readSteps(&file); err != nil {
		return nil, err
	} else if err := t.readAddedTokens(file.AddedTokens); err != nil {
		return nil, err
	}
	return t, t.checkWrapping()
}

func (t *Tokenizer) readModel(m *modelJSON) error {
	switch { // Old files do not name their model's type.
	case m.Type != "":
	case m.Merges != nil:
		m.Type = "BPE"
	case m.MaxCharacters != nil:
		m.Type = "WordPiece"
	case bytes.HasPrefix(m.Vocab, []byte("[")):
		m.Type = "Unigram"
	default:
		m.Type = "WordLevel"
	}
	if m.Type != "BPE" && m.Type != "WordPiece" {
		return unsupported("the model %.50q", m.Type)
	}
	var ids map[string]int32
	if err := json.Unmarshal(m.Vocab, &ids); err != nil {
		return fmt.Errorf("the vocabulary: %w", err)
	} else if err := t.setModelTokens(ids); err != nil {
		return err
	}
	unknown := int32(noToken)
	if m.Unknown != nil {
		var found bool
		if unknown, found = ids[*m.Unknown]; !found {
			return fmt.Errorf("the vocabulary lacks the unk_token %.50q", *m.Unknown)
		}
	}
	if m.Type == "BPE" {
		return t.readBPE(m, unknown)
	} else if unknown == noToken || m.MaxCharacters == nil {
		return errors.New("a WordPiece model needs unk_token and max_input_chars_per_word")
	}
	w := &wordPiece{unknown: unknown, continuation: m.Continuation, maxCharacters: *m.MaxCharacters}
	for token := range ids {
		w.longestToken = max(w.longestToken, len(token))
	}
	t.model = w
	return nil
}

func (t *Tokenizer) readBPE(m *modelJSON, unknown int32) error {
	switch {
	case m.Dropout != 0:
		return unsupported("BPE with dropout")
	case m.Continuation != "":
		return unsupported("BPE with continuing_subword_prefix")
	case m.EndOfWord != "":
		return unsupported("BPE with end_of_word_suffix")
	}
	// A merge is a pair of strings or, in older files, one string with a space.
	var merges [][2]string
	var err error
	if opening, _, _ := bytes.Cut(m.Merges, []byte(`"`)); bytes.Count(opening, []byte("[")) == 1 {
		var lines []string
		err = json.Unmarshal(m.Merges, &lines)
		merges = splitMerges(lines)
	} else {
		err = json.Unmarshal(m.Merges, &merges)
	}
	if err != nil {
		return fmt.Errorf("the merges: %w", err)
	}
	b, err := newBPE(&t.vocabulary, merges, m.ByteFallback)
	if err != nil {
		return err
	}
	b.unknown, b.fuseUnknown, b.ignoreMerges = unknown, m.FuseUnknown, m.IgnoreMerges
	t.model = b
	return nil
}

func splitMerges(lines []string) [][2]string {
	merges := make([][2]string, 0, len(lines))
	for _, line := range lines {
		if left, right, _ := strings.Cut(line, " "); left != "#version:" {
			merges = append(merges, [2]string{left, right})
		}
	}
	return merges
}

// readAddedTokens numbers the tokens as Hugging Face does, which ignores the ids that the file gives them.
func (t *Tokenizer) readAddedTokens(tokens []addedToken) error {
	next := int32(len(t.ids))
	for _, token := range tokens {
		if token.Content == "" {
			continue
		}
		token.ID = next
		if id, found := t.ID(token.Content); found {
			token.ID = int32(id)
		} else if other := t.spelling(next); other != "" {
			return fmt.Errorf("the added token %.50q would get the id %d, which %.50q has", token.Content, next, other)
		}
		next = max(next, token.ID+1)
		if err := t.addToken(token); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tokenizer) checkWrapping() error {
	for _, id := range t.Wrap(nil) {
		if t.Token(id) == "" {
			return fmt.Errorf("the id %d is added to every text, but no token has it", id)
		}
	}
	return nil
}
