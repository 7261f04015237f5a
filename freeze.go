package tenon

import "github.com/tenon/tenon/internal/backend"

// Freeze makes parameters constants until [Scope.Unfreeze]. No gradient is computed or stored for a frozen
// parameter, so optimisers leave it alone, and it is packed for the fastest kernels as a kept tensor is. A gradient
// that it has accumulated is discarded. A [Graph] that was captured earlier is recorded again at its next replay.
//
// Call it between steps: [Scope.Backward] fails if it reaches a parameter that was frozen after its use.
// It is an error during a capture.
func (s *Scope) Freeze(parameters ...*Tensor) { s.setFrozen("Freeze", true, parameters) }

// Unfreeze undoes [Scope.Freeze]. What was computed from a parameter while it was frozen stays a constant.
func (s *Scope) Unfreeze(parameters ...*Tensor) { s.setFrozen("Unfreeze", false, parameters) }

// IsFrozen reports whether t is a parameter that [Scope.Freeze] has frozen.
func (t *Tensor) IsFrozen() bool { return t.param != nil && t.param.frozen.Load() }

// Trains reports whether t is a parameter that is not frozen. Use it in place of [Tensor.IsFrozen] to decide
// what a graph does: the graph is then recorded again when the answer changes.
func (s *Scope) Trains(t *Tensor) bool {
	defer s.takeTurn().end()
	s.begin("Trains", t)
	return s.trains(t.param)
}

func (s *Scope) setFrozen(name string, frozen bool, parameters []*Tensor) {
	defer s.takeTurn().end()
	s.begin(name)
	s.notWhileCapturing("a replay cannot freeze or unfreeze a parameter; do it between replays")
	for _, t := range parameters { // Every refusal comes before the first change.
		s.admit(t)
		s.use(s.parameterOf(t).grad.mem, writing)
	}
	for _, t := range parameters {
		if t.param.frozen.Store(frozen); frozen {
			s.endGradient(t.param)
			s.freeGradient(t.param)
		}
	}
}

// freeGradient gives back the memory of a gradient, unless a view or a graph still points to it.
func (s *Scope) freeGradient(p *parameter) {
	const parameterAndLease = 2
	if mem := p.grad.mem; mem.refs.Load() == parameterAndLease {
		s.run.memory.Put(mem.block)
		mem.ptr, mem.block, mem.shared.holding.block = backend.Ptr{}, backend.Block{}, backend.Block{}
	}
}

// trains reports whether p, which may be nil, is a parameter that is not frozen. A capture remembers the answer.
func (s *Scope) trains(p *parameter) bool {
	if p == nil {
		return false
	}
	rec := s.run.recorder
	if rec == nil {
		return !p.frozen.Load()
	}
	frozen, known := rec.frozen[p]
	if !known {
		frozen = p.frozen.Load()
		rec.frozen[p] = frozen
	}
	return !frozen
}

// frozenAsRecorded reports whether the same parameters are frozen as when the program was recorded.
func (p *program) frozenAsRecorded() bool {
	for param, frozen := range p.frozen {
		if param.frozen.Load() != frozen {
			return false
		}
	}
	return true
}
