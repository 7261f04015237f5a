package lm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tenon/tenon"
)

// An engine runs the requests of many goroutines in shared steps. It has no goroutine of its own. A caller that finds no result
// waiting runs the next step for everyone, unless another already does. So a lone request never waits for a thread to
// wake, and a caller that is busy elsewhere holds nobody up.
type engine struct {
	context int
	runner  *runner // only for the goroutine that has set stepping, or under mu while none has

	mu        sync.Mutex
	pool      pagePool
	requests  []*request // that have work left
	stepping  bool
	stepped   sync.Cond
	steps     uint64
	promptRun int // tokens of prompts since the last decoding step
	chosen    []*request
	closed    bool

	// The pool shrinks when it has been too large for shrinkAfter.
	shrinkTimer *time.Timer
	shrinkDue   bool
	peakPages   int // the most in use since the timer started
}

const shrinkAfter = time.Second

// A request adds tokens to a history. It may ask for their logits, or for more tokens to be sampled.
type request struct {
	history *history
	pending []int // tokens that are not in the cache yet
	logits  bool
	sampler *sampler

	results []result
	done    bool
	err     error // comes after the results
	// kept is how many tokens stay in the history when the caller leaves. It leaves out those that ran ahead of the caller.
	kept int

	ctx         context.Context
	stopWatch   func() bool
	wake        chan struct{}
	waiting     bool
	lastServed  uint64 // a step's number
	promptCount int
}

// A result is a sampled token, or the logits of some positions.
type result struct {
	token  int
	end    End
	last   bool // no token follows, because of an end or a full context
	logits []float32
}

// maxAhead is how many tokens a request may get before its caller takes them. It then sits out until the caller is back.
const maxAhead = 32

func (r *request) isRunnable() bool {
	return len(r.results) == 0 || !r.logits && len(r.results) < maxAhead
}

func (r *request) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func newEngine(dev *tenon.Device, d *decoder, contextLength, cacheBytes int) *engine {
	e := &engine{context: contextLength, runner: newRunner(dev, d)}
	e.pool = pagePool{device: dev, decoder: d, layers: make([]*tenon.Tensor, len(d.layers)), pageBytes: pageLength * d.cacheBytesPerToken()}
	if e.pool.limit = math.MaxInt32; cacheBytes > 0 {
		e.pool.limit = min(cacheBytes/e.pool.pageBytes, math.MaxInt32)
	}
	e.stepped.L = &e.mu
	return e
}

// submit starts requests, which can then share their first step. One with a sampler gives its whole prompt, and reuses what the
// history has of it. A request that cannot start gets its error from next. The caller must call leave for each.
func (e *engine) submit(ctx context.Context, requests ...*request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range requests {
		r.ctx, r.wake, r.lastServed = ctx, make(chan struct{}, 1), e.steps
		if r.err = e.check(r); r.err != nil || len(r.pending) == 0 {
			r.done = true
			continue
		}
		h := r.history
		if h.user, r.kept = r, len(h.tokens); r.sampler != nil {
			shared := 0
			for shared < min(len(h.tokens), len(r.pending)-1) && h.tokens[shared] == r.pending[shared] {
				shared++
			}
			e.truncate(h, shared)
			r.kept, r.promptCount, r.pending = len(r.pending), len(r.pending), r.pending[shared:]
		}
		e.requests = append(e.requests, r)
		if ctx.Done() != nil { // This frees the cache even if the caller never comes back.
			r.stopWatch = context.AfterFunc(ctx, func() {
				e.mu.Lock()
				defer e.mu.Unlock()
				e.abort(r, cancellation(ctx))
			})
		}
	}
}

