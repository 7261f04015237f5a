package workload

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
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

// A chain is a user's expression of three float32 vectors and two numbers.
type chain struct {
	Len int `json:"len"`
}

const chainText = "tanh(a*x + b) * y + z"

func (c chain) String() string { return fmt.Sprintf("%s on %d elements", chainText, c.Len) }

func (c chain) prepare(src *source) *Trial {
	k := fuse.MustParse(chainText)
	return c.trial(src, func() (*fuse.Kernel, float64) { return k, 0 })
}

// trial runs the kernel that next gives, which adds a constant to the chain.
func (c chain) trial(src *source, next func() (k *fuse.Kernel, constant float64)) *Trial {
	const a, b = 1.5, 0.25
	x, y, z := src.uniform(f32, 2, c.Len), src.uniform(f32, 1, c.Len), src.uniform(f32, 1, c.Len)
	run := func(s *tenon.Scope, _ int) *tenon.Tensor {
		k, _ := next()
		return k.Apply(s, a, x, b, y, z)
	}
	return &Trial{run: run, check: func(s *tenon.Scope, accuracy *Accuracy) {
		places := src.positions(c.Len, 1<<18)
		k, constant := next()
		want, ys, zs := read(s, pick(s, x, 0, places)), read(s, pick(s, y, 0, places)), read(s, pick(s, z, 0, places))
		for i, v := range want {
			want[i] = math.Tanh(a*v+b)*ys[i] + zs[i] + constant
		}
		accuracy.compare("the result", read(s, pick(s, k.Apply(s, a, x, b, y, z), 0, places)), want, tolerances[tenon.Float32])
	}}
}

// A firstCall parses, compiles and runs a chain that no cache has seen.
type firstCall chain

func (firstCall) String() string { return "the first call of a new expression" }

func (f firstCall) prepare(src *source) *Trial {
	return chain(f).trial(src, func() (*fuse.Kernel, float64) {
		constant := rand.Float64() // It is unseeded, so that the disk cache misses too.
		return fuse.MustParse(fmt.Sprint(chainText, " + ", constant)), constant
	})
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
