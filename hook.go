package tenon

import (
	"github.com/tenon/tenon/internal/hook"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	hook.Step = func(s any, name string, updates []hook.Update, parameters []any) {
		s.(*Scope).step(name, updates, parameters)
	}
	hook.CopyAll = func(s any, name string, destinations, sources []any, gradients []hook.Gradient) {
		s.(*Scope).copyAll(name, tensorsOf(destinations), tensorsOf(sources), gradients)
	}
	hook.KeptZeros = func(s any, t op.DType, shape []int) any { return s.(*Scope).keptZeros(t, shape) }
	hook.GradientOf = func(s, p any) hook.Gradient { return s.(*Scope).gradientState(p.(*Tensor)) }
	hook.Timings = func(d any) int { return d.(*Device).planner.Timings() }
}
