// Package goroutine tells goroutines apart, cheaply enough to do so in every operator.
package goroutine

import "sync/atomic"

// An ID is never 0, and no two goroutines that exist at the same time share one.
type ID uint64

// A Lock is a mutex that its holder may take again. Make one with [NewLock].
type Lock struct {
	holder  atomic.Uint64
	depth   int // how often the holder has taken it
	waiting atomic.Int32
	wake    chan struct{}
}

// NewLock returns a lock that nobody holds.
func NewLock() *Lock { return &Lock{wake: make(chan struct{}, 1)} }

// Take waits until the calling goroutine, whose ID is id, holds the lock.
func (l *Lock) Take(id ID) {
	if !l.holder.CompareAndSwap(0, uint64(id)) && l.holder.Load() != uint64(id) {
		l.waiting.Add(1)
		for !l.holder.CompareAndSwap(0, uint64(id)) {
			<-l.wake
		}
		l.waiting.Add(-1)
	}
	l.depth++
}

// Release undoes one Take.
func (l *Lock) Release() {
	if l.depth--; l.depth > 0 {
		return
	}
	l.holder.Store(0)
	if l.waiting.Load() > 0 {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

// Holder returns the goroutine that holds the lock, or 0.
func (l *Lock) Holder() ID { return ID(l.holder.Load()) }

// Depth returns how often the caller, which holds the lock, has taken it.
func (l *Lock) Depth() int { return l.depth }
