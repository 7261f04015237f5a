package tenon

import (
	"errors"
	"slices"
)

// A Scope is one goroutine's unit of work: it orders operators, records them
// for [Scope.Backward], and owns the tensors that they make.
type Scope struct {
	run    *run
	parent *Scope
	policy *Policy
	taping bool
	closed bool

	owned     []*Tensor // some may since have been freed, kept or returned
	leftEarly int
}

// Device returns the device that the scope runs on.
func (s *Scope) Device() *Device { return s.run.device }

// Nested runs fn in a scope of its own, whose tensors are freed when fn returns.
// Wrap the body of a long loop in it, so that memory stays flat. It does not
// wait for the device, and an error in it ends the whole [Device.Do].
func (s *Scope) Nested(fn func(*Scope)) {
	s.begin("Nested")
	s.nested(s.taping, fn)
}

// Infer is [Scope.Nested] without recording for [Scope.Backward].
func (s *Scope) Infer(fn func(*Scope)) {
	s.begin("Infer")
	s.nested(false, fn)
}

func (s *Scope) nested(taping bool, fn func(*Scope)) {
	inner := &Scope{run: s.run, parent: s, policy: s.policy, taping: taping}
	defer inner.close()
	fn(inner)
}

// Return moves t out of a nested scope into the one around it, with its place
// on the tape, and returns it.
func (s *Scope) Return(t *Tensor) *Tensor {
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
	s.begin("Keep", t)
	s.notWhileCapturing("a kept tensor cannot be made during capture; return it as an output")
	s.keep(t)
	s.noteLeft()
	return t
}

func (s *Scope) keep(t *Tensor) {
	s.run.share(t.mem)
	if t.owner.Swap(nil) != nil && t.node.Load() != nil {
		s.run.keptOnTape = append(s.run.keptOnTape, t)
	}
}

// Wait returns when the device has done all the work given so far. It is only
// needed for timing: reading a tensor waits by itself.
func (s *Scope) Wait() {
	s.begin("Wait")
	s.notWhileCapturing("nothing runs during capture")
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
}

// noteLeft keeps the list of owned tensors in proportion to the live ones.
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

// A mark is the place in a scope's tensors where an operator began.
type mark int

// begin starts an operator. It checks the scope, the context and the operands.
func (s *Scope) begin(name string, operands ...*Tensor) mark {
	if s.closed {
		panic(&Error{Op: name, Kind: ErrFreed, Err: errors.New("the scope has ended")})
	}
	r := s.run
	r.opName, r.opOperands = name, append(r.opOperands[:0], operands...)
	if r.isCancelled() {
		s.failCancelled()
	}
	if r.recorder != nil {
		r.recorder.atOperator = true
	}
	if r.lateError != nil {
		s.check(r.sync())
	}
	r.endLonelyLeases()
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
	case t.mem.planned != nil && t.mem.planned.recorder != s.run.recorder:
		s.fail(ErrCapture, "%v was made during a capture, and has no values outside it", t)
	}
	s.use(t.mem, reading)
}

// end frees what the operator made, but for its results, and returns the first.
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
