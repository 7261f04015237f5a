package tenon

// A gap marks values that depend on a parameter in a way that the tape does not know. Whatever an operator writes
// gets one if an operand is tracked or has a gap, until the operator puts that result on the tape. So an operator
// without a derivative needs no code of its own: Backward fails when it reaches the gap.
type gap struct {
	operator string
	top      *Scope // of the Do that made it, as later ones see a constant
	// source, if set, is the one result that was stored in kept state. Once Backward has passed through
	// that, the state is a constant for the next step.
	source *node
	// codes says that the values are quantised. Other integers and bools have a derivative of zero, and get no gap.
	codes bool
}

// dependence is how the operands of the operator at hand depend on parameters.
type dependence struct {
	gap     *gap  // among the operands
	tracked bool  // an operand is a parameter, or is on the tape
	source  *node // the tape's node, if just one operand is tracked
}

func (s *Scope) isOpen(g *gap) bool {
	return g != nil && g.top == s.top && (g.source == nil || !g.source.differentiated)
}

// joinGaps returns a gap that stays open for as long as either does. Both may be nil.
func (s *Scope) joinGaps(a, b *gap) *gap {
	switch aOpen, bOpen := s.isOpen(a), s.isOpen(b); {
	case aOpen && bOpen && (a.source != b.source || a.codes && !b.codes):
		return &gap{operator: a.operator, top: a.top, codes: a.codes || b.codes}
	case bOpen:
		return b
	case aOpen:
		return a
	}
	return nil
}

// gapOf returns the open gap of a tensor's handle or of its memory, or nil.
func (s *Scope) gapOf(t *Tensor) *gap {
	if t.mem.gapVersion > t.explained {
		return s.joinGaps(t.gap, t.mem.gap)
	}
	return s.joinGaps(t.gap, nil)
}

// explain says that the tape knows how t's present values were made, or that they count as constant.
func (t *Tensor) explain() *Tensor {
	t.gap, t.explained = nil, t.mem.version
	return t
}

// noteDependence adds an operand to the dependence of the operator at hand.
func (s *Scope) noteDependence(t *Tensor) {
	d := &s.run.dependence
	if t.gap != nil || t.mem.gap != nil {
		d.gap = s.joinGaps(d.gap, s.gapOf(t))
	}
	if n := s.historyOf(t); n != nil || s.trains(t.param) {
		if d.source = n; d.tracked {
			d.source = nil
		}
		d.tracked = true
	}
}

// gapFor returns the gap that a result of the operator at hand has unless it is put on the tape, or nil.
func (s *Scope) gapFor(y *Tensor) *gap {
	d := &s.run.dependence
	g, codes := d.gap, !y.layout.Type.IsFloat()
	if codes && (g == nil || !g.codes) {
		return nil
	}
	if d.tracked {
		own := &gap{operator: s.run.opName, top: s.top}
		if y.mem.shared != nil {
			own.source = d.source
		}
		g = s.joinGaps(g, own)
	}
	if g != nil && g.codes != codes {
		g = &gap{g.operator, g.top, g.source, codes}
	}
	return g
}

// markWritten gives a gap, which may be nil, to memory that has just been written. A parameter never has one, as gradients end there.
func (s *Scope) markWritten(mem *storage, g *gap) {
	if g != nil && (mem.shared == nil || mem.shared.parameter == nil) {
		mem.gap, mem.gapVersion = s.joinGaps(mem.gap, g), mem.version
	}
}

// markCodes carries the dependence of the operator at hand into its quantised result.
func (s *Scope) markCodes(codes *Tensor) *Tensor {
	if d := &s.run.dependence; d.tracked || d.gap != nil {
		codes.gap = &gap{operator: s.run.opName, top: s.top, codes: true}
	}
	return codes
}

// willOverwrite closes the gap of a destination whose old values are all about to be replaced.
func (s *Scope) willOverwrite(dst *Tensor) {
	if dst.mem.gap == nil || !dst.coversStorage() {
		return
	}
	s.use(dst.mem, writing)
	dst.mem.gap, s.run.dependence = nil, dependence{}
	if s.watching {
		for _, t := range s.run.opOperands {
			s.noteDependence(t)
		}
	}
}

// withoutDependence runs a part of an operator that writes state which no gradient is meant to pass through.
func (s *Scope) withoutDependence(write func()) {
	outer := s.run.dependence
	s.run.dependence = dependence{}
	write()
	s.run.dependence = outer
}

func (s *Scope) failAtGap(g *gap) {
	s.fail(ErrGradient, "the gradient would have to flow back through %s, which has no Backward for that value; "+
		"to make the value a constant, Detach what it was made from, or make it under Infer", g.operator)
}
