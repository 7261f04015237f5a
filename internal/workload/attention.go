package workload

import (
	"fmt"

	"github.com/tenon/tenon"
)

// An attention is causal, with the gradients of its queries, keys and values.
type attention struct {
	Batch  int         `json:"batch"`
	Heads  int         `json:"heads"`
	Tokens int         `json:"tokens"`
	Dim    int         `json:"dim"`
	Type   elementType `json:"type"`
	Copies int         `json:"copies"`
}

func (a attention) String() string {
	return fmt.Sprintf("batch %d, %d heads of %d, %d tokens, causal, forward and backward", a.Batch, a.Heads, a.Dim, a.Tokens)
}

func (a attention) prepare(src *source) *Trial {
	shape := []int{a.Batch, a.Heads, a.Tokens, a.Dim}
	sets := make([][4]*tenon.Tensor, max(a.Copies, 1)) // q, k, v and the result's gradient
	for i := range sets {
		for j := range 3 {
			sets[i][j] = src.parameter(a.Type, 1, shape...)
		}
		sets[i][3] = src.uniform(a.Type, 1, shape...)
	}
	run := func(s *tenon.Scope, set int) *tenon.Tensor {
		x := sets[set]
		s.ClearGrad(x[:3]...)
		y := s.Attention(x[0], x[1], x[2], tenon.Causal(0))
		s.BackwardFrom(y, x[3])
		return y
	}
	return rotate(src.scope, a.Copies, run, func(s *tenon.Scope, accuracy *Accuracy) {
		y, x, tolerance := run(s, 0), sets[0], tolerances[a.Type.DType]
		asReference(s)
		var wide [3]*tenon.Tensor
		for i := range wide {
			wide[i] = s.Parameter(widen(s, x[i]))
			defer wide[i].Free()
		}
		want := s.Attention(wide[0], wide[1], wide[2], tenon.Causal(0))
		s.BackwardFrom(want, widen(s, x[3]))
		accuracy.compareTensors(s, "the result", y, want, tolerance)
		for i, name := range []string{"queries", "keys", "values"} {
			accuracy.compareTensors(s, "the gradient of the "+name, s.Grad(x[i]), s.Grad(wide[i]), tolerance)
		}
	})
}
