package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A stepJSON holds the settings of any normaliser, pre-tokeniser, post-processor or decoder.
type stepJSON struct {
	Type string
	// A Sequence has one of these.
	Normalizers, Pretokenizers, Processors, Decoders []*stepJSON

	Pattern                               struct{ String, Regex string }
	Content, Prepend, Replacement, Prefix string
	Behavior                              behavior
	Invert, Lowercase, Cleanup            bool
	Start, Stop                           int
	Split                                 *bool
	CleanText                             bool   `json:"clean_text"`
	HandleChinese                         bool   `json:"handle_chinese_chars"`
	StripAccents                          *bool  `json:"strip_accents"`
	AddPrefixSpace                        *bool  `json:"add_prefix_space"`
	UseRegex                              *bool  `json:"use_regex"`
	PrependScheme                         string `json:"prepend_scheme"`
	IndividualDigits                      bool   `json:"individual_digits"`

	Cls, Sep      [2]any // a token and its id
	Single        []struct{ SpecialToken, Sequence *struct{ ID string } }
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
}

// flatten returns the steps that a step stands for, in order.
func (s *stepJSON) flatten() (steps []*stepJSON) {
	if s == nil {
		return nil
	} else if s.Type != "Sequence" {
		return []*stepJSON{s}
	}
	for _, inner := range slices.Concat(s.Normalizers, s.Pretokenizers, s.Processors, s.Decoders) {
		steps = append(steps, inner.flatten()...)
	}
	return steps
}

func boolOr(setting *bool, otherwise bool) bool {
	if setting == nil {
		return otherwise
	}
	return *setting
}

func (t *Tokenizer) readSteps(file *fileJSON) error {
	normalizers, splitters, processors, decoders := file.Normalizer.flatten(), file.PreTokenizer.flatten(), file.PostProcessor.flatten(), file.Decoder.flatten()
	if n := max(len(normalizers), len(splitters), len(processors), len(decoders)); n > maxSteps {
		return fmt.Errorf("a Sequence has %d steps, and the limit is %d", n, maxSteps)
	}
	var err error
	for _, s := range normalizers {
		err = cmp.Or(err, t.readNormalizer(s))
	}
	for i, s := range splitters {
		// Hugging Face finds the first piece by its offset in the original text, which is not tracked through other steps.
		if s.PrependScheme == "first" && (i > 0 || slices.ContainsFunc(normalizers, (*stepJSON).mayRemoveText)) {
			err = cmp.Or(err, unsupported(`the prepend_scheme "first", after a step that splits or removes text,`))
		}
		if i > 0 && splitters[i-1].Type == "ByteLevel" {
			err = cmp.Or(err, unsupported("the pre-tokenizer %.50q, after ByteLevel,", s.Type))
		}
		err = cmp.Or(err, t.readSplitter(s))
	}
	for _, s := range processors {
		err = cmp.Or(err, t.readProcessor(s))
	}
	if file.Decoder == nil {
		t.decoding.steps = append(t.decoding.steps, decodeSpaced)
	}
	for i, s := range decoders {
		err = cmp.Or(err, t.decoding.read(s, decoders[:i]))
	}
	return err
}

func (s *stepJSON) mayRemoveText() bool {
	return s.Type == "BertNormalizer" || s.Type == "Replace" && (s.Pattern.String != " " || s.Content == "")
}

func (t *Tokenizer) readNormalizer(s *stepJSON) error {
	addIf := func(wanted bool, change func(string) string) {
		if wanted {
			t.normalizers = append(t.normalizers, everywhere(change))
		}
	}
	switch s.Type {
	case "NFC":
		addIf(true, nfc)
	case "NFD":
		addIf(true, nfd)
	case "Lowercase":
		addIf(true, lowercase)
	case "BertNormalizer":
		addIf(s.CleanText, cleanText)
		addIf(s.HandleChinese, spaceChinese)
		addIf(boolOr(s.StripAccents, s.Lowercase), stripAccents)
		addIf(s.Lowercase, lowercase)
	case "Prepend":
		t.normalizers = append(t.normalizers, prepending(s.Prepend))
	case "Replace":
		t.normalizers = append(t.normalizers, replacing(s.Pattern.String, s.Content))
		return s.checkReplace("normalizer")
	default:
		return unsupported("the normalizer %.50q", s.Type)
	}
	return nil
}

// checkReplace accepts only a replacement of a fixed string that does not make the text longer in characters.
func (s *stepJSON) checkReplace(kind string) error {
	if s.Pattern.String == "" {
		return unsupported("the %s Replace, with the regular expression %#.200q,", kind, s.Pattern.Regex)
	} else if utf8.RuneCountInString(s.Content) > utf8.RuneCountInString(s.Pattern.String) {
		return unsupported("the %s Replace, with content that is longer than its pattern,", kind)
	}
	return nil
}

