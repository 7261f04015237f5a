package tokenizer

import (
	"fmt"
	"slices"
	"unicode/utf8"
)

const noToken = -1

// A bpe is a byte-pair encoding: a word starts as characters, and the best pair of neighbours is merged until none can be.
type bpe struct {
	merges map[[2]int32]merge
	// joints holds the last character of the left token and the first of the right, for every merge.
	// No token spans any other pair of characters, so a word can be cut there.
	joints       map[[2]rune]bool
	byteTokens   [256]int32 // for characters that the vocabulary lacks
	unknown      int32
	fuseUnknown  bool // whether a run of unknown characters is one token
	ignoreMerges bool // whether a word that is in the vocabulary is taken whole
}

type merge struct {
	rank   int32 // the lowest goes first
	result int32
}

func newBPE(v *vocabulary, merges [][2]string, byteFallback bool) (*bpe, error) {
	if len(merges) > maxMerges {
		return nil, fmt.Errorf("there are %d merges, and the limit is %d", len(merges), maxMerges)
	}
	b := &bpe{merges: make(map[[2]int32]merge, len(merges)), joints: map[[2]rune]bool{}, unknown: noToken}
	for rank, pair := range merges {
		var ids [3]int32
		for i, token := range [...]string{pair[0], pair[1], pair[0] + pair[1]} {
			var found bool
			if ids[i], found = v.ids[token]; !found || token == "" {
				return nil, fmt.Errorf("the merge %.50q needs the token %.50q, which the vocabulary lacks", pair, token)
			}
		}
		b.merges[[2]int32{ids[0], ids[1]}] = merge{int32(rank), ids[2]}
		b.joints[joint(pair[0], pair[1])] = true
	}
	for i := range b.byteTokens {
		b.byteTokens[i] = noToken
		if id, found := v.ids[fmt.Sprintf("<0x%02X>", i)]; found && byteFallback {
			b.byteTokens[i] = id
		}
	}
	return b, nil
}

func joint(left, right string) [2]rune {
	last, _ := utf8.DecodeLastRuneInString(left)
	first, _ := utf8.DecodeRuneInString(right)
	return [2]rune{last, first}
}

func (b *bpe) encode(e *encoder, word string) {
	if b.ignoreMerges {
		if id, found := e.ids[word]; found && e.mayMake(id) {
			e.emit(id)
			return
		}
	}
	m := &e.merger
	m.model, m.encoder = b, e
	// As in Hugging Face, an unknown token waits for the next known character, even past byte tokens.
	unknownWaits := false
	for i, c := range word {
		character := word[i : i+utf8.RuneLen(c)]
		if id, found := e.ids[character]; found && e.mayMake(id) {
			if unknownWaits {
				m.add(b.unknown)
			}
			m.add(id)
			unknownWaits = false
		} else if !slices.ContainsFunc([]byte(character), func(c byte) bool { return b.byteTokens[c] == noToken }) {
			for _, c := range []byte(character) {
				m.add(b.byteTokens[c])
			}
		} else if b.unknown != noToken {
			if unknownWaits && !b.fuseUnknown {
				m.add(b.unknown)
			}
			unknownWaits = true
		}
	}
	if unknownWaits {
		m.add(b.unknown)
	}
	m.flush()
}

// A merger collects the symbols of a word, merges them, and emits the tokens.
type merger struct {
	model   *bpe
	encoder *encoder
	symbols []symbol
	queue   mergeQueue
}

// A symbol is a token in a linked list. One that was merged into the symbol before it has no token.
type symbol struct {
	id             int32
	previous, next int
}

func (m *merger) add(id int32) {
	const shortWord = 32 // Cutting a shorter word gains nothing.
	if n := len(m.symbols); n >= shortWord && !m.model.joints[joint(m.encoder.tokens[m.symbols[n-1].id], m.encoder.tokens[id])] {
		m.flush()
	}
	m.symbols = append(m.symbols, symbol{id, len(m.symbols) - 1, len(m.symbols) + 1})
}

// mergeAt returns the merge of a symbol with the next one, if there is such a merge.
func (m *merger) mergeAt(position int) (merge, bool) {
	if position < 0 || m.symbols[position].next == len(m.symbols) {
		return merge{}, false
	}
	left := m.symbols[position]
	found, exists := m.model.merges[[2]int32{left.id, m.symbols[left.next].id}]
	return found, exists && m.encoder.mayMake(found.result)
}

func (m *merger) offer(position int) {
	if found, exists := m.mergeAt(position); exists {
		m.queue.push(found.rank, position)
	}
}

func (m *merger) flush() {
	for position := range m.symbols {
		m.offer(position)
	}
	for !m.queue.empty() {
		rank, position := m.queue.pop()
		found, exists := m.mergeAt(position)
		if !exists || found.rank != rank {
			continue // One of the pair has been merged with another neighbour.
		}
		left := &m.symbols[position]
		right := &m.symbols[left.next]
		left.id, left.next, right.id = found.result, right.next, noToken
		if left.next < len(m.symbols) {
			m.symbols[left.next].previous = position
		}
		m.offer(left.previous)
		m.offer(position)
	}
	for position := 0; position < len(m.symbols); position = m.symbols[position].next {
		m.encoder.emit(m.symbols[position].id)
	}
	m.symbols = m.symbols[:0]
}
