package tenon

import (
	"maps"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
)

// A recorder collects the launches of a capture. Tensors made meanwhile get no
// memory, only a place in a plan for it.
type recorder struct {
	*program
	digester
	buffers       []*plannedBuffer
	calls         map[callKey]*recordedCall
	serial        uint64 // different for each capture, and never 0
	firstSequence uint64
	atOperator    bool // one has begun since the last step
	limit         int  // on the bytes that the program takes

	// assumed, if not nil, says which gradients to take as pending, in place of those that are.
	assumed map[*parameter]*gradientUse
	// earlierGaps has the gaps that written memory had before the capture, which itself writes nothing.
	earlierGaps map[*storage]*gap
}

// captures counts the captures of the process.
var captures atomic.Uint64

type plannedBuffer struct {
	backend.Lifetime
	recorder *recorder // nil once the capture has ended
	content  uint64    // the digest of what it holds
}

// A recordedStep is a launch whose addresses are still to be filled in.
type recordedStep struct {
	call      *recordedCall
	plan      *backend.Plan
	args      []place
	scalars   []float64
	workspace *plannedBuffer // nil if the plan needs none
	// startsOperator marks where the eager run could be cancelled, which is never inside an optimiser's step.
	startsOperator bool
	independent    bool      // as in backend.Step
	nanCheck       *nanCheck // nil unless the policy asks for it
}

// A place is where an operand lies: in a planned buffer, or in memory that the program holds. It is zero for an absent one.
type place struct {
	buffer *plannedBuffer
	mem    *storage
	offset int
}

// A recordedCall describes all the steps in which one operator runs one plan.
type recordedCall struct {
	Call
	digest uint64
}

type callKey struct {
	operator string
	plan     *backend.Plan
}

// A gradientUse is what a program expects of a parameter's gradient, and what it does to it.
type gradientUse struct {
	before, after bool // whether it is pending
	lease         lease
	// ended says that an optimiser's step or ClearGrad ends the gradient, first after endedAt of the program's steps.
	ended   bool
	endedAt int
}

func (s *Scope) notWhileCapturing(why string) {
	if s.run.recorder != nil {
		s.fail(ErrCapture, "%s", why)
	}
}

func (rec *recorder) newBuffer(bytes int) *plannedBuffer {
	b := &plannedBuffer{Lifetime: backend.Lifetime{Bytes: bytes, First: len(rec.steps), Last: len(rec.steps)}, recorder: rec}
	rec.buffers = append(rec.buffers, b)
	rec.heapBytes += int(unsafe.Sizeof(*b))
	return b
}

func (rec *recorder) noteGradient(p *parameter, want lease) *gradientUse {
	use := rec.gradients[p]
	if use == nil {
		use = &gradientUse{before: p.pending}
		if assumed := rec.assumed[p]; assumed != nil {
			use.before = assumed.before
		}
		use.after, rec.gradients[p] = use.before, use
		rec.hold(p.grad.mem, reading)
	}
	use.lease = max(use.lease, want)
	return use
}

// hold keeps shared memory alive for the program.
func (rec *recorder) hold(mem *storage, want lease) {
	held := rec.external[mem]
	if held == 0 {
		mem.refs.Add(1)
		if rec.heapBytes += externalBytes; !mem.immutable {
			rec.leased = append(rec.leased, mem)
		}
	}
	if want == writing && held < writing {
		rec.earlierGaps[mem], rec.written = mem.gap, append(rec.written, mem)
	}
	rec.external[mem] = max(held, want)
}

// note says that the step at hand needs t, and returns its place.
func (s *Scope) note(t *Tensor, want lease) place {
	rec := s.run.recorder
	if b := t.mem.planned; b != nil {
		b.Last = len(rec.steps)
		return place{buffer: b, offset: t.offset}
	}
	s.run.share(t.mem)
	rec.hold(t.mem, want)
	return place{mem: t.mem, offset: t.offset}
}

