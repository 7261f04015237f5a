package tenon

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

// arguments are the tensors of one launch, by their place in the descriptor.
type arguments struct {
	tensors   [op.MaxOperands]*Tensor
	count     int
	writes    op.OperandSet
	patchy    op.OperandSet // operands whose unused parts may hold anything, which FindNaN does not search
	algorithm string        // forced for this launch alone
}

// set places t, which may be nil, as an operand that is read and maybe written.
func (a *arguments) set(position int, t *Tensor, written bool) {
	a.tensors[position], a.count = t, max(a.count, position+1)
	if written && t != nil {
		a.writes |= 1 << position
	}
}

func (s *Scope) misaligned(a *arguments) (set op.OperandSet) {
	if s.run.device.info.Host {
		return 0
	}
	for i, t := range a.tensors[:a.count] {
		if t != nil && t.offset%op.VectorBytes != 0 {
			set |= 1 << i
		}
	}
	return set
}

// launch finds the plan for a descriptor, and runs or records it. Every refusal
// comes before anything is written.
func launch[D tune.Desc](s *Scope, d *D, family op.Family, a *arguments, scalars ...float64) {
	plan, err := tune.Lookup(s.run.device.planner, d, s.policy.request(family, a.algorithm))
	s.check(err)
	s.launchPlan(plan, a, scalars, func() Call { return s.describe(*d, plan) })
}

func (s *Scope) launchPlan(plan *backend.Plan, a *arguments, scalars []float64, describe func() Call) {
	s.joinIfUsed(a)
	s.launchChecked(plan, a, scalars, describe)
}

// launchChecked runs or records a plan that cannot race with the second stream.
func (s *Scope) launchChecked(plan *backend.Plan, a *arguments, scalars []float64, describe func() Call) {
	r := s.run
	if r.launchHeld(); r.forwardPass != nil {
		s.followLaunch(plan, a, scalars, describe())
	}
	for i, t := range a.tensors[:a.count] {
		if a.writes.Has(i) && t.mem.growing != nil {
			s.unshare(t.mem)
		}
		if a.writes.Has(i) && t.mem.readOnly {
			s.fail(ErrArgument, "%v came from Constant, and cannot be written; use FromArray", t)
		} else if a.writes.Has(i) && t.mem.shared != nil {
			if s.use(t.mem, writing); r.recorder == nil {
				s.backUpGradient(t.mem)
			}
		}
	}
	if r.recorder != nil {
		s.record(describe, plan, a, scalars)
		return
	}
	s.runPlan(plan, a, scalars)
	for _, trace := range r.traces {
		*trace = append(*trace, describe())
	}
}

// noteWrites moves the versions of the written memory on, and gives it the operator's gap.
func (s *Scope) noteWrites(a *arguments) {
	for i, t := range a.tensors[:a.count] {
		if a.writes.Has(i) {
			s.noteWrite(t)
		}
	}
}

func (s *Scope) noteWrite(t *Tensor) {
	if t.mem.version++; s.run.dependence != (dependence{}) {
		s.markWritten(t.mem, s.gapFor(t))
	}
}

func (s *Scope) runPlan(plan *backend.Plan, a *arguments, scalars []float64) {
	s.check(plan.WaitForCode())
	r, packing := s.run, plan.PackingAtUse()
	clear(r.args[:])
	for i, t := range a.tensors[:a.count] {
		if t != nil && (packing == nil || packing.Operand != i) {
			s.pinForLaunch(t.mem)
			r.args[i] = t.ptr()
		}
	}
	if packing != nil {
		r.args[packing.Operand] = s.packed(a.tensors[packing.Operand], packing)
	}
	var workspace backend.Block
	if plan.Workspace > 0 {
		workspace = s.block(plan.Workspace)
	}
	if r.lateError != nil {
		r.memory.Put(workspace)
		s.check(r.sync())
	}
	s.noteWrites(a)
	r.call = backend.Call{Args: r.args[:a.count], Scalars: append(r.call.Scalars[:0], scalars...), Workspace: workspace.Ptr}
	err := plan.Run(r.stream, &r.call)
	if s.policy.FindNaN && err == nil {
		err = s.newNaNCheck(plan, a).run(r.stream, &r.call)
	}
	r.unpin()
	r.memory.Put(workspace)
	s.check(err)
}

// checkDestination refuses to write to dst where the result would depend on the
// order of the writes.
func (s *Scope) checkDestination(dst *Tensor, inputs ...*Tensor) {
	if dst.layout.RepeatsElements() {
		s.fail(ErrArgument, "the destination is a broadcast view, whose elements share memory")
	}
	for _, in := range inputs {
		if in != nil && overlaps(dst, in) {
			s.fail(ErrArgument, "the destination overlaps another operand")
		}
	}
}

func overlaps(a, b *Tensor) bool {
	if a.mem == b.mem {
		return op.Overlap(&a.layout, &b.layout, b.offset-a.offset)
	}
	return a.mem.wrapped && b.mem.wrapped && op.Overlap(&a.layout, &b.layout, int(b.ptr().Address()-a.ptr().Address()))
}

// validate checks a descriptor that will not be launched, as it has no work.
func (s *Scope) validate(d op.Desc) {
	if err := d.Validate(); err != nil {
		s.check(tune.InvalidError{Err: err})
	}
}
