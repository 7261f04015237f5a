package workload

import (
	"fmt"
	"math"

	"github.com/tenon/tenon"
)

// A gather picks Count positions along the middle axis of float32 [Outer, Length, Block].
type gather struct {
	Outer  int `json:"outer"`
	Length int `json:"length"`
	Block  int `json:"block"`
	Count  int `json:"count"`
	// Skewed draws indices as Length·u⁸, so that a few of them repeat thousands of times.
	Skewed bool `json:"skewed"`
}

func (g gather) String() string {
	kind := "indices"
	if g.Skewed {
		kind = "skewed indices"
	}
	return fmt.Sprintf("%d %s into axis 1 of [%d,%d,%d]", g.Count, kind, g.Outer, g.Length, g.Block)
}

func (g gather) indices(src *source) []int {
	indices := make([]int, g.Count)
	for i := range indices {
		u := src.host.Float64()
		if g.Skewed {
			u = math.Pow(u, 8)
		}
		indices[i] = int(u * float64(g.Length))
	}
	return indices
}

// A lanes is a sample of the outer and the inner positions, each with the whole of the middle axis.
type lanes struct{ outer, inner []int }

func (g gather) lanes(src *source) lanes {
	return lanes{src.positions(g.Outer, 8), src.positions(g.Block, 16)}
}

// read returns the values of t along each lane.
func (l lanes) read(s *tenon.Scope, t *tenon.Tensor) []float64 {
	return read(s, s.Transpose(pick(s, pick(s, t, 2, l.inner), 0, l.outer), 1, 2))
}

func (l lanes) count() int { return len(l.outer) * len(l.inner) }

func (g gather) prepare(src *source) *Trial {
	data, picks := src.uniform(f32, 1, g.Outer, g.Length, g.Block), g.indices(src)
	indices := tenon.FromSlice(src.scope, picks)
	run := func(s *tenon.Scope, _ int) *tenon.Tensor { return s.Gather(data, indices, 1) }
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		sample := g.lanes(src)
		values := sample.read(s, data)
		var want []float64
		for lane := range sample.count() {
			for _, index := range picks {
				want = append(want, values[lane*g.Length+index])
			}
		}
		a.compare("the result", sample.read(s, run(s, 0)), want, 0)
	}}
}

// A gatherGrad is the gradient of a gather alone. Unless it accumulates, each run also zeroes the gradient.
type gatherGrad struct {
	gather
	Accumulate bool `json:"accumulate"`
}

func (g gatherGrad) String() string {
	if g.Accumulate {
		return "the gradient of " + g.gather.String() + ", accumulating"
	}
	return "the gradient of " + g.gather.String() + ", zeroing included"
}

// gathersAhead bounds the results that are held for their backward passes.
const gathersAhead = 16

func (g gatherGrad) prepare(src *source) *Trial {
	data, picks := src.parameter(f32, 1, g.Outer, g.Length, g.Block), g.indices(src)
	indices, dy := tenon.FromSlice(src.scope, picks), src.uniform(f32, 1, g.Outer, g.Count, g.Block)
	// A result can be differentiated once, so each run has a forward pass of its own, made off the clock.
	var results [gathersAhead]*tenon.Tensor
	t := &Trial{mostRuns: gathersAhead}
	t.ahead = func(s *tenon.Scope, runs int) {
		for i := range runs {
			results[i] = s.Gather(data, indices, 1)
		}
	}
	t.run = func(s *tenon.Scope, turn int) *tenon.Tensor {
		if !g.Accumulate {
			s.ClearGrad(data)
		}
		s.BackwardFrom(results[turn], dy)
		return nil
	}
	t.check = func(s *tenon.Scope, a *Accuracy) {
		t.Sample(s, 2)
		passes := 1.0
		if g.Accumulate {
			passes = 2
		}
		sample := g.lanes(src)
		want := make([]float64, sample.count()*g.Length)
		for i, v := range sample.read(s, dy) {
			want[i/g.Count*g.Length+picks[i%g.Count]] += passes * v
		}
		a.compare("the gradient", sample.read(s, s.Grad(data)), want, tolerances[tenon.Float32])
	}
	return t
}
