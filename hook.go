package tenon

import (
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
	hook.Timings = func(d any) int { return d.(*Device).planner.Timings() }
}
