package tenon

import (
	"context"
	"slices"

	"github.com/tenon/tenon/internal/goroutine"
)

// A Scope is one goroutine's unit of work: it orders operators, records them
// for [Scope.Backward], and owns the tensors that they make.
//
// Goroutines that share a scope take turns, one operator at a time, so give each
// a [Device.Do] of its own to gain speed. An error in such a goroutine ends it as
// [runtime.Goexit] does, and Do returns that error.
type Scope struct {
	run    *run
	parent *Scope
	top    *Scope // the one that Do made
	policy *Policy
	// A scope that is taping records for Backward. One that is watching at least notes the gaps in that record.
	taping, watching bool
	closed           bool

	owned     []*Tensor // some may since have been freed, kept or returned
	leftEarly int       // how many have, since the list was last tidied

	// In the top scope alone:
	goroutine    goroutine.ID // that called Do
	visitorError *Error       // the first in any other goroutine
	failed       bool
}

// Device returns the device that the scope runs on.
func (s *Scope) Device() *Device { return s.run.device }

// Context returns the context that was given to [Device.Do]. Operators watch it by themselves, so only long work in Go needs it.
func (s *Scope) Context() context.Context {
	defer s.takeTurn().end()
	s.checkTurn("Context")
	return s.run.ctx
}

// Capturing reports whether the scope is inside [Scope.Capture], where operators are recorded and tensors have no values.
func (s *Scope) Capturing() bool {
	defer s.takeTurn().end()
	s.checkTurn("Capturing")
	return s.run.recorder != nil
}

// Nested runs fn in a scope of its own, whose tensors are freed when fn returns.
// Wrap the body of a long loop in it, so that memory stays flat. It does not
// wait for the device, and an error in it ends the whole [Device.Do].
func (s *Scope) Nested(fn func(*Scope)) {
	defer s.takeTurn().end()
	s.begin("Nested")
	s.nested(s.taping, func(inner *Scope) {
		inner.watching = s.watching
		s.yield(func() { fn(inner) })
	})
}

// Infer is [Scope.Nested] without recording for [Scope.Backward].
func (s *Scope) Infer(fn func(*Scope)) {
	defer s.takeTurn().end()
	s.begin("Infer")
	s.nested(false, func(inner *Scope) { s.yield(func() { fn(inner) }) })
}

func (s *Scope) nested(taping bool, fn func(*Scope)) {
	inner := &Scope{run: s.run, parent: s, top: s.top, policy: s.policy, taping: taping, watching: taping}
	defer inner.close()
	fn(inner)
}

// Return moves t out of a nested scope into the one around it, and returns it. Gradients
// still flow through it. A tensor that this scope does not own stays where it is.
func (s *Scope) Return(t *Tensor) *Tensor {
	defer s.takeTurn().end()
	s.begin("Return", t)
	if s.parent == nil {
		s.fail(ErrArgument, "the scope is not nested; use Keep")
	}
	if t.owner.Load() == s {
		s.parent.own(t)
	}
	return t
}

// Keep moves t out of every scope, and returns it. It then lives until
// [Tensor.Free] or [Device.Close], and later scopes may use it, as a constant.
// Many may read it at once; writing it meanwhile is an error.
func (s *Scope) Keep(t *Tensor) *Tensor {
	defer s.takeTurn().end()
	s.begin("Keep", t)
	s.notWhileCapturing("a kept tensor cannot be made during capture; return it as an output")
	s.keep(t)
	s.noteLeft()
	return t
}

func (s *Scope) keep(t *Tensor) {
	s.run.share(t.mem)
	t.owner.Store(nil)
}

// Wait returns when the device has done all the work given so far. It is only
// needed for timing: reading a tensor waits by itself.
func (s *Scope) Wait() {
	defer s.takeTurn().end()
	s.begin("Wait")
	s.notWhileCapturing("nothing runs during capture")
	s.join()
	s.check(s.run.sync())
}

