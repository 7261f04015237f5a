package tenon

import (
	"errors"
	"sync"

	"github.com/tenon/tenon/internal/backend"
)

// A program is one recording of a graph. Its tensors are not counted as handles: the program holds their memory.
type program struct {
	device          *Device
	steps           []recordedStep
	packedWeights   []packedWeight // in the order of their steps
	inputs, outputs []*Tensor
	external        map[*storage]lease // all its memory outside the arena
	leased, written []*storage         // among those, all that anything can write, and all that the program writes
	pinned          map[*storage]*holding
	gradients       map[*parameter]*gradientUse
	frozen          map[*parameter]bool // for each parameter that it uses outside Infer, whether that was frozen
	findsNaN        bool

	// These depend on a parameter, and the program's own Backward does not pass through them. A replay gives them a gap.
	outputAwaitsGradient []bool
	stateAwaitsGradient  []*storage

	digest  uint64
	kernels map[uint64][]*backend.Plan // a user's own, by the digests of their steps

	heapBytes, uploadedBytes int // that the program takes once
	arenaBytes, bindingBytes int // that each instance takes

	mu        sync.Mutex
	instances map[*run]*instance
	charged   int // bytes of Go memory that the device's pool counts
}

// A packedWeight is an operand that a step reads in a packed form.
type packedWeight struct {
	*Tensor
	packing *backend.Packing
	step    int
}

// An instance is a program bound to memory, for one stream.
type instance struct {
	arena           *storage
	recording       backend.Recording
	inputs, outputs []port
	inPlace         *inPlaceRecording // nil on the CPU, and for a program that is recorded only once
}

// suits reports whether the program was recorded for the present gradients, frozen parameters and FindNaN.
func (s *Scope) suits(p *program) bool {
	for param, use := range p.gradients {
		if s.claimGrad(param, use.lease) != use.before {
			return false
		}
	}
	return p.frozenAsRecorded() && p.findsNaN == s.policy.FindNaN
}

func (s *Scope) replay(g *Graph, p *program, inputs []*Tensor) []*Tensor {
	s.join()
	in := s.prepareReplay(g, p)
	defer in.endBorrowing()
	outputs := make([]*Tensor, len(in.outputs))
	for i, y := range in.outputs {
		outputs[i] = s.empty(y.layout.Packed(y.layout.Type))
		in.outputs[i].borrow(outputs[i])
	}
	s.runInstance(p, in, inputs)
	for i, y := range in.outputs {
		if y.borrowed {
			s.noteWrite(outputs[i])
		} else {
			s.copyInto(outputs[i], y.Tensor)
		}
		if p.outputAwaitsGradient[i] {
			s.markWritten(outputs[i].mem, s.replayGap())
		}
	}
	s.markState(p)
	return outputs
}

// prepareReplay takes the leases that a program needs, and returns its instance for this run.
func (s *Scope) prepareReplay(g *Graph, p *program) *instance {
	r := s.run
	for _, mem := range p.written {
		s.use(mem, writing)
	}
	for _, mem := range p.leased {
		if s.use(mem, reading); mem.gap != nil && g.taping && s.watching {
			r.dependence.gap = s.joinGaps(r.dependence.gap, mem.gap)
		}
	}
	s.refuseGapBeforeBackward(p)
	for _, w := range p.packedWeights {
		s.packed(w.Tensor, w.packing)
	}
	return s.instanceOf(p)
}

// markState gives a gap to the state that a replay has computed from parameters.
func (s *Scope) markState(p *program) {
	for _, mem := range p.stateAwaitsGradient {
		s.markWritten(mem, s.replayGap())
	}
}

// replayGap returns the gap for what a replay has computed from parameters, or nil under Infer.
func (s *Scope) replayGap() *gap {
	if !s.watching {
		return nil
	}
	return &gap{operator: "Replay", top: s.top}
}

// refuseGapBeforeBackward fails if a program that computes gradients is about to read a value with a gap.
func (s *Scope) refuseGapBeforeBackward(p *program) {
	if g := s.run.dependence.gap; g != nil {
		for param := range p.gradients {
			if p.external[param.grad.mem] == writing {
				s.failAtGap(g)
			}
		}
	}
}

