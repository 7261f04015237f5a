package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/tenon/tenon"
)

// pieceLength returns the most tokens of a prompt in one step. The CPU takes fewer while other requests wait, so that those keep moving.
func (e *engine) pieceLength(othersWait bool) int {
	if e.runner.onCPU && othersWait {
		return 64
	}
	return 512
}

func (r *request) decodes() bool { return len(r.pending) == 1 && !r.logits }

// step runs one step in the goroutine of the leader, a request that needs a result. It releases mu while the device works.
func (e *engine) step(leader *request) {
	e.stepping = true
	defer func() {
		e.stepping = false
		e.shrinkIfDue()
		e.stepped.Broadcast()
		e.wakeSuccessor()
	}()
	chosen := e.choose()
	defer clear(chosen)
	e.reserve(chosen)
	e.advance(leader, chosen, true)
	if e.runner.onCPU && len(e.requests) > 1 {
		e.unlocked(runtime.Gosched) // The callers that were woken would otherwise take a processor from the next step's workers.
	}
}

// choose serves the request that has waited longest. If it has a prompt, the step is a piece of that alone.
// Otherwise, and after each piece's worth of prompts, the step has one token for each request that is decoding.
func (e *engine) choose() []*request {
	chosen := e.chosen[:0]
	for _, r := range e.requests {
		if r.isRunnable() {
			chosen = append(chosen, r)
		}
	}
	e.chosen = chosen
	slices.SortStableFunc(chosen, func(a, b *request) int { return cmp.Compare(a.lastServed, b.lastServed) })
	count, piece := 1, e.pieceLength(len(chosen) > 1)
	if chosen[0].decodes() || e.promptRun >= piece && slices.ContainsFunc(chosen, (*request).decodes) {
		chosen = slices.DeleteFunc(chosen, func(r *request) bool { return !r.decodes() })
		count, e.promptRun = min(len(chosen), e.runner.maxSequences), 0
	} else {
		e.promptRun += min(len(chosen[0].pending), piece)
	}
	clear(chosen[count:])
	e.steps++
	for _, r := range chosen[:count] {
		r.lastServed = e.steps
	}
	return chosen[:count]
}

// advance runs a step for those of the requests that have not ended. If it fails, each is tried alone, so that an error reaches only its cause.
func (e *engine) advance(leader *request, requests []*request, mayRetry bool) {
	requests = slices.DeleteFunc(requests, func(r *request) bool { return r.done })
	if len(requests) == 0 {
		return
	}
	othersWait := slices.ContainsFunc(e.requests, func(r *request) bool { return r != requests[0] && r.isRunnable() })
	ctx, tokens := context.Background(), min(len(requests[0].pending), e.pieceLength(othersWait))
	if len(requests) == 1 && requests[0] == leader {
		ctx = leader.ctx
	}
	if requests[0].logits {
		tokens = min(tokens, e.runner.maxLogitRows)
	}
	e.runner.prepare(requests, tokens)
	var err error
	e.unlocked(func() { err = e.runner.run(ctx, e.pool.layers) })
	outOfMemory := errors.Is(err, tenon.ErrOutOfMemory)
	switch {
	case err == nil:
		for row, r := range requests {
			if !r.done {
				e.deliver(r, row, tokens)
			}
		}
	case ctx.Err() != nil:
		e.abort(leader, cancellation(ctx))
	case mayRetry && (outOfMemory || len(requests) > 1):
		if outOfMemory {
			e.releaseMemory()
		}
		for i := range requests {
			e.advance(leader, requests[i:i+1], false)
		}
	case outOfMemory:
		e.finish(requests[0], fmt.Errorf("lm: %w: %w", ErrCacheFull, err))
		e.releaseMemory()
	default:
		e.finish(requests[0], fmt.Errorf("lm: %w", err))
	}
}

// deliver gives a request what the step has made in its row.
func (e *engine) deliver(r *request, row, tokens int) {
	h := r.history
	h.tokens = append(h.tokens, r.pending[:tokens]...)
	if len(r.pending) == tokens && r.sampler != nil {
		e.deliverToken(r, e.runner.picks[row])
		return
	}
	if r.pending = r.pending[tokens:]; r.logits {
		r.results, e.runner.downloaded = append(r.results, result{logits: e.runner.downloaded}), nil
		r.signal()
	}
	if len(r.pending) == 0 {
		r.kept = len(h.tokens)
		e.finish(r, nil)
	}
}

func (e *engine) deliverToken(r *request, token int) {
	length := len(r.history.tokens)
	if token == notFinite {
		e.finish(r, e.notFinite(length-1))
		return
	}
	end := r.sampler.accept(token)
	r.results, r.pending = append(r.results, result{token: token, end: end, last: end != 0 || length == e.context}), append(r.pending[:0], token)
	if r.signal(); end != 0 {
		e.finish(r, nil)
	} else if length == e.context {
		e.finish(r, e.contextFull(length+1))
	}
}

func (e *engine) notFinite(position int) error {
	cause := "the weights may be damaged"
	if e.pool.decoder.cacheType == tenon.Float16 {
		cause += ", or the cache has overflowed float16, which FullPrecision avoids"
	}
	return fmt.Errorf("lm: %w at position %d; %s", ErrNotFinite, position, cause)
}
