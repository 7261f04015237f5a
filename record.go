package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/backend"
)

// A recorder collects the launches of a capture. Tensors made meanwhile get no
// memory, only a place in a plan for it.
type recorder struct {
	*program
	buffers       []*plannedBuffer
	firstSequence uint64
	atOperator    bool // one has begun since the last step
}

type plannedBuffer struct {
	backend.Lifetime
	recorder *recorder
}

// A recordedStep is a launch whose addresses are still to be filled in.
type recordedStep struct {
	call      Call
	plan      *backend.Plan
	args      []*Tensor // not counted as handles: the program holds their memory
	scalars   []float64
	workspace *plannedBuffer
	// startsOperator marks where the eager run could be cancelled, which is never inside an optimiser's step.
	startsOperator bool
}

// A gradientUse is what a program expects of a parameter's gradient, and leaves it as.
type gradientUse struct {
	before, after bool
	lease         lease
}

func (s *Scope) notWhileCapturing(why string) {
	if s.run.recorder != nil {
		s.fail(ErrCapture, "%s", why)
	}
}

func (rec *recorder) newBuffer(bytes int) *plannedBuffer {
	b := &plannedBuffer{backend.Lifetime{Bytes: bytes, First: len(rec.steps), Last: len(rec.steps)}, rec}
	rec.buffers = append(rec.buffers, b)
	return b
}

func (rec *recorder) noteGradient(p *parameter, want lease) {
	use, known := rec.gradients[p]
	if !known {
		use.before = p.pending
		rec.hold(p.grad.mem, reading)
	}
	use.lease = max(use.lease, want)
	rec.gradients[p] = use
}

// hold keeps shared memory alive for the program.
func (rec *recorder) hold(mem *storage, want lease) {
	if rec.external[mem] == 0 {
		mem.refs.Add(1)
	}
	rec.external[mem] = max(rec.external[mem], want)
}

// note says that the step at hand needs t, and returns a lasting copy of its handle.
func (s *Scope) note(t *Tensor, want lease) *Tensor {
	rec := s.run.recorder
	if b := t.mem.planned; b != nil {
		b.Last = len(rec.steps)
	} else {
		s.run.share(t.mem)
		rec.hold(t.mem, want)
	}
	return &Tensor{layout: t.layout, mem: t.mem, offset: t.offset}
}

func (s *Scope) record(call Call, plan *backend.Plan, a *arguments, scalars []float64) {
	rec := s.run.recorder
	step := recordedStep{call: call, plan: plan, scalars: slices.Clone(scalars), workspace: rec.newBuffer(plan.Workspace)}
	step.startsOperator, rec.atOperator = rec.atOperator, false
	for i, t := range a.tensors[:a.count] {
		if a.writes.Has(i) {
			t = s.note(t, writing)
		} else if t != nil {
			t = s.note(t, reading)
		}
		step.args = append(step.args, t)
	}
	if plan.Packing != nil {
		rec.packing = append(rec.packing, len(rec.steps))
	}
	rec.steps = append(rec.steps, step)
	a.noteWrites()
}

// capture runs a graph's function with a recorder, and leaves all else as it was.
func (s *Scope) capture(g *Graph) *program {
	r := s.run
	p := &program{external: map[*storage]lease{}, gradients: map[*parameter]gradientUse{}, instances: map[*run]*instance{}}
	rec, completed := &recorder{program: p, firstSequence: r.sequence}, false
	r.recorder = rec
	defer func() {
		r.recorder = nil
		for param, use := range p.gradients {
			if use.after = param.pending; use.lease == writing {
				param.pending = use.before
			}
			p.gradients[param] = use
		}
		if !completed {
			p.free(r.device)
		}
	}()
	s.nested(g.taping, func(s *Scope) {
		s.policy = g.policy
		inputs := make([]*Tensor, len(g.inputs))
		for i, l := range g.inputs {
			inputs[i] = s.empty(l)
			p.inputs = append(p.inputs, s.note(inputs[i], reading))
		}
		for _, y := range g.fn(s, inputs...) {
			s.begin("Capture", y)
			p.outputs = append(p.outputs, s.note(y, reading))
		}
		s.begin("Capture")
		if i := slices.IndexFunc(p.inputs, func(x *Tensor) bool { return x.mem.version > 0 }); i >= 0 {
			s.fail(ErrCapture, "the graph writes to input %d, which is a copy; return the result as an output", i)
		}
	})
	lifetimes := make([]*backend.Lifetime, len(rec.buffers))
	for i, b := range rec.buffers {
		lifetimes[i] = &b.Lifetime
	}
	p.arenaBytes = backend.PlanArena(lifetimes)
	completed = true
	return p
}
