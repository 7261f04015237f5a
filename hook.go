package tenon

import (
	"context"

	"github.com/tenon/tenon/internal/hook"
)

func init() {
	hook.Step = func(s any, name string, updates []hook.Update, parameters []any) {
		s.(*Scope).step(name, updates, parameters)
	}
	hook.CopyAll = func(s any, name string, destinations, sources []any, gradients []hook.Gradient) {
		s.(*Scope).copyAll(name, tensorsOf(destinations), tensorsOf(sources), gradients)
	}
	hook.GradientOf = func(s, p any) hook.Gradient { return s.(*Scope).gradientState(p.(*Tensor)) }
	hook.GraphBytes = func(g any) int { return g.(*Graph).bytes() }
	hook.CaptureWithin = func(s any, limit int, fn, examples any) any {
		return s.(*Scope).captureWithin(limit, fn.(func(*Scope, ...*Tensor) []*Tensor), examples.([]*Tensor))
	}
	hook.Context = func(s any) context.Context {
		defer s.(*Scope).takeTurn().end()
		s.(*Scope).checkTurn("Context")
		return s.(*Scope).run.ctx
	}
	hook.Capturing = func(s any) bool {
		defer s.(*Scope).takeTurn().end()
		return s.(*Scope).run.recorder != nil
	}
	hook.UseDevicePolicy = func(s any) { s.(*Scope).policy = &s.(*Scope).run.device.policy }
	hook.Trim = func(d any) { d.(*Device).pool.Trim() }
	hook.Lend = func(s, a any) any { return s.(*Scope).lend(a.(*Array)) }
	hook.Timings = func(d any) int { return d.(*Device).planner.Timings() }
}
