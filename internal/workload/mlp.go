package workload

import (
	"fmt"
	"math"

	"github.com/tenon/tenon"
)

// An mlpTraining is a replayed forward and backward pass of two layers with tanh
// GELU between them. As inside a network, the input gets a gradient too.
type mlpTraining struct {
	Rows   int         `json:"rows"`
	Width  int         `json:"width"`
	Hidden int         `json:"hidden"`
	Type   elementType `json:"type"`
	Copies int         `json:"copies"`
}

func (m mlpTraining) String() string {
	return fmt.Sprintf("%d rows, %d→%d→%[2]d, %[4]v, forward and backward", m.Rows, m.Width, m.Hidden, m.Type)
}

// An mlp holds the tensors that mlpRoles names, all of them parameters.
type mlp [len(mlpRoles)]*tenon.Tensor

var mlpRoles = [...]string{"the input", "the first weight", "the first bias", "the second weight", "the second bias"}

func (p *mlp) pass(s *tenon.Scope, dy *tenon.Tensor) *tenon.Tensor {
	y := s.Linear(s.Linear(p[0], p[1], p[2], tenon.GELUTanh), p[3], p[4])
	s.BackwardFrom(y, dy)
	return y
}

func (m mlpTraining) prepare(src *source) *Trial {
	bound := func(inputs int) float64 { return 3 / math.Sqrt(float64(inputs)) }
	w1, b1 := src.parameter(m.Type, bound(m.Width), m.Hidden, m.Width), src.parameter(m.Type, 1, m.Hidden)
	w2, b2 := src.parameter(m.Type, bound(m.Hidden), m.Width, m.Hidden), src.parameter(m.Type, 1, m.Width)
	// Each set of inputs has its own graph, which reads them in place.
	sets := make([]struct {
		mlp
		dy    *tenon.Tensor
		graph *tenon.Graph
	}, m.Copies)
	for i := range sets {
		set := &sets[i]
		set.mlp = mlp{src.parameter(m.Type, 1, m.Rows, m.Width), w1, b1, w2, b2}
		set.dy = src.uniform(m.Type, 1, m.Rows, m.Width)
		set.graph = src.scope.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
			set.pass(s, set.dy)
			return nil
		})
	}
	run := func(s *tenon.Scope, turn int) *tenon.Tensor {
		set := &sets[turn%len(sets)]
		s.ClearGrad(set.mlp[:]...)
		s.Replay(set.graph)
		return nil
	}
	return &Trial{run: run, check: func(s *tenon.Scope, a *Accuracy) {
		set, tolerance := &sets[0], tolerances[m.Type.DType]
		y := set.pass(s, set.dy) // The graph does not copy its result out, so that comes from an eager pass.
		for turn := len(sets) - 1; turn >= 0; turn-- {
			run(s, turn)
		}
		asReference(s)
		var wide mlp
		for i, p := range set.mlp {
			wide[i] = s.Parameter(widen(s, p))
			defer wide[i].Free()
		}
		compareRows := func(what string, got, want *tenon.Tensor) {
			rows := src.positions(got.Dim(0), 512)
			a.compare(what, read(s, pick(s, got, 0, rows)), read(s, pick(s, want, 0, rows)), tolerance)
		}
		compareRows("the result", y, wide.pass(s, widen(s, set.dy)))
		for i, role := range mlpRoles {
			compareRows(role+"'s gradient", s.Grad(set.mlp[i]), s.Grad(wide[i]))
		}
	}}
}
