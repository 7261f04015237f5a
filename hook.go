package tenon

import (
	"context"

	"github.com/tenon/tenon/internal/hook"
)

func init() {
	hook.Step = func(s any, name string, updates []hook.Update, parameters []any) {
		s.(*Scope).step(name, updates, parameters)
	}
	hook.CopyAll = func(s any, name string, destinations, sources []any) {
		s.(*Scope).copyAll(name, tensorsOf(destinations), tensorsOf(sources))
	}
	hook.GraphBytes = func(g any) int { return g.(*Graph).bytes() }
	hook.Context = func(s any) context.Context { return s.(*Scope).run.ctx }
	hook.Capturing = func(s any) bool { return s.(*Scope).run.recorder != nil }
	hook.UseDevicePolicy = func(s any) { s.(*Scope).policy = &s.(*Scope).run.device.policy }
	hook.Freeze = func(t any) { t.(*Tensor).mem.shared.holding.frozen = t.(*Tensor).mem.device.info.Host }
	hook.Lend = func(s, a any) any { return s.(*Scope).lend(a.(*Array)) }
	hook.Timings = func(d any) int { return d.(*Device).planner.Timings() }
}

// step claims everything first, so that nothing can refuse once a weight has changed.
func (s *Scope) step(name string, updates []hook.Update, parameters []any) {
	s.begin(name)
	operands := make([][]*Tensor, len(updates))
	for i, u := range updates {
		for _, t := range append(u.Inputs[:len(u.Inputs):len(u.Inputs)], u.Outputs...) {
			s.admit(t.(*Tensor))
			operands[i] = append(operands[i], t.(*Tensor))
		}
		for _, t := range operands[i][len(u.Inputs):] {
			s.use(t.mem, writing)
		}
	}
	for _, p := range parameters {
		s.claimGrad(s.parameterOf(p.(*Tensor)), writing)
	}
	for i, u := range updates {
		s.runGuardedMap(u.Program, u.Scalars, true, operands[i])
	}
	for _, p := range parameters {
		p.(*Tensor).param.pending = false
	}
}

func (s *Scope) copyAll(name string, destinations, sources []*Tensor) {
	s.begin(name)
	for i, dst := range destinations {
		s.admit(dst)
		s.admit(sources[i])
		s.checkDestination(dst, sources[i])
		s.use(dst.mem, writing)
	}
	for i, dst := range destinations {
		s.copyInto(dst, sources[i])
	}
}
