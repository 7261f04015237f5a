package lm

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
)

// A Sequence is a text whose cache lasts from one call to the next. It serves one call at a time, and a second gets an error.
type Sequence struct {
	model   *Model
	history *history
}

// NewSequence returns an empty sequence. Its cache is freed by [Sequence.Close], or some time after the sequence becomes garbage.
func (m *Model) NewSequence() *Sequence {
	q, e := &Sequence{m, &history{}}, m.engine
	runtime.AddCleanup(q, func(h *history) { e.cut(h, 0, true) }, q.history)
	return q
}

// Generate is [Model.GenerateTokens] with the sequence's cache. The prompt is the whole text so far. The cache is kept as far as its tokens
// agree with the prompt, so only the rest is computed. Afterwards it has the prompt and all but the last of the tokens that were yielded.
func (q *Sequence) Generate(ctx context.Context, prompt []int, options ...GenerateOption) iter.Seq2[Token, error] {
	prompt = slices.Clone(prompt)
	return func(yield func(Token, error) bool) {
		q.model.generate(ctx, q.history, prompt, options, yield)
		runtime.KeepAlive(q)
	}
}

// Feed adds tokens to the end of the sequence, and waits until they are in the cache. It does all the work of a
// generating step but the sampling, so it also serves to measure speed. After an error the sequence is as it was.
func (q *Sequence) Feed(ctx context.Context, tokens ...int) error {
	return q.model.Feed(ctx, []*Sequence{q}, [][]int{tokens})
}

// Feed is [Sequence.Feed] for several of the model's sequences, each with its own tokens. Those with one token share a step.
// It joins the errors of those that fail, and the others still get their tokens.
func (m *Model) Feed(ctx context.Context, sequences []*Sequence, tokens [][]int) (err error) {
	if len(sequences) != len(tokens) {
		return fmt.Errorf("lm: there are %d sequences, but %d lists of tokens", len(sequences), len(tokens))
	}
	requests := make([]*request, len(sequences))
	for i, q := range sequences {
		if q == nil || q.model != m {
			return fmt.Errorf("lm: sequence %d is not one of this model's", i)
		}
		requests[i] = &request{history: q.history, pending: tokens[i]}
	}
	m.engine.submit(ctx, requests...)
	for _, r := range requests {
		_, _, failure := m.engine.next(r)
		m.engine.leave(r)
		err = errors.Join(err, failure)
	}
	runtime.KeepAlive(sequences)
	return err
}

// Tokens returns the tokens that are in the cache.
func (q *Sequence) Tokens() []int { return q.model.engine.tokensOf(q.history) }

// Truncate keeps at most the first length tokens. A call that is using the sequence ends with an error.
func (q *Sequence) Truncate(length int) { q.model.engine.cut(q.history, max(length, 0), false) }

// Close frees the sequence's cache. Later calls, and one that is using it, end with [ErrClosed].
func (q *Sequence) Close() { q.model.engine.cut(q.history, 0, true) }
