package tenon_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

// weightUsers give the mean weight, by way of an operator that can pack it.
var weightUsers = map[string]struct {
	shape []int
	mean  func(s *scope, w *tensor) *tensor
}{
	"Linear": {[]int{256, 256}, func(s *scope, w *tensor) *tensor {
		return s.Mean(s.Linear(s.Full(tenon.Float32, 1.0/256, 64, 256), w, nil))
	}},
	"Conv2D": {[]int{32, 32, 2, 2}, func(s *scope, w *tensor) *tensor {
		return s.Mean(s.Conv2D(s.Full(tenon.Float32, 1.0/128, 1, 32, 9, 9), w, nil))
	}},
}

func TestEveryWriteOutdatesPackedWeights(t *testing.T) {
	for name, user := range weightUsers {
		t.Run(name, func(t *testing.T) {
			dt.EachScope(t, func(t *testing.T, s *scope) {
				w := s.Parameter(s.Full(tenon.Float32, 1, user.shape...))
				opt := nn.NewSGD(s, w, 1, 0)
				var infer *tenon.Graph
				s.Infer(func(s *scope) {
					infer = s.Capture(func(s *scope, _ ...*tensor) []*tensor { return []*tensor{user.mean(s, w)} })
				})
				check := func(want float64) {
					t.Helper()
					dt.Equal(t, s, s.Replay(infer)[0], want)
					s.Infer(func(s *scope) { dt.Equal(t, s, user.mean(s, w), want) })
				}
				train := func(s *scope, _ ...*tensor) (means []*tensor) {
					look := func() { s.Infer(func(s *scope) { means = append(means, s.Return(user.mean(s, w))) }) }
					look()
					s.Backward(s.Sum(w))
					opt.Step(s)
					look()
					return means
				}
				check(1)
				s.Copy(w, s.Full(tenon.Float32, 8))
				check(8)
				s.Copy(s.Slice(s.Detach(w), 0, 0, w.Dim(0)/2), s.Full(tenon.Float32, 10))
				check(9)
				train(s)
				check(8)
				graph := s.Capture(train)
				for want := 7.0; want > 4; want-- {
					means := s.Replay(graph)
					dt.Equal(t, s, means[0], want+1)
					dt.Equal(t, s, means[1], want)
					check(want)
				}
			})
		})
	}
}

func TestOnlyMemoryThatWeOwnIsPacked(t *testing.T) {
	for name, user := range weightUsers {
		dev := dt.Open(t, "cpu")
		dt.Do(t, dev, func(s *scope) {
			owned := s.Keep(s.Full(tenon.Float32, 1, user.shape...))
			data := tenon.ToSlice[float32](s, owned)
			wrapped := s.Keep(tenon.Wrap(s, data, user.shape...))
			constant := func(w *tensor) bool {
				calls := s.Trace(func() { dt.Equal(t, s, user.mean(s, w), 1) })
				return slices.ContainsFunc(calls, func(c tenon.Call) bool { return strings.Contains(c.Problem, "constant") })
			}
			if !constant(owned) || constant(wrapped) || constant(s.Parameter(owned)) {
				t.Errorf("%s must pack a kept weight, and neither a wrapped one nor one in training", name)
			}
			clear(data)
			dt.Equal(t, s, user.mean(s, wrapped), 0)
		})
	}
}
