package lm

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
)

// A Token is one generated token.
type Token struct {
	ID int
	// Text is the text that the token completes, and the texts of all tokens add up to the continuation. It never ends inside a
	// character. Text that may become a stop string is held back until that is known. Special tokens and stop tokens
	// have no text of their own, and without a tokenizer no token has.
	Text string
	// End is set for the last token, unless an error follows it.
	End End
}

// An End says why generation ended.
type End int

// The reasons for an end.
const (
	EndStopToken End = iota + 1
	EndStopString
	EndMaxTokens
)

// String returns "stop token", "stop string" or "max tokens", and nothing for 0.
func (e End) String() string {
	if e < 0 || e > EndMaxTokens {
		return fmt.Sprintf("End(%d)", int(e))
	}
	return [...]string{EndStopToken: "stop token", EndStopString: "stop string", EndMaxTokens: "max tokens"}[e]
}

// Generate continues a text as it is, with no chat template. It is [Model.GenerateTokens] for the ids
// of [tokenizer.Tokenizer.Encode], so the text of a special token in the prompt becomes that token.
func (m *Model) Generate(ctx context.Context, prompt string, options ...GenerateOption) iter.Seq2[Token, error] {
	t, err := m.Tokenizer()
	if err != nil {
		return func(yield func(Token, error) bool) { yield(Token{}, err) }
	}
	return m.GenerateTokens(ctx, t.Encode(prompt), options...)
}

// GenerateTokens continues a prompt of at least one token. Each loop over the result is a request of its own, which yields every
// sampled token, a stop token too. An error comes last, with a zero Token; a cancelled context gives its own error.
//
// The loop may take its time or end early, and holds up no other request. Its cache is freed when it ends or ctx is cancelled.
func (m *Model) GenerateTokens(ctx context.Context, prompt []int, options ...GenerateOption) iter.Seq2[Token, error] {
	prompt = slices.Clone(prompt)
	return func(yield func(Token, error) bool) {
		m.generate(ctx, &history{temporary: true}, prompt, options, yield)
	}
}

func (m *Model) generate(ctx context.Context, h *history, prompt []int, options []GenerateOption, yield func(Token, error) bool) {
	g, err := m.readOptions(options)
	if err == nil && len(prompt) == 0 {
		err = errors.New("lm: the prompt has no tokens")
	}
	if err != nil {
		yield(Token{}, err)
		return
	} else if g.maxTokens == 0 {
		return
	}
	r := &request{history: h, pending: slices.Clone(prompt), sampler: newSampler(g, prompt, m.info.Vocabulary)}
	m.engine.submit(ctx, r)
	defer m.engine.leave(r)
	text := newTextStream(m.vocabulary.tokenizer, prompt, g.stopStrings)
	for {
		next, ok, err := m.engine.next(r)
		if !ok {
			yield(Token{}, err)
			return
		}
		token := text.add(next.token, next.end, next.last)
		if token.End != 0 {
			m.engine.leave(r) // The loop's body may then use the sequence.
		}
		if !yield(token, nil) || token.End != 0 {
			return
		}
	}
}

func (m *Model) readOptions(options []GenerateOption) (generation, error) {
	g := m.defaults
	g.seed = rand.Uint64()
	for _, option := range options {
		option(&g)
	}
	if err := g.check(); err != nil {
		return g, err
	}
	for _, text := range g.stopStrings {
		if _, err := m.Tokenizer(); err != nil {
			return g, fmt.Errorf("%w, and stop strings need one", err)
		} else if id, isSpecial := m.vocabulary.specialID(text); isSpecial {
			g.stopTokens = append(slices.Clip(g.stopTokens), id)
		}
	}
	return g, nil
}

// Logits yields a row of logits for each position of a text: row i has the scores for the token after tokens[i].
// The rows are computed a few at a time, so memory stays bounded if the loop does not keep them. An error comes last, with a nil row.
func (m *Model) Logits(ctx context.Context, tokens []int) iter.Seq2[[]float32, error] {
	tokens = slices.Clone(tokens)
	return func(yield func([]float32, error) bool) {
		r := &request{history: &history{temporary: true}, pending: tokens, logits: true}
		m.engine.submit(ctx, r)
		defer m.engine.leave(r)
		for position := 0; ; {
			next, ok, err := m.engine.next(r)
			if !ok {
				if err != nil {
					yield(nil, err)
				}
				return
			}
			for row := range slices.Chunk(next.logits, m.info.Vocabulary) {
				if slices.ContainsFunc(row, func(x float32) bool { return !isFinite(x) }) {
					yield(nil, m.engine.notFinite(position))
					return
				}
				if position++; !yield(row, nil) {
					return
				}
			}
		}
	}
}
