package tenon_test

import (
	"slices"
	"strings"
	"sync"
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

func TestWinogradLimit(t *testing.T) {
	const channels, enlarged = 64, 4 * 64 * 64 * (36 + 9)
	for limit, want := range map[int]int{0: 0, enlarged * 3 / 2: 1, enlarged * 3: 2} {
		dev := dt.Open(t, "cpu", tenon.WithWinogradLimit(limit))
		for range 2 { // Freeing a filter gives its room back.
			dt.Do(t, dev, func(s *tenon.Scope) {
				x, got := s.Full(tenon.Float32, 1, 1, channels, 30, 30), 0
				usual := s.Trace(func() { s.Conv2D(x, s.Zeros(tenon.Float32, channels, channels, 3, 3), nil) })
				if usual[len(usual)-1].Algorithm != "winograd-4x4" {
					t.Skip("this processor has no use for Winograd")
				}
				for range 2 {
					w := s.Keep(s.Full(tenon.Float32, 1, channels, channels, 3, 3))
					defer w.Free()
					calls := s.Trace(func() { dt.Near(t, s, "a sum", s.Mean(s.Conv2D(x, w, nil)), []float64{9 * channels}, 1e-4) })
					if slices.ContainsFunc(calls, func(c tenon.Call) bool { return strings.HasPrefix(c.Algorithm, "winograd") }) {
						got++
					}
				}
				if got != want {
					t.Errorf("under a limit of %d, %d filters have Winograd's form, want %d", limit, got, want)
				}
			})
		}
	}
}

func TestAKeptWeightIsHeldOnce(t *testing.T) {
	const k, n = 383, 509
	for _, dtype := range []tenon.DType{tenon.Float32, tenon.Float64, tenon.BFloat16, tenon.Int8} {
		for _, transposed := range []bool{false, true} {
			dev := dt.Open(t, "cpu")
			var w *tensor
			var want, product []float64
			multiply := func(s *scope) []float64 {
				b := w
				if transposed {
					b = s.Transpose(w, 0, 1)
				}
				return dt.Values(s, s.MatMul(s.Full(dtype, 1, 40, b.Dim(0)), b))
			}
			dt.Do(t, dev, func(s *scope) {
				w = s.Cast(s.Scale(dt.Random(s, 1, k, n), 100), dtype)
				want, product = dt.Values(s, w), multiply(s)
				s.Keep(w)
			})
			once := dev.Memory().InUse
			for round := range 3 {
				dt.Do(t, dev, func(s *scope) {
					for range 1 + 80*round { // A weight that was needed whole stays so for a while.
						dt.Near(t, s, "the product", tenon.FromSlice(s, multiply(s)), product, 1e-2)
					}
				})
				if inUse := dev.Memory().InUse; inUse > once*5/4 {
					t.Errorf("%v takes %d bytes, and %d once it is packed", w, once, inUse)
				}
				dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, w, want...) })
			}
		}
	}
}

func TestPackedAndWholeWeightsAreUsedAtOnce(t *testing.T) {
	dev := dt.Open(t, "cpu")
	var w *tensor
	dt.Do(t, dev, func(s *scope) { w = s.Keep(s.Full(tenon.Float32, 3, 256, 256)) })
	uses := []func(s *scope, _ ...*tensor) []*tensor{
		func(s *scope, _ ...*tensor) []*tensor { return []*tensor{weightUsers["Linear"].mean(s, w)} },
		func(s *scope, _ ...*tensor) []*tensor {
			return []*tensor{weightUsers["Linear"].mean(s, s.Transpose(w, 0, 1))}
		},
		func(s *scope, _ ...*tensor) []*tensor { return []*tensor{s.Min(s.Slice(w, 0, 200, 256))} },
	}
	var group sync.WaitGroup
	for i := range 6 {
		group.Go(func() {
			for round := range 20 {
				err := dt.Try(t, dev, func(s *scope) {
					use := uses[min(i%2+round/19*2, 2)]
					if i == 0 {
						use = uses[round%3]
					}
					graph := s.Capture(use)
					defer graph.Free()
					dt.Equal(t, s, use(s)[0], 3)
					dt.Equal(t, s, s.Replay(graph)[0], 3)
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
}

func TestAWeightThatIsPackedInPartsIsHeldOnce(t *testing.T) {
	dt.Do(t, dt.Open(t, "cpu"), func(s *scope) {
		w := s.Keep(dt.Random(s, 1, 3, 256, 256))
		want := dt.Values(s, w)
		for _, part := range []int{2, 0, 1} {
			s.Nested(func(s *scope) { weightUsers["Linear"].mean(s, s.Reshape(s.Slice(w, 0, part, part+1), 256, 256)) })
		}
		if stats := s.Device().Memory(); stats.Peak-stats.InUse < 4*w.Len() {
			t.Errorf("the original was not freed: %+v", stats)
		}
		dt.Equal(t, s, w, want...)
	})
}
