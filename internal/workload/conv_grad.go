package workload

import (
	"fmt"

	"github.com/tenon/tenon"
)

// A convSet is the operands of a convolution that is trained: x and w are parameters.
type convSet struct{ x, w, dy *tenon.Tensor }

type convolve func(s *tenon.Scope, x, w, bias *tenon.Tensor, options ...tenon.Option) *tenon.Tensor

func (c convolution) pass(s *tenon.Scope, forward convolve, set convSet) *tenon.Tensor {
	s.ClearGrad(set.x, set.w)
	y := forward(s, set.x, set.w, nil, c.options()...)
	s.BackwardFrom(y, set.dy)
	return y
}

func (c convolution) checkPass(s *tenon.Scope, a *Accuracy, forward convolve, set convSet) {
	var y *tenon.Tensor
	tolerance := c.tolerance(s.Trace(func() { y = c.pass(s, forward, set) }))
	asReference(s)
	wide := convSet{s.Parameter(widen(s, set.x)), s.Parameter(widen(s, set.w)), widen(s, set.dy)}
	defer wide.x.Free()
	defer wide.w.Free()
	a.compareTensors(s, "the result", y, c.pass(s, forward, wide), tolerance)
	a.compareTensors(s, "the input's gradient", s.Grad(set.x), s.Grad(wide.x), tolerance)
	a.compareTensors(s, "the filter's gradient", s.Grad(set.w), s.Grad(wide.w), tolerance)
}

// A transposedTraining is a transposed convolution with the gradients of its input and its filter.
type transposedTraining convolution

func (t transposedTraining) String() string {
	return fmt.Sprintf("%s, stride %d, forward and backward", convolution(t).shape(), t.Stride)
}

func (t transposedTraining) prepare(src *source) *Trial {
	c, forward := convolution(t), (*tenon.Scope).ConvTranspose2D
	side, sets := (c.Size-1)*c.Stride-2*c.Padding+c.Filter, make([]convSet, max(c.Copies, 1))
	for i := range sets {
		sets[i] = convSet{src.scope.Parameter(c.images(src, c.In, c.Size)), src.scope.Parameter(c.filter(src, c.In, c.Out)), c.images(src, c.Out, side)}
	}
	run := func(s *tenon.Scope, set int) *tenon.Tensor { return c.pass(s, forward, sets[set]) }
	return rotate(src.scope, c.Copies, run, func(s *tenon.Scope, a *Accuracy) { c.checkPass(s, a, forward, sets[0]) })
}

// convGradients are those of a convolution's input and filter, without the forward pass.
type convGradients convolution

func (g convGradients) String() string { return "both gradients of " + convolution(g).shape() }

// forwardsAhead bounds the results that are held for their backward passes.
const forwardsAhead = 128

func (g convGradients) prepare(src *source) *Trial {
	c, forward := convolution(g), (*tenon.Scope).Conv2D
	side, sets := (c.Size+2*c.Padding-c.Filter)/c.Stride+1, make([]convSet, max(c.Copies, 1))
	for i := range sets {
		sets[i] = convSet{src.scope.Parameter(c.images(src, c.In, c.Size)), src.scope.Parameter(c.filter(src, c.Out, c.In)), c.images(src, c.Out, side)}
	}
	var results [forwardsAhead]*tenon.Tensor
	return &Trial{
		mostRuns: forwardsAhead,
		ahead: func(s *tenon.Scope, runs int) {
			for turn := range runs {
				set := sets[turn%len(sets)]
				results[turn] = forward(s, set.x, set.w, nil, c.options()...)
			}
		},
		run: func(s *tenon.Scope, turn int) *tenon.Tensor {
			set := sets[turn%len(sets)]
			s.ClearGrad(set.x, set.w)
			s.BackwardFrom(results[turn], set.dy)
			return nil
		},
		check: func(s *tenon.Scope, a *Accuracy) { c.checkPass(s, a, forward, sets[0]) },
	}
}
