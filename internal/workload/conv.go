package workload

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon"
)

// A convolution is inference on square channels-last images, with a constant filter.
type convolution struct {
	N       int         `json:"n"`
	In      int         `json:"in"`
	Out     int         `json:"out"`
	Size    int         `json:"size"`
	Filter  int         `json:"filter"`
	Stride  int         `json:"stride"`
	Padding int         `json:"padding"`
	Groups  int         `json:"groups"`
	Type    elementType `json:"type"`
	Copies  int         `json:"copies"`
}

// sameSize returns a convolution whose padding keeps the image's size.
func sameSize(t elementType, n, in, out, size, filter, copies int) convolution {
	return convolution{N: n, In: in, Out: out, Size: size, Filter: filter, Stride: 1, Padding: filter / 2, Groups: 1, Type: t, Copies: copies}
}

func (c convolution) shape() string {
	return fmt.Sprintf("N%d, %d→%d, %d×%[4]d, %d×%[5]d", c.N, c.In, c.Out, c.Size, c.Filter)
}

func (c convolution) String() string {
	text := c.shape()
	if c.Stride > 1 {
		text += fmt.Sprint(", stride ", c.Stride)
	}
	if c.Groups > 1 {
		text += fmt.Sprintf(", %d groups", c.Groups)
	}
	return fmt.Sprintf("%s, %v, constant weights", text, c.Type)
}

func (c convolution) options() []tenon.Option {
	return []tenon.Option{tenon.Stride(c.Stride), tenon.Padding(c.Padding), tenon.Groups(c.Groups)}
}

func (c convolution) terms() int { return c.In / c.Groups * c.Filter * c.Filter }

func (c convolution) images(src *source, channels, side int) *tenon.Tensor {
	return src.channelsLast(c.Type, 1, c.N, channels, side, side)
}

func (c convolution) filter(src *source, outer, inner int) *tenon.Tensor {
	return src.channelsLast(c.Type, 3/math.Sqrt(float64(c.terms())), outer, inner/c.Groups, c.Filter, c.Filter)
}

func (c convolution) prepare(src *source) *Trial {
	xs, ws, options := make([]*tenon.Tensor, max(c.Copies, 1)), make([]*tenon.Tensor, max(c.Copies, 1)), c.options()
	for i := range xs {
		xs[i], ws[i] = c.images(src, c.In, c.Size), src.keep(c.filter(src, c.Out, c.In))
	}
	run := func(s *tenon.Scope, set int) *tenon.Tensor { return s.Conv2D(xs[set], ws[set], nil, options...) }
	return rotate(src.scope, c.Copies, run, func(s *tenon.Scope, a *Accuracy) {
		var y *tenon.Tensor
		tolerance := c.tolerance(s.Trace(func() { y = run(s, 0) }))
		asReference(s)
		a.compareTensors(s, "the result", y, s.Conv2D(widen(s, xs[0]), widen(s, ws[0]), nil, options...), tolerance)
	})
}

// asReference drops the scope's policy, so that the float64 run that follows is not tuned.
func asReference(s *tenon.Scope) { s.SetPolicy(tenon.Policy{}) }

func (c convolution) tolerance(calls []tenon.Call) float64 {
	if c.Type == f32 {
		return convTolerance(calls)
	}
	return tolerances[c.Type.DType]
}

func convTolerance(calls []tenon.Call) float64 {
	if slices.ContainsFunc(calls, func(c tenon.Call) bool { return strings.Contains(c.Algorithm, "winograd") }) {
		return winogradTolerance
	}
	return tolerances[tenon.Float32]
}
