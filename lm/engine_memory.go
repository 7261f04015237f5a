package lm

import (
	"errors"
	"fmt"
	"time"

	"github.com/tenon/tenon"
)

// missingPages returns how many more pages a request needs for all its pending tokens.
func (r *request) missingPages() int {
	return ceilDiv(len(r.history.tokens)+len(r.pending), pageLength) - len(r.history.pages)
}

// reserve gives requests their pages, and ends those for which there is no room. A prompt gets all of its
// pages at once, so one that cannot fit fails before any work is done on it.
func (e *engine) reserve(requests []*request) {
	p, wanted := &e.pool, 0
	for _, r := range requests {
		wanted += r.missingPages()
	}
	for _, r := range requests {
		missing := r.missingPages()
		if err := e.makeRoom(p.used()+missing, p.used()+wanted); err != nil {
			e.finish(r, err)
		} else {
			p.give(r.history, missing)
		}
		wanted -= missing
	}
	e.peakPages = max(e.peakPages, p.used())
}

// makeRoom grows the pool to the pages that are wanted and some to spare, or else to those that are needed.
func (e *engine) makeRoom(needed, wanted int) error {
	p := &e.pool
	if needed <= len(p.owners) {
		return nil
	} else if needed > p.limit {
		return fmt.Errorf("lm: %w: all sequences together need %d bytes, and MaxCacheBytes allows %d", ErrCacheFull, needed*p.pageBytes, p.limit*p.pageBytes)
	}
	err := e.resize(min(wanted+p.spare(wanted), p.limit))
	if errors.Is(err, tenon.ErrOutOfMemory) {
		e.releaseMemory()
		err = e.resize(needed)
	}
	if errors.Is(err, tenon.ErrOutOfMemory) {
		e.releaseMemory()
		return fmt.Errorf("lm: %w: all sequences together need %d bytes: %w", ErrCacheFull, needed*p.pageBytes, err)
	} else if err != nil {
		return fmt.Errorf("lm: %w", err)
	}
	return nil
}

func (e *engine) resize(pages int) error {
	e.runner.freeGraphs() // They hold the old tensors.
	return e.pool.resize(pages)
}

// releaseMemory frees all that can be made again.
func (e *engine) releaseMemory() {
	e.runner.free()
	_ = e.pool.resize(e.pool.used()) // If it fails, the pool only stays larger.
}

func (e *engine) truncate(h *history, length int) {
	before := len(h.pages)
	if e.pool.truncate(h, length); len(h.pages) < before {
		e.planShrinking()
	}
}

// planShrinking starts the timer if the pool is too large. Waiting spares a run of long requests from resizing it for each.
func (e *engine) planShrinking() {
	if e.shrinkTimer != nil || e.closed || !e.pool.isOversized(e.pool.used()) {
		return
	}
	e.peakPages = e.pool.used()
	e.shrinkTimer = time.AfterFunc(shrinkAfter, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.shrinkDue = true; !e.stepping {
			e.shrinkIfDue()
		}
	})
}

func (e *engine) shrinkIfDue() {
	if !e.shrinkDue || e.closed {
		return
	}
	e.shrinkDue, e.shrinkTimer = false, nil
	if p := &e.pool; !p.isOversized(e.peakPages) || e.resize(min(e.peakPages+p.spare(e.peakPages), p.limit)) == nil {
		e.planShrinking()
	}
}
