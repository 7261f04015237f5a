package tokenizer

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// An addedToken is found in the text as a whole, before the text is split into words.
type addedToken struct {
	ID         int32
	Content    string
	Special    bool
	Normalized bool // whether it is found after normalising
	SingleWord bool `json:"single_word"`
	StripLeft  bool `json:"lstrip"` // whether it takes in the white space before it
	StripRight bool `json:"rstrip"`
}

// controlPattern matches tokens that mark a turn by their form. Some models, such as DeepSeek's, do not list theirs as special.
var controlPattern = regexp.MustCompile(`^<[|｜].+[|｜]>$`)

// isGuarded reports whether plain text may not make the token.
func (a addedToken) isGuarded() bool { return a.Special || controlPattern.MatchString(a.Content) }

// addToken must be called after the normalisers are set.
func (t *Tokenizer) addToken(token addedToken) error {
	if token.SingleWord {
		return unsupported("single_word, on the added token %.50q,", token.Content)
	} else if err := t.setToken(token.ID, token.Content); err != nil {
		return err
	}
	t.addedIDs[token.Content], t.special[token.ID] = token.ID, token.Special
	text, among := token.Content, &t.rawTokens
	if token.Normalized {
		text, among = t.normalize(text, false), &t.normalizedTokens
	}
	among.add(text, token)
	t.addedTexts[token.ID] = text
	return nil
}

// A matcher finds added tokens, the leftmost first and then the longest. It is a trie whose root is node 0.
type matcher struct {
	starts     [256]bool // the bytes that start a token
	children   map[edge]int32
	ends       map[int32]addedToken // by node
	hasSpecial bool
}

type edge struct{ parent, label int32 }

func (m *matcher) add(text string, token addedToken) {
	if text == "" {
		return
	} else if m.children == nil {
		m.children, m.ends = map[edge]int32{}, map[int32]addedToken{}
	}
	var node int32
	for _, b := range []byte(text) {
		e := edge{node, int32(b)}
		if node = m.children[e]; node == 0 {
			node = int32(len(m.children) + 1)
			m.children[e] = node
		}
	}
	if earlier, taken := m.ends[node]; !taken || earlier.ID == token.ID || token.Special && !earlier.Special {
		m.ends[node] = token
	}
	m.starts[text[0]], m.hasSpecial = true, m.hasSpecial || token.isGuarded()
}

// longest returns the longest token that starts the text, and its length, which is 0 if there is none.
func (m *matcher) longest(text string) (token addedToken, length int) {
	if !m.starts[text[0]] {
		return token, 0
	}
	var node int32
	for i := range len(text) {
		if node = m.children[edge{node, int32(text[i])}]; node == 0 {
			break
		} else if found, ends := m.ends[node]; ends {
			token, length = found, i+1
		}
	}
	return token, length
}

// split passes on each added token of a passage and the text between them, in order.
func (m *matcher) split(p passage, onToken func(int32), onText func(passage)) {
	done, spaceEnd := 0, 0
	for next := 0; next < len(p.text); {
		token, length := m.longest(p.text[next:])
		start, end := next, next+length
		next += max(length, 1)
		if length == 0 || p.plain != nil && slices.Contains(p.plain[start:end], true) && token.isGuarded() {
			continue
		}
		if token.StripLeft && done < start {
			start = done + len(strings.TrimRightFunc(p.text[done:start], unicode.IsSpace))
		}
		if token.StripRight {
			spaceEnd = len(p.text) - len(strings.TrimLeftFunc(p.text[max(end, spaceEnd):], unicode.IsSpace))
			end = spaceEnd
		}
		if done < start {
			onText(p.slice(done, start))
		}
		onToken(token.ID)
		done = end
	}
	if done < len(p.text) {
		onText(p.slice(done, len(p.text)))
	}
}