func (s *Scope) record(describe func() Call, plan *backend.Plan, a *arguments, scalars []float64) {
	rec, key := s.run.recorder, callKey{s.run.opName, plan}
	if rec.calls[key] == nil {
		call := describe()
		rec.calls[key] = &recordedCall{call, digestCall(call)}
		rec.heapBytes += callBytes
	}
	step := recordedStep{call: rec.calls[key], plan: plan, args: make([]place, a.count), scalars: slices.Clone(scalars), nanCheck: s.newNaNCheck(plan, a)}
	step.startsOperator, rec.atOperator = rec.atOperator, false
	if plan.Workspace > 0 {
		step.workspace = rec.newBuffer(plan.Workspace)
	}
	for i, t := range a.tensors[:a.count] {
		if t == nil {
			continue
		}
		want := reading
		if a.writes.Has(i) {
			want = writing
		}
		step.args[i] = s.note(t, want)
		if packing := plan.PackingAtUse(); packing != nil && packing.Operand == i {
			rec.packedWeights = append(rec.packedWeights, packedWeight{t.unowned(), packing, len(rec.steps)})
		} else if t.mem.planned == nil && rec.pinned[t.mem] == nil {
			if h := s.pin(t.mem); h != nil {
				rec.pinned[t.mem] = h
			}
		}
	}
	rec.digestStep(&step, a)
	rec.steps = append(rec.steps, step)
	s.countStep(&step)
	s.noteWrites(a)
}

// capture runs a graph's function with a recorder, and leaves all else as it was. The program is for the
// gradients that are pending and the parameters that are frozen now, or, unless it is nil, as for the assumed program.
func (s *Scope) capture(g *Graph, assumed *program) *program {
	r := s.run
	p := &program{
		device: r.device, external: map[*storage]lease{}, pinned: map[*storage]*holding{},
		gradients: map[*parameter]*gradientUse{}, instances: map[*run]*instance{},
		frozen: map[*parameter]bool{}, findsNaN: s.policy.FindNaN,
	}
	rec := &recorder{
		program: p, digester: newDigester(g), calls: map[callKey]*recordedCall{}, firstSequence: r.sequence, limit: g.limit,
		earlierGaps: map[*storage]*gap{}, serial: captures.Add(1),
	}
	if assumed != nil {
		rec.assumed, p.frozen = assumed.gradients, maps.Clone(assumed.frozen)
	}
	outer, outerForked, completed := r.recorder, r.forked, false
	r.recorder, r.forked = rec, nil
	defer func() {
		r.dropForked()
		r.recorder, r.forked = outer, outerForked
		for _, b := range rec.buffers {
			b.recorder = nil
		}
		if !s.top.closed {
			for mem, earlier := range rec.earlierGaps {
				mem.gap = earlier
			}
		}
		if !completed {
			p.free()
		}
	}()
	s.nested(g.taping, func(s *Scope) {
		defer s.reserve("Capture")()
		s.policy = s.graphPolicy(g)
		s.recordFunction(g)
	})
	lifetimes := make([]*backend.Lifetime, len(rec.buffers))
	for i, b := range rec.buffers {
		lifetimes[i] = &b.Lifetime
	}
	p.arenaBytes = backend.PlanArena(lifetimes)
	s.checkProgramSize()
	p.digest, p.kernels, completed = rec.sum, rec.userKernels, true
	return p
}

func (s *Scope) recordFunction(g *Graph) {
	rec := s.run.recorder
	inputs := make([]*Tensor, len(g.inputs))
	for i, l := range g.inputs {
		inputs[i] = s.empty(l)
		rec.inputs = append(rec.inputs, inputs[i].unowned())
		rec.digestInput(i, inputs[i])
	}
	var outputs []*Tensor
	s.yield(func() { outputs = g.fn(s, slices.Clone(inputs)...) })
	for i, y := range outputs {
		s.begin("Capture", y)
		s.note(y, reading)
		rec.outputs, rec.outputAwaitsGradient = append(rec.outputs, y.unowned()), append(rec.outputAwaitsGradient, s.awaitsGradient(y))
		rec.digestOutput(i, y)
	}
	s.begin("Capture")
	s.join()
	if i := slices.IndexFunc(inputs, func(x *Tensor) bool { return x.mem.version > 0 }); i >= 0 {
		s.fail(ErrCapture, "the graph writes to input %d, which is a copy; return the result as an output", i)
	}
	for mem, earlier := range rec.earlierGaps {
		if mem.gap != earlier && s.isOpen(mem.gap) {
			rec.stateAwaitsGradient = append(rec.stateAwaitsGradient, mem)
		}
	}
}

// awaitsGradient reports whether y depends on a parameter, and Backward has not yet passed through it.
func (s *Scope) awaitsGradient(y *Tensor) bool {
	to := s.targetOf(y)
	return to.param != nil || to.node != nil && !to.node.differentiated || s.watching && y.layout.Type.IsFloat() && s.gapOf(y) != nil
}
