package workload

import (
	"math/rand/v2"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
)

// A source makes a workload's random operands, the same on every run.
type source struct {
	wrap  func(model any, optimizer nn.Optimizer) nn.Optimizer
	scope *tenon.Scope
	state *tenon.Tensor
	host  *rand.Rand
	kept  []*tenon.Tensor
}

func newSource(s *tenon.Scope) *source {
	return &source{scope: s, state: s.RandomState(1), host: rand.New(rand.NewPCG(1, 2))}
}

// keep makes x a constant, which lives until the trial is freed.
func (src *source) keep(x *tenon.Tensor) *tenon.Tensor {
	src.kept = append(src.kept, src.scope.Keep(x))
	return x
}

// uniform returns values from −bound to bound, made on the device and owned by the scope.
func (src *source) uniform(t elementType, bound float64, shape ...int) (x *tenon.Tensor) {
	src.scope.Nested(func(s *tenon.Scope) {
		x = s.Uniform(src.state, shape...)
		replace := func(next *tenon.Tensor) {
			x.Free()
			x = next
		}
		replace(s.AddScalar(x, -0.5))
		replace(s.Scale(x, 2*bound))
		if t != f32 {
			replace(s.Cast(x, t.DType))
		}
		s.Return(x)
	})
	return x
}

// channelsLast is uniform for images or filters.
func (src *source) channelsLast(t elementType, bound float64, n, channels, height, width int) *tenon.Tensor {
	return src.scope.Permute(src.uniform(t, bound, n, height, width, channels), 0, 3, 1, 2)
}

// parameter is uniform for a trainable tensor.
func (src *source) parameter(t elementType, bound float64, shape ...int) *tenon.Tensor {
	x := src.uniform(t, bound, shape...)
	defer x.Free()
	return src.scope.Parameter(x)
}

// indices returns integers from 0 up to, but without, limit.
func (src *source) indices(limit int, shape ...int) *tenon.Tensor {
	list := make([]int, tenon.Array{Shape: shape}.Len())
	for i := range list {
		list[i] = src.host.IntN(limit)
	}
	return tenon.FromSlice(src.scope, list, shape...)
}

// positions returns all of an axis, or count places in it that include both ends.
func (src *source) positions(length, count int) []int {
	places := make([]int, min(length, count))
	for i := range places {
		switch fromEnd := len(places) - i; {
		case length <= count || i < count/8:
			places[i] = i
		case fromEnd <= count/4:
			places[i] = length - fromEnd
		default:
			places[i] = src.host.IntN(length)
		}
	}
	return places
}
