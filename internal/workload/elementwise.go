package workload

import (
	"fmt"
	"math"

	"github.com/tenon/tenon"
)

// A gate is the range-shift gate of a float32 vector.
type gate struct {
	Len int `json:"len"`
}

func (g gate) String() string { return fmt.Sprintf("%d elements", g.Len) }

func (g gate) prepare(src *source) *Trial {
	x := src.uniform(f32, 8, g.Len)
	run := func(s *tenon.Scope, _ int) *tenon.Tensor { return s.Gate(x) }
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		places := src.positions(g.Len, 1<<18)
		want := read(s, pick(s, x, 0, places))
		for i, v := range want {
			want[i] = v/(1+math.Exp(-v)) - 0.5
		}
		a.compare("the result", read(s, pick(s, run(s, 0), 0, places)), want, tolerances[tenon.Float32])
	}}
}

// A dispatch is a sum so short that its time is the cost of calling an operator.
type dispatch struct {
	Len int `json:"len"`
}

func (d dispatch) String() string { return fmt.Sprintf("one sum of %d elements, no graph", d.Len) }

func (d dispatch) prepare(src *source) *Trial {
	x, y := src.uniform(f32, 1, d.Len), src.uniform(f32, 1, d.Len)
	run := func(s *tenon.Scope, _ int) *tenon.Tensor { return s.Add(x, y) }
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		want := read(s, x)
		for i, v := range read(s, y) {
			want[i] += v
		}
		a.compare("the sum", read(s, run(s, 0)), want, tolerances[tenon.Float32])
	}}
}
