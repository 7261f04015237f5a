package tenon

import (
	"errors"
	"sync"

	"github.com/tenon/tenon/internal/backend"
)

// A program is one recording of a graph.
type program struct {
	steps           []recordedStep
	packing         []int // the steps that read a packed weight
	inputs, outputs []*Tensor
	arenaBytes      int
	external        map[*storage]lease
	gradients       map[*parameter]gradientUse

	mu        sync.Mutex
	instances map[*run]*instance
}

// An instance is a program bound to memory, for one stream.
type instance struct {
	arena           *storage
	recording       backend.Recording
	inputs, outputs []*Tensor
}

// suits reports whether the gradients are pending as the program expects.
func (s *Scope) suits(p *program) bool {
	for param, use := range p.gradients {
		if s.claimGrad(param, use.lease).pending != use.before {
			return false
		}
	}
	return true
}

func (s *Scope) replay(p *program, inputs []*Tensor) []*Tensor {
	r := s.run
	for mem, want := range p.external {
		s.use(mem, want)
	}
	for _, i := range p.packing {
		packing := p.steps[i].plan.Packing
		s.packed(p.steps[i].args[packing.Operand], packing)
	}
	in := s.instanceOf(p)
	outputs := make([]*Tensor, len(in.outputs))
	for i, y := range in.outputs {
		outputs[i] = s.empty(y.layout.Packed(y.layout.Type))
	}
	for i, x := range inputs {
		s.copyInto(in.inputs[i], x)
	}
	if r.lateError != nil {
		s.check(r.sync())
	}
	for mem, used := range p.external {
		if used == writing {
			mem.version++
		}
	}
	for param, use := range p.gradients {
		if use.lease == writing {
			param.pending, r.written[param] = use.after, struct{}{}
		}
	}
	if err := in.recording.Replay(); errors.Is(err, errInterrupted) {
		s.failCancelled()
	} else {
		s.check(err)
	}
	if r.trace != nil {
		for i := range p.steps {
			*r.trace = append(*r.trace, p.steps[i].call)
		}
	}
	for i, y := range in.outputs {
		s.copyInto(outputs[i], y)
	}
	return outputs
}

func (s *Scope) instanceOf(p *program) *instance {
	p.mu.Lock()
	defer p.mu.Unlock()
	in := p.instances[s.run]
	if in == nil {
		in = &instance{arena: s.allocateNow(p.arenaBytes)}
		p.instances[s.run] = in
	}
	if in.recording == nil {
		s.bind(p, in)
	}
	return in
}

// bind gives every tensor of a program its address, and records the steps on the stream.
func (s *Scope) bind(p *program, in *instance) {
	place := func(tensors []*Tensor) []*Tensor {
		placed := make([]*Tensor, len(tensors))
		for i, t := range tensors {
			if placed[i] = t; t != nil && t.mem.planned != nil {
				placed[i] = &Tensor{layout: t.layout, mem: in.arena, offset: t.mem.planned.Offset + t.offset}
			}
		}
		return placed
	}
	in.inputs, in.outputs = place(p.inputs), place(p.outputs)
	steps, interruption := make([]backend.Step, 0, len(p.steps)), s.run.interruption()
	for _, step := range p.steps {
		if step.startsOperator && s.run.device.info.Host { // A CUDA graph is queued whole.
			steps = append(steps, interruption)
		}
		call := backend.Call{Args: make([]backend.Ptr, len(step.args)), Scalars: step.scalars}
		for j, t := range place(step.args) {
			if packing := step.plan.Packing; packing != nil && packing.Operand == j {
				call.Args[j] = s.packed(t, packing)
			} else if t != nil {
				call.Args[j] = t.ptr()
			}
		}
		if step.plan.Workspace > 0 {
			call.Workspace = in.arena.ptr.Add(step.workspace.Offset)
		}
		steps = append(steps, backend.Step{Plan: step.plan, Call: call})
	}
	recording, err := s.run.stream.Record(steps)
	s.check(err)
	s.run.device.adoptRecording(recording)
	in.recording = recording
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

// free is called when no replay is pending.
func (p *program) free(d *Device) {
	for _, in := range p.instances {
		d.closeRecording(in.recording)
		in.arena.release(nil)
	}
	for mem := range p.external {
		mem.release(nil)
	}
}