// runInstance runs the recording on some inputs, and accounts for what it writes.
func (s *Scope) runInstance(p *program, in *instance, inputs []*Tensor) {
	for i, x := range inputs {
		// The program could write a wrapped slice through another tensor.
		if !x.mem.wrapped || len(p.written) == 0 {
			in.inputs[i].borrow(x)
		}
	}
	recording := s.recordingFor(p, in)
	for i, x := range inputs {
		if !in.inputs[i].borrowed {
			s.copyInto(in.inputs[i].Tensor, x)
		}
	}
	r, endsEarlierGradient := s.run, false
	for param, use := range p.gradients {
		endsEarlierGradient = endsEarlierGradient || use.ended && r.holdsEarlierGradient(param)
	}
	for _, mem := range p.written {
		s.backUpGradient(mem)
	}
	if r.lateError != nil || endsEarlierGradient {
		s.check(r.sync())
	}
	for _, mem := range p.written {
		mem.version++
		s.markWritten(mem, r.dependence.gap)
	}
	err := recording.Replay()
	if err == nil && endsEarlierGradient {
		err = r.sync() // After a bad index a GPU skips the optimiser's step, and the gradient must then stay.
	}
	for param, use := range p.gradients {
		switch {
		case use.lease != writing:
		case err == nil:
			if use.ended {
				s.endGradient(param)
			}
			param.pending = use.after
		case use.ended && use.endedAt < len(p.steps):
			// The failure may have come before the gradient was used up, or after.
			lost := use.endedAt > 0 && r.holdsEarlierGradient(param)
			s.endGradient(param)
			param.lost = lost
		}
	}
	s.checkInterruptible(err)
	for _, trace := range r.traces {
		for i := range p.steps {
			*trace = append(*trace, p.steps[i].call.Call)
		}
	}
}

func (s *Scope) instanceOf(p *program) *instance {
	p.mu.Lock()
	defer p.mu.Unlock()
	in := p.instances[s.run]
	if in == nil {
		in = &instance{arena: s.allocateNow(p.arenaBytes)}
		defer func() {
			if p.instances[s.run] == nil {
				in.arena.release(s.run)
			}
		}()
		s.charge(p, p.bindingBytes)
		p.instances[s.run] = in
	}
	if in.recording == nil {
		s.bind(p, in)
	}
	return in
}

// bind gives every operand of a program its address, and records the steps on the stream.
func (s *Scope) bind(p *program, in *instance) {
	borrowers := in.placePorts(p)
	steps, interruption, weights := make([]backend.Step, 0, 2*len(p.steps)), s.run.interruption(), p.packedWeights
	for i, step := range p.steps {
		if step.startsOperator { // A GPU runs these while it records, so there they only interrupt the recording.
			steps = append(steps, interruption)
		}
		call := backend.Call{Args: make([]backend.Ptr, len(step.args)), Scalars: step.scalars}
		for j, at := range step.args {
			switch {
			case len(weights) > 0 && weights[0].step == i && weights[0].packing.Operand == j:
				call.Args[j], weights = s.packed(weights[0].Tensor, weights[0].packing), weights[1:]
			case at.buffer != nil:
				call.Args[j] = in.arena.ptr.Add(at.buffer.Offset + at.offset)
				if port := borrowers[at.buffer]; port != nil {
					port.uses = append(port.uses, portUse{&call.Args[j], at.offset})
				}
			case at.mem != nil:
				call.Args[j] = at.mem.ptr.Add(at.offset)
			}
		}
		if step.workspace != nil {
			call.Workspace = in.arena.ptr.Add(step.workspace.Offset)
		}
		steps = append(steps, backend.Step{Plan: step.plan, Call: call, Independent: step.independent})
		if step.nanCheck != nil {
			steps = append(steps, backend.Step{Plan: &backend.Plan{Run: step.nanCheck.run}, Call: call})
		}
	}
	recording, err := s.run.recordSteps(p, steps)
	s.checkInterruptible(err)
	s.run.device.adoptRecording(recording)
	if in.recording = recording; p.mayRecordAgain() {
		in.inPlace = &inPlaceRecording{steps: steps, patience: leastPatience}
	}
}

// recordSteps prepares a program's steps for replays on the run's stream.
func (r *run) recordSteps(p *program, steps []backend.Step) (backend.Recording, error) {
	for i := range p.steps {
		if p.steps[i].nanCheck != nil { // A check reads memory between the steps, which a CUDA graph does not allow.
			return backend.Stepwise(r.stream, steps), nil
		}
	}
	closing.RLock()
	defer closing.RUnlock()
	return r.stream.Record(steps)
}

var errInterrupted = errors.New("the replay was interrupted")

// interruption returns a step that ends a replay if the Do that is running it was cancelled.
func (r *run) interruption() backend.Step {
	return backend.Step{Plan: &backend.Plan{Run: func(backend.Stream, *backend.Call) error {
		if r.isCancelled() {
			return errInterrupted
		}
		return nil
	}}}
}

func (s *Scope) checkInterruptible(err error) {
	if errors.Is(err, errInterrupted) {
		s.failCancelled()
	}
	s.check(err)
}

// free is called when no replay is pending. An arena goes back to the system, as little else has its size.
func (p *program) free() {
	for _, in := range p.instances {
		p.device.closeRecording(in.recording)
		if in.inPlace != nil {
			p.device.closeRecording(in.inPlace.recording)
		}
		p.device.pool.Release(in.arena.block)
	}
	for _, h := range p.pinned {
		h.pins.Add(-1)
	}
	for mem := range p.external {
		mem.release(nil)
	}
	p.device.pool.Refund(p.charged)
}
