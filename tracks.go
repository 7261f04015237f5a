package tenon

// Tracks reports whether any of the tensors depends on a parameter, so that [Scope.Backward] would pass through work
// that is done on it here. It is false under Infer, and for a frozen parameter. A nil tensor is skipped.
//
// Code that leaves the tape, for example by reading values on the host, can ask first, and so never loses a gradient unawares.
func (s *Scope) Tracks(tensors ...*Tensor) bool {
	defer s.takeTurn().end()
	s.begin("Tracks")
	s.optional(tensors...)
	return s.run.dependence.tracked || s.run.dependence.gap != nil
}

// Taping reports whether the scope records for [Scope.Backward], or at least notes where that record has a gap. It is false under Infer.
func (s *Scope) Taping() bool {
	defer s.takeTurn().end()
	s.checkTurn("Taping")
	return s.watching
}
