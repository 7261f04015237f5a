package tenon_test

import (
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// checkShare allows five standard deviations.
func checkShare(t *testing.T, what any, count, draws int, want float64) {
	t.Helper()
	if got := float64(count) / float64(draws); math.Abs(got-want) > 5*math.Sqrt(want*(1-want)/float64(draws)) {
		t.Errorf("%v has the share %v, want %v", what, got, want)
	}
}

func TestNormalFollowsItsDistribution(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const draws = 100000
		values := dt.Values(s, s.Normal(s.RandomState(1), draws))
		slices.Sort(values)
		for _, x := range []float64{-7, -3, -1, 0, 0.5, 2, 7} {
			below, _ := slices.BinarySearch(values, x)
			checkShare(t, x, below, draws, math.Erfc(-x/math.Sqrt2)/2)
		}
	})
}

func TestMultinomialFollowsItsDistribution(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const draws, total = 20000, 10
		weights, state := []float64{0, 1, 3, 0, 6, 0}, s.RandomState(2)
		rows := s.Broadcast(s.Cast(tenon.FromSlice(s, weights), tenon.Float16), draws, len(weights))
		for _, replacement := range []tenon.Option{nil, tenon.Replacement()} {
			var counts [6][6]int
			for pair := range slices.Chunk(tenon.ToSlice[int64](s, s.Multinomial(state, rows, 2, replacement)), 2) {
				counts[pair[0]][pair[1]]++
			}
			for i, first := range weights {
				for j, second := range weights {
					if replacement != nil {
						second /= total
					} else if second /= total - first; i == j {
						second = 0
					}
					checkShare(t, []any{i, j, replacement != nil}, counts[i][j], draws, first/total*second)
				}
			}
		}
	})
}

func TestDrawsAgreeAcrossDevicesAndReplays(t *testing.T) {
	draw := func(s *scope, in ...*tensor) []*tensor {
		return []*tensor{s.Multinomial(in[0], in[1], 20), s.Multinomial(in[0], in[1], 20, tenon.Replacement()), s.Normal(in[0], 50)}
	}
	inputs := func(s *scope) []*tensor {
		return []*tensor{s.Keep(s.RandomState(3)), s.Keep(s.Abs(dt.Random(s, 1, 2, 30000)))}
	}
	var want [][]float64
	dt.Do(t, dt.Open(t, "cpu"), func(s *scope) {
		in := inputs(s)
		for _, y := range slices.Concat(draw(s, in...), draw(s, in...)) {
			want = append(want, dt.Values(s, y))
		}
	})
	if slices.Equal(want[0], want[3]) {
		t.Error("the state did not move on")
	}
	dt.EachScope(t, func(t *testing.T, s *scope) {
		in := inputs(s)
		graph := s.Capture(func(s *scope, _ ...*tensor) []*tensor { return draw(s, in...) })
		defer graph.Free()
		for want := range slices.Chunk(want, 3) {
			y := s.Replay(graph)
			dt.Equal(t, s, y[0], want[0]...)
			dt.Equal(t, s, y[1], want[1]...)
			dt.Near(t, s, "Normal", y[2], want[2], 1e-5)
		}
	})
}

func TestMultinomialRefusesBadProbabilities(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		draw := func(row []float64, count int, option tenon.Option) func(*scope) {
			return func(s *scope) {
				s.Multinomial(s.RandomState(1), tenon.FromSlice(s, append([]float64{1, 1, 1, 1}, row...), 2, 4), count, option)
			}
		}
		for _, row := range [][]float64{{0, 0, 0, 0}, {1, 5, -1e-9, 2}, {1, math.NaN(), 1, 1}, {1, 1, 1, math.Inf(1)}} {
			dt.Fails(t, dev, tenon.ErrArgument, draw(row, 2, nil), "Multinomial", "row 1")
			dt.Fails(t, dev, tenon.ErrArgument, draw(row, 2, tenon.Replacement()), "Multinomial", "row 1")
		}
		dt.Fails(t, dev, tenon.ErrArgument, draw([]float64{1, 0, 0, 1}, 3, nil), "too few positive")
		dt.Fails(t, dev, tenon.ErrArgument, draw([]float64{1, 1, 1, 1}, 5, nil), "5 of 4 classes")
		dt.Do(t, dev, draw([]float64{1, 1, 1, 1}, 0, nil))
	})
}
