package workload

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tenon/tenon"
)

// A convolution is float32 inference on square channels-last images, with a constant filter.
type convolution struct {
	N       int `json:"n"`
	In      int `json:"in"`
	Out     int `json:"out"`
	Size    int `json:"size"`
	Filter  int `json:"filter"`
	Stride  int `json:"stride"`
	Padding int `json:"padding"`
	Groups  int `json:"groups,omitempty"`
}

func (c convolution) shape() string {
	return fmt.Sprintf("N%d, %d→%d, %d×%[4]d, %d×%[5]d", c.N, c.In, c.Out, c.Size, c.Filter)
}

func (c convolution) String() string {
	if c.Groups > 1 {
		return fmt.Sprintf("%s, %d groups, constant weights", c.shape(), c.Groups)
	}
	return c.shape() + ", constant weights"
}

func (c convolution) prepare(src *source) *Trial {
	x := src.scope.ChannelsLast(src.uniform(f32, 1, c.N, c.In, c.Size, c.Size))
	w := src.scope.Keep(src.uniform(f32, 1, c.Out, c.In/c.Groups, c.Filter, c.Filter))
	options := []tenon.Option{tenon.Stride(c.Stride), tenon.Padding(c.Padding), tenon.Groups(c.Groups)}
	run := func(s *tenon.Scope, _ int) *tenon.Tensor { return s.Conv2D(x, w, nil, options...) }
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		var y *tenon.Tensor
		tolerance := convTolerance(s.Trace(func() { y = run(s, 0) }))
		asReference(s)
		a.compare("the result", read(s, y), read(s, s.Conv2D(widen(s, x), widen(s, w), nil, options...)), tolerance)
	}}
}

// asReference drops the scope's policy, so that the float64 run that follows is not tuned.
func asReference(s *tenon.Scope) { s.SetPolicy(tenon.Policy{}) }

func convTolerance(calls []tenon.Call) float64 {
	if slices.ContainsFunc(calls, func(c tenon.Call) bool { return strings.Contains(c.Algorithm, "winograd") }) {
		return winogradTolerance
	}
	return tolerances[tenon.Float32]
}

// A transposedTraining is a transposed convolution with the gradients of its input and its filter.
type transposedTraining convolution

func (c transposedTraining) String() string {
	return fmt.Sprintf("%s, stride %d, forward and backward", convolution(c).shape(), c.Stride)
}

func (c transposedTraining) prepare(src *source) *Trial {
	channelsLast := func(shape ...int) *tenon.Tensor { return src.scope.ChannelsLast(src.uniform(f32, 1, shape...)) }
	side := (c.Size-1)*c.Stride - 2*c.Padding + c.Filter
	x := src.scope.Parameter(channelsLast(c.N, c.In, c.Size, c.Size))
	w := src.scope.Parameter(channelsLast(c.In, c.Out, c.Filter, c.Filter))
	dy := channelsLast(c.N, c.Out, side, side)
	options := []tenon.Option{tenon.Stride(c.Stride), tenon.Padding(c.Padding)}
	pass := func(s *tenon.Scope, x, w, dy *tenon.Tensor) *tenon.Tensor {
		s.ClearGrad(x, w)
		y := s.ConvTranspose2D(x, w, nil, options...)
		s.BackwardFrom(y, dy)
		return y
	}
	run := func(s *tenon.Scope, _ int) *tenon.Tensor { return pass(s, x, w, dy) }
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		var y *tenon.Tensor
		tolerance := convTolerance(s.Trace(func() { y = run(s, 0) }))
		asReference(s)
		wideX, wideW := s.Parameter(widen(s, x)), s.Parameter(widen(s, w))
		defer wideX.Free()
		defer wideW.Free()
		a.compare("the result", read(s, y), read(s, pass(s, wideX, wideW, widen(s, dy))), tolerance)
		a.compare("the input's gradient", read(s, s.Grad(x)), read(s, s.Grad(wideX)), tolerance)
		a.compare("the filter's gradient", read(s, s.Grad(w)), read(s, s.Grad(wideW)), tolerance)
	}}
}
