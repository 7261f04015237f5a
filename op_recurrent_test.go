package tenon_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/fuse"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// randomLayer returns parameters, and the layer that they make.
func randomLayer(s *scope, dtype tenon.DType, gates, batch, in, hidden int) ([]*tensor, tenon.Recurrence) {
	var p []*tensor
	for i, shape := range [][]int{{gates * hidden, in}, {gates * hidden, hidden}, {gates * hidden}, {gates * hidden}, {batch, hidden}} {
		values := s.Scale(dt.Random(s, uint64(i), shape...), 1/math.Sqrt(float64(hidden+1)))
		p = append(p, s.Parameter(s.Cast(s.Cast(values, tenon.BFloat16), dtype)))
	}
	return p, tenon.Recurrence{InputWeight: p[0], StateWeight: p[1], InputBias: p[2], StateBias: p[3], Hidden: p[4]}
}

func TestWideRecurrentLayersFollowFloat64(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const steps, batch, in, hidden = 9, 16, 40, 64
		for i, gates := range []int{4, 3, 3, 1} {
			run := func(dtype tenon.DType) (results []*tensor) {
				parameters, r := randomLayer(s, dtype, gates, batch, in, hidden)
				r.ResetFirst = i == 2
				x := s.Cast(s.Cast(dt.Random(s, 9, steps, batch, in), tenon.BFloat16), dtype)
				y := joinedRecurrence(s, gates, x, r)
				s.BackwardFrom(y, s.Cast(s.Cast(dt.Random(s, 10, y.Len()), tenon.BFloat16), dtype))
				for _, p := range parameters {
					results = append(results, s.Grad(p))
				}
				s.Infer(func(s *scope) { results = append(results, s.Return(joinedRecurrence(s, gates, x, r))) })
				return append(results, y)
			}
			want := run(tenon.Float64)
			for dtype, tolerance := range map[tenon.DType]float64{tenon.Float32: 1e-5, tenon.BFloat16: 1e-2} {
				for j, got := range run(dtype) {
					dt.Near(t, s, fmt.Sprintf("layer %d, %v, result %d", i, dtype, j), got, dt.Values(s, want[j]), tolerance)
				}
			}
		}
	})
}

func TestPaddingReachesNothing(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		parameters, r := randomLayer(s, tenon.Float32, 4, 2, 1, 3)
		r.Lengths = ints(s, []int{1, 0})
		run := func(padding float32) (all []float64) {
			y, hidden, _ := s.LSTM(tenon.FromSlice(s, []float32{1, padding, padding, padding}, 2, 2, 1), r)
			dt.Equal(t, s, s.Slice(hidden, 0, 1, 2), dt.Values(s, r.Hidden)[3:]...)
			s.BackwardFrom(y, s.Broadcast(tenon.FromSlice(s, []float32{1, padding, padding, padding}, 2, 2, 1), 2, 2, 3))
			for _, p := range parameters {
				all = append(all, dt.Values(s, s.Grad(p))...)
			}
			s.ClearGrad(parameters...)
			return append(all, dt.Values(s, y)...)
		}
		dt.Equal(t, s, tenon.FromSlice(s, run(float32(math.NaN()))), run(0)...)
	})
}

func TestEmptyRecurrentLayers(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for _, gates := range []int{4, 3, 1} {
			for _, sizes := range [][4]int{{0, 2, 3, 4}, {2, 0, 3, 4}, {2, 2, 0, 4}, {2, 2, 3, 0}} {
				steps, batch, in, hidden := sizes[0], sizes[1], sizes[2], sizes[3]
				_, r := randomLayer(s, tenon.Float32, gates, batch, in, hidden)
				r.Lengths = s.Full(tenon.Int64, float64(steps), batch)
				y := joinedRecurrence(s, gates, s.Zeros(tenon.Float32, steps, batch, in), r)
				if s.Backward(s.Sum(y)); steps == 0 {
					dt.Equal(t, s, s.Slice(y, 0, 0, batch*hidden), dt.Values(s, r.Hidden)...)
					dt.Equal(t, s, s.Min(s.Grad(r.Hidden)), 1)
					dt.Equal(t, s, s.Sum(s.Abs(s.Grad(r.StateWeight))), 0)
				}
			}
		}
	})
}

func TestARecurrentStepIsTwoCallsEachWay(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		for _, gates := range []int{4, 3, 1} {
			calls := func(steps int) int {
				_, r := randomLayer(s, tenon.Float32, gates, 2, 3, 4)
				r.Lengths = ints(s, []int{1, 2})
				return len(s.Trace(func() { s.Backward(s.Sum(joinedRecurrence(s, gates, s.Zeros(tenon.Float32, steps, 2, 3), r))) }))
			}
			if more := calls(13) - calls(3); more != 10*4 {
				t.Errorf("with %d gates, ten more steps take %d more calls", gates, more)
			}
		}
	})
}

func TestRecurrenceIsChecked(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		fails := func(kind error, phrase string, edit func(*scope, *tenon.Recurrence)) {
			t.Helper()
			dt.Fails(t, dev, kind, func(s *scope) {
				_, r := randomLayer(s, tenon.Float32, 3, 2, 3, 4)
				edit(s, &r)
				s.GRU(s.Zeros(tenon.Float32, 5, 2, 3), r)
			}, phrase)
		}
		fails(tenon.ErrIndex, "index 6", func(s *scope, r *tenon.Recurrence) { r.Lengths = ints(s, []int{5, 6}) })
		fails(tenon.ErrIndex, "index -1", func(s *scope, r *tenon.Recurrence) { r.Lengths = ints(s, []int{-1, 0}) })
		fails(tenon.ErrType, "int32 or int64", func(s *scope, r *tenon.Recurrence) { r.Lengths = s.Zeros(tenon.Float32, 2) })
		fails(tenon.ErrShape, "Hidden must be [2 4]", func(s *scope, r *tenon.Recurrence) { r.Hidden = s.Zeros(tenon.Float32, 1, 4) })
		fails(tenon.ErrShape, "12 features", func(_ *scope, r *tenon.Recurrence) { r.InputWeight = nil })
		fails(tenon.ErrType, "float64", func(s *scope, r *tenon.Recurrence) { r.StateBias = s.Zeros(tenon.Float64, 12) })
		fails(tenon.ErrArgument, `"rzn" or "zrn"`, func(_ *scope, r *tenon.Recurrence) { r.GateOrder = "nrz" })
		fails(tenon.ErrArgument, "2 activations", func(_ *scope, r *tenon.Recurrence) { r.Activations = []tenon.Option{tenon.ReLU} })
		fails(tenon.ErrArgument, "must be numbers", func(_ *scope, r *tenon.Recurrence) {
			r.Activations = []tenon.Option{nil, fuse.MustParse("x * y").Epilogue(r.Hidden)}
		})
	})
}