// cancellation returns an error that matches both a context's error and its cause.
func cancellation(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

func (e *engine) check(r *request) error {
	length, vocabulary := len(r.pending), e.pool.decoder.vocabulary
	if r.sampler == nil {
		length += len(r.history.tokens)
	}
	switch {
	case e.closed:
		return fmt.Errorf("lm: the model is %w", ErrClosed)
	case r.history.closed:
		return fmt.Errorf("lm: the sequence is %w", ErrClosed)
	case r.history.user != nil:
		return errors.New("lm: the sequence is in use by another call")
	case r.ctx.Err() != nil:
		return cancellation(r.ctx)
	case length > e.context:
		return e.contextFull(length)
	}
	for i, id := range r.pending {
		if id < 0 || id >= vocabulary {
			return fmt.Errorf("lm: token %d has the id %d, but the model's ids are from 0 to %d", i, id, vocabulary-1)
		}
	}
	return nil
}

func (e *engine) contextFull(length int) error {
	return fmt.Errorf("lm: %w: the sequence has %d tokens, and the context holds %d", ErrContextFull, length, e.context)
}

// next returns a request's next result. Once there are no more, it returns false and the request's error.
func (e *engine) next(r *request) (result, bool, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for {
		if r.ctx.Err() != nil {
			e.abort(r, cancellation(r.ctx))
		}
		switch {
		case len(r.results) > 0:
			first := r.results[0]
			r.results = slices.Delete(r.results, 0, 1)
			if r.sampler != nil { // The newest token is not in the cache.
				r.kept = r.promptCount + r.sampler.count - len(r.results) - 1
			}
			return first, true, nil
		case r.done:
			return result{}, false, r.err
		case !e.stepping:
			e.step(r)
		default:
			r.waiting = true
			e.unlocked(func() { <-r.wake })
			r.waiting = false
		}
	}
}

func (e *engine) unlocked(fn func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	fn()
}

// leave ends a request for its caller.
func (e *engine) leave(r *request) {
	if r.stopWatch != nil {
		r.stopWatch()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.abort(r, nil)
}

// finish ends a request's work. Its caller still gets the results so far, and then the error.
func (e *engine) finish(r *request, err error) {
	if r.done {
		return
	}
	r.done, r.err = true, err
	at := slices.Index(e.requests, r)
	e.requests = slices.Delete(e.requests, at, at+1)
	if h := r.history; h.temporary {
		e.truncate(h, 0)
	} else {
		e.truncate(h, len(h.tokens))
	}
	r.signal()
	e.wakeSuccessor() // The caller may have been the one that was woken to run the next step.
}

// abort ends a request at once, with no more results, and frees its history for another. A step that is running may still write to
// the pages that this frees, but no other sequence gets them before that step has ended.
func (e *engine) abort(r *request, err error) {
	if e.finish(r, err); len(r.results) > 0 {
		r.results, r.err = nil, err
	}
	if h := r.history; h.user == r {
		h.user = nil
		e.truncate(h, r.kept)
	}
}

// wakeSuccessor wakes one caller that still needs a step.
func (e *engine) wakeSuccessor() {
	for _, r := range e.requests {
		if r.waiting && len(r.results) == 0 {
			r.signal()
			return
		}
	}
}

// cut keeps the first length tokens of a history, and ends the request that is using it.
func (e *engine) cut(h *history, length int, closes bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if h.user != nil && closes {
		e.abort(h.user, fmt.Errorf("lm: the sequence was %w during the call", ErrClosed))
	} else if h.user != nil {
		e.abort(h.user, errors.New("lm: the sequence was truncated during the call"))
	}
	e.truncate(h, length)
	h.closed = h.closed || closes
}

func (e *engine) tokensOf(h *history) []int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(h.tokens)
}

func (e *engine) cacheBytes() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.pool.bytes()
}

func (e *engine) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	for len(e.requests) > 0 {
		e.abort(e.requests[0], fmt.Errorf("lm: the model is %w", ErrClosed))
	}
	for e.stepping {
		e.stepped.Wait()
	}
	if e.shrinkTimer != nil {
		e.shrinkTimer.Stop()
	}
	e.runner.free()
	e.pool.decoder.free()
	e.pool.freeLayers()
}
