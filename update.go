package tenon

import (
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
)

// These operators change many kept tensors, all or none. They claim everything first, so that nothing can refuse once one has changed.

// claimForUpdate does all that could fail before a write to t.
func (s *Scope) claimForUpdate(t *Tensor) {
	s.use(t.mem, writing)
	s.pinForLaunch(t.mem) // Unpacking takes memory.
	s.run.unpin()
}

// step runs an optimiser's updates, and clears the parameters' gradients.
func (s *Scope) step(name string, updates []hook.Update, parameters []any) {
	defer s.takeTurn().end()
	s.begin(name)
	s.join()
	operands := make([][]*Tensor, len(updates))
	for i, u := range updates {
		for _, t := range append(u.Inputs[:len(u.Inputs):len(u.Inputs)], u.Outputs...) {
			s.admit(t.(*Tensor))
			operands[i] = append(operands[i], t.(*Tensor))
		}
		for _, t := range operands[i][len(u.Inputs):] {
			s.claimForUpdate(t)
		}
	}
	endsEarlierGradient := false
	for _, t := range parameters {
		p := s.parameterOf(t.(*Tensor))
		s.claimGrad(p, writing)
		endsEarlierGradient = endsEarlierGradient || s.run.recorder == nil && s.run.holdsEarlierGradient(p)
	}
	if endsEarlierGradient { // After a bad index a GPU would skip the step, and the gradient must then stay.
		s.check(s.run.sync())
	}
	rec, first := s.run.recorder, 0
	if rec != nil {
		first = len(rec.steps)
	}
	for i, u := range updates {
		s.runGuardedMap(u.Program, u.Scalars, true, operands[i])
	}
	if rec != nil {
		markIndependent(rec.steps[first:])
	}
	for _, p := range parameters {
		s.endGradient(p.(*Tensor).param)
	}
}

// markIndependent finds the stretches of recorded updates that may run at the same time. A step that it leaves
// unmarked runs alone, and so ends a stretch. The first is one, as is any that writes to the arena, whose memory is reused.
func markIndependent(steps []recordedStep) {
	used := map[*storage]lease{} // by the stretch so far
	for i := 1; i < len(steps); i++ {
		step := &steps[i]
		inputs := step.call.desc.(op.Map).Program.Inputs
		step.independent = step.workspace == nil
		for j, at := range step.args {
			if written := j >= inputs; used[at.mem] == writing || written && (at.mem == nil || used[at.mem] == reading) {
				step.independent = false
			}
		}
		if !step.independent {
			clear(used)
			continue
		}
		for j, at := range step.args { // The outputs come last.
			if j >= inputs {
				used[at.mem] = writing
			} else {
				used[at.mem] = reading
			}
		}
	}
}

// copyAll copies each source into its destination, and replaces some parameters' gradients.
func (s *Scope) copyAll(name string, destinations, sources []*Tensor, gradients []hook.Gradient) {
	defer s.takeTurn().end()
	s.begin(name)
	s.notWhileCapturing("every replay would load the same values again; load them before the capture")
	s.join()
	for i, dst := range destinations {
		s.admit(dst)
		s.admit(sources[i])
		s.checkDestination(dst, sources[i])
		s.claimForUpdate(dst)
	}
	backups := make([]*Tensor, len(gradients))
	for i, g := range gradients {
		s.admit(g.Parameter.(*Tensor))
		p := s.parameterOf(g.Parameter.(*Tensor))
		if s.use(p.grad.mem, writing); g.Value != nil && s.trains(p) {
			s.admit(g.Value.(*Tensor))
			s.allocateGradient(p)
			backups[i] = s.conform(g.Value.(*Tensor), p.grad.layout)
		}
	}
	for i, dst := range destinations {
		s.copyInto(dst, sources[i])
	}
	for i, g := range gradients {
		p := g.Parameter.(*Tensor).param
		s.endGradient(p)
		if !s.trains(p) {
			continue
		}
		if p.lost = g.Lost; g.Value != nil {
			s.copyInto(p.grad, backups[i])
			p.pending, s.run.gradientBackups[p] = true, backups[i].handle(backups[i].layout)
		}
	}
}

// keptZeros makes a kept tensor at once, even during a capture.
func (s *Scope) keptZeros(t op.DType, shape []int) *Tensor {
	defer s.takeTurn().end()
	s.begin("Zeros")
	rec := s.run.recorder
	s.run.recorder = nil
	defer func() { s.run.recorder = rec }()
	zeros := s.full(s.dense(t, shape), 0)
	s.keep(zeros)
	return zeros
}

func (s *Scope) gradientState(t *Tensor) hook.Gradient {
	defer s.takeTurn().end()
	s.begin("Grad", t)
	p := s.parameterOf(t)
	s.use(p.grad.mem, reading)
	state := hook.Gradient{Parameter: t, Lost: p.lost}
	if !p.lost && s.claimGrad(p, reading) {
		state.Value = s.alias(p.grad, p.grad.layout)
	}
	return state
}
