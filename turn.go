package tenon

import (
	"errors"
	"runtime"

	"github.com/tenon/tenon/internal/goroutine"
)

// A turn is one goroutine's hold on a run. Goroutines that share the scopes of a Do take turns, one operator each.
// A visitor is any goroutine but the one that called Do.
type turn struct {
	scope   *Scope
	visitor bool
	entered bool // the visitor has entered the stream
}

// takeTurn waits until the caller has the run to itself. Every way into a scope starts with
//
//	defer s.takeTurn().end()
func (s *Scope) takeTurn() turn {
	id := goroutine.Current()
	s.run.lock.Take(id)
	if id == s.top.goroutine {
		return turn{scope: s}
	}
	// If it cannot enter, the device has failed, and the work itself will say so.
	return turn{scope: s, visitor: true, entered: !s.top.closed && s.run.stream.Enter() == nil}
}

// end gives up the turn. No Do recovers a visitor's panic, so its error goes to the scope's Do, and the visitor exits.
func (t turn) end() {
	top := t.scope.top
	if !t.visitor {
		top.run.lock.Release()
		return
	}
	defer top.run.lock.Release()
	if t.entered {
		top.run.stream.Leave()
	}
	recovered := recover()
	failure, typed := recovered.(*Error)
	switch {
	case recovered == nil:
		return
	case !typed || top.closed && !top.failed:
		panic(recovered) // There is no Do to tell.
	case top.visitorError == nil:
		top.visitorError = failure.locate()
	}
	runtime.Goexit()
}

// yield calls a user's function, and lets other goroutines take turns meanwhile.
func (s *Scope) yield(fn func()) {
	r := s.run
	id, depth := r.lock.Holder(), r.lock.Depth()
	r.openCalls++
	defer func() {
		for range depth {
			r.lock.Take(id)
		}
		r.openCalls--
	}()
	for range depth {
		r.lock.Release()
	}
	fn()
}

// A reservation keeps a run for work that calls a user's function and must not be interleaved with other work.
// Until it ends, only the goroutine that made it, and scopes inside the reserved one, may run operators.
type reservation struct {
	scope     *Scope
	goroutine goroutine.ID
	operator  string
}

// reserve keeps the run for s until the function that it returns is called.
func (s *Scope) reserve(operator string) (end func()) {
	r := s.run
	outer := r.reservation
	r.reservation = &reservation{s, r.lock.Holder(), operator}
	return func() { r.reservation = outer }
}

// checkTurn refuses an operator that the scope cannot run now.
func (s *Scope) checkTurn(name string) {
	r := s.run
	switch {
	case r.lock.Depth() == 0:
		panic("tenon: " + name + " runs without a turn")
	case s.closed || s.top.closed:
		panic(&Error{Op: name, Kind: ErrFreed, Err: errors.New("the scope has ended")})
	case s.top.visitorError != nil:
		panic(s.top.visitorError)
	case r.reservation != nil && r.reservation.goroutine != r.lock.Holder() && !s.isWithin(r.reservation.scope):
		panic(&Error{Op: name, Kind: ErrBusy, Err: errors.New(
			"another goroutine is in the middle of a " + r.reservation.operator + " in this scope; give each goroutine a Do of its own")})
	}
}

func (s *Scope) isWithin(outer *Scope) bool {
	for s != nil && s != outer {
		s = s.parent
	}
	return s != nil
}
