package tenon_test

import (
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestScansOfIntegersAreExact(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		dt.Equal(t, s, s.CumSum(tenon.FromSlice(s, []bool{true, false, true}), 0), 1, 1, 2)
		dt.Equal(t, s, s.CumProd(tenon.FromSlice(s, []int8{100, -100, 100}), 0), 100, -1e4, -1e6)
		if got := tenon.ToSlice[uint64](s, s.CumSum(tenon.FromSlice(s, []uint64{1 << 63, 1, 1 << 63}), 0)); !slices.Equal(got, []uint64{1 << 63, 1<<63 + 1, 1}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestScansOfBroadcastAndEmptyTensors(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		rows := s.Broadcast(tenon.FromSlice(s, []float32{1, 2}), 3, 1, 2)
		dt.Equal(t, s, s.CumSum(rows, 0), 1, 2, 2, 4, 3, 6)
		dt.Equal(t, s, s.CumProd(rows, 1, tenon.Exclusive()), 1, 1, 1, 1, 1, 1)
		empty := s.Parameter(s.Zeros(tenon.Float32, 2, 0))
		s.Backward(s.Sum(s.CumProd(s.CumSum(empty, 1), 0)))
		dt.Equal(t, s, s.Grad(empty))
	})
}

func TestCumProdGradientAtZeros(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := s.Parameter(tenon.FromSlice(s, []float32{2, 0, 3, 0, 5}))
		s.Backward(s.Sum(s.CumProd(x, 0)))
		dt.Equal(t, s, s.Grad(x), 1, 8, 0, 0, 0)
	})
}