func (s *Scope) own(t *Tensor) *Tensor {
	t.owner.Store(s)
	s.owned = append(s.owned, t)
	return t
}

func (s *Scope) close() {
	s.closed = true
	for _, t := range s.owned {
		switch t.owner.Load() {
		case s:
			s.run.drop(t)
		case nil:
			s.run.forget(t)
		}
	}
	s.owned = nil
	if s.top != s && s.top.closed { // It has outlived its Do, in another goroutine.
		s.run.memory.Reset()
	}
}

// noteLeft counts a tensor that has left the scope early. Once many have, it removes the freed ones from the list.
func (s *Scope) noteLeft() {
	if s.leftEarly++; s.leftEarly > 32+len(s.owned)/2 {
		s.owned = slices.DeleteFunc(s.owned, func(t *Tensor) bool {
			if !t.freed.Load() {
				return false
			}
			s.run.forget(t)
			return true
		})
		s.leftEarly = 0
	}
}

// A mark is the length that the scope's list of tensors had when an operator began.
type mark int

// begin starts an operator. It checks the scope, the context and the operands.
func (s *Scope) begin(name string, operands ...*Tensor) mark {
	s.checkTurn(name)
	s.run.finishHeld()
	return s.beginJoining(name, operands...)
}

// beginJoining is begin for an operator that may join the held work; see deferred.go. The caller has checked its turn.
func (s *Scope) beginJoining(name string, operands ...*Tensor) mark {
	r := s.run
	r.opName, r.opOperands, r.dependence = name, append(r.opOperands[:0], operands...), dependence{}
	if r.isCancelled() {
		s.failCancelled()
	}
	if r.recorder != nil {
		r.recorder.atOperator = true
	}
	if r.lateError != nil {
		s.check(r.sync())
	}
	r.noteDepartures()
	for _, t := range operands {
		s.admit(t)
	}
	return mark(len(s.owned))
}

// optional adds operands that may be nil to the operator at hand.
func (s *Scope) optional(operands ...*Tensor) {
	for _, t := range operands {
		if t != nil {
			s.run.opOperands = append(s.run.opOperands, t)
			s.admit(t)
		}
	}
}

// admit checks that the scope may use t, and takes a lease to read it.
func (s *Scope) admit(t *Tensor) {
	if t == nil || t.mem == nil {
		s.fail(ErrArgument, "a tensor is nil")
	}
	switch owner := t.owner.Load(); {
	case t.mem.device != s.run.device:
		s.fail(ErrMixed, "%v is on another device (%s) than the scope (%s)", t, t.mem.device.Name(), s.run.device.Name())
	case t.freed.Load():
		s.fail(ErrFreed, "%v was freed, or its scope has ended; use Keep or Return to hold on to a tensor", t)
	case owner != nil && owner.run != s.run:
		s.fail(ErrMixed, "%v belongs to another Do; use Keep to share a tensor", t)
	case t.mem.planned != nil && (s.run.recorder == nil || t.mem.planned.recorder != s.run.recorder):
		s.fail(ErrCapture, "%v was made during a capture, and has no values outside it", t)
	}
	if t.mem.deferred != nil {
		t.mem.deferred.fill(s.run)
	}
	if s.run.recorder != nil && t.mem.planned == nil {
		s.run.share(t.mem) // The graph will keep it, and its first recording must treat it as the later ones do.
	}
	if s.use(t.mem, reading); s.watching {
		s.noteDependence(t)
	}
	if t.mem.growing != nil {
		s.useBuffer(t.mem.growing)
	}
}

// end frees the tensors made since the mark, except the results, and returns the first result.
func (s *Scope) end(m mark, results ...*Tensor) *Tensor {
	left := s.owned[:m]
	for _, t := range s.owned[m:] {
		if slices.Contains(results, t) {
			left = append(left, t)
		} else {
			s.run.drop(t)
		}
	}
	clear(s.owned[len(left):])
	s.owned = left
	if len(results) == 0 {
		return nil
	}
	return results[0]
}