func (t *Tokenizer) readSplitter(s *stepJSON) error {
	add := func(steps ...splitter) { t.splitters = append(t.splitters, steps...) }
	switch s.Type {
	case "ByteLevel":
		if boolOr(s.AddPrefixSpace, true) {
			add(prefixing(" ", false))
		}
		if boolOr(s.UseRegex, true) {
			add(splitting(findPattern(gpt2Pattern), isolated))
		}
		add(rewriting(spellBytes))
	case "Digits":
		if s.IndividualDigits {
			add(splitting(findCharacters(digit.has), isolated))
		} else {
			add(splitting(findCharacters(digit.has), contiguous))
		}
	case "BertPreTokenizer":
		add(splitting(findCharacters(unicode.IsSpace), removed), splitting(findCharacters(punctuation.has), isolated))
	case "Metaspace":
		scheme, err := s.metaspaceScheme()
		if err != nil {
			return err
		}
		add(rewriting(strings.NewReplacer(" ", s.Replacement).Replace))
		if scheme != "never" {
			add(prefixing(s.Replacement, scheme == "first"))
		}
		if boolOr(s.Split, true) {
			add(splitting(findString(s.Replacement), mergedWithNext))
		}
	case "Split":
		switch {
		case s.Invert:
			return unsupported("the pre-tokenizer Split, with invert,")
		case !slices.Contains([]behavior{removed, isolated, contiguous, mergedWithPrevious, mergedWithNext}, s.Behavior):
			return unsupported("the pre-tokenizer Split, with the behavior %.50q,", s.Behavior)
		case s.Pattern.String != "":
			add(splitting(findString(s.Pattern.String), s.Behavior))
		case slices.Contains([]string{gpt2Pattern, llama3Pattern, qwen2Pattern, tekkenPattern}, s.Pattern.Regex):
			add(splitting(findPattern(s.Pattern.Regex), s.Behavior))
		default:
			return unsupported("the pre-tokenizer Split, with the regular expression %#.200q,", s.Pattern.Regex)
		}
	default:
		return unsupported("the pre-tokenizer %.50q", s.Type)
	}
	return nil
}

func (s *stepJSON) metaspaceScheme() (string, error) {
	scheme := cmp.Or(s.PrependScheme, "always")
	if utf8.RuneCountInString(s.Replacement) != 1 {
		return "", errors.New("the replacement of Metaspace is not one character")
	} else if !slices.Contains([]string{"always", "first", "never"}, scheme) {
		return "", unsupported("the prepend_scheme %.50q", scheme)
	} else if !boolOr(s.AddPrefixSpace, true) {
		return "never", nil
	}
	return scheme, nil
}

func (t *Tokenizer) readProcessor(s *stepJSON) error {
	if s.Type == "ByteLevel" { // It changes only offsets.
		return nil
	} else if len(t.Wrap(nil)) > 0 {
		return unsupported("the post-processor %.50q, after another that adds tokens,", s.Type)
	}
	switch s.Type {
	case "BertProcessing", "RobertaProcessing":
		first, hasFirst := s.Cls[1].(float64)
		last, hasLast := s.Sep[1].(float64)
		if !hasFirst || !hasLast {
			return fmt.Errorf("%s needs cls and sep", s.Type)
		}
		t.prefix, t.suffix = []int{int(first)}, []int{int(last)}
		return nil
	case "TemplateProcessing":
		return t.readTemplate(s)
	}
	return unsupported("the post-processor %.50q", s.Type)
}

func (t *Tokenizer) readTemplate(s *stepJSON) error {
	side, texts := &t.prefix, 0
	for _, item := range s.Single {
		if item.Sequence != nil && item.Sequence.ID == "A" {
			side, texts = &t.suffix, texts+1
			continue
		} else if item.SpecialToken == nil {
			return errors.New("the template for one text holds something other than that text and special tokens")
		}
		token, found := s.SpecialTokens[item.SpecialToken.ID]
		if !found {
			return fmt.Errorf("the template does not define the special token %.50q", item.SpecialToken.ID)
		} else if *side = append(*side, token.IDs...); len(*side) > maxWrapping {
			return fmt.Errorf("the template adds more tokens than the limit of %d", maxWrapping)
		}
	}
	if texts != 1 {
		return unsupported("a template that holds the text %d times", texts)
	}
	return nil
}

// read adds a decoder. It accepts only the orders of steps that can be applied to one token at a time.
func (d *decoding) read(s *stepJSON, earlier []*stepJSON) error {
	previous := ""
	if len(earlier) > 0 {
		previous = earlier[len(earlier)-1].Type
	}
	follows := func(types ...string) bool { return slices.Contains(types, previous) }
	switch {
	case s.Type == "ByteLevel" && follows(""):
		d.byteLevel = true
	case s.Type == "Replace" && follows("", "Replace"):
		d.steps = append(d.steps, decodeReplacing(s.Pattern.String, s.Content))
		return s.checkReplace("decoder")
	case s.Type == "ByteFallback" && follows("", "Replace"):
		d.byteFallback = true
	case s.Type == "Fuse" && !follows("Strip"):
	case s.Type == "Strip" && follows("Fuse") && s.Start >= 0 && s.Start <= 1 && s.Stop == 0:
		d.strip = strings.Repeat(s.Content, s.Start)
	case s.Type == "Metaspace" && follows(""):
		scheme, err := s.metaspaceScheme()
		d.steps = append(d.steps, decodeMetaspace(s.Replacement, scheme != "never"))
		return err
	case s.Type == "WordPiece" && follows(""):
		d.steps = append(d.steps, decodeWordPiece(s.Prefix))
		if s.Cleanup {
			for _, pair := range wordPieceCleanup {
				d.steps = append(d.steps, decodeReplacing(pair[0], pair[1]))
			}
		}
	case previous != "":
		return unsupported("the decoder %.50q, with these settings and after %s,", s.Type, previous)
	default:
		return unsupported("the decoder %.50q", s.Type)
	}
	return nil
}
