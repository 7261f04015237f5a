package tenon_test

import (
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestSortGivesStableIndicesAlongAnyAxis(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := tenon.FromSlice(s, []int64{1 << 60, 5, 1<<60 + 1, 7, 1 << 60, 7}, 3, 2)
		_, indices := s.Sort(x, 0, tenon.Descending())
		dt.Equal(t, s, indices, 1, 1, 0, 2, 2, 0)
		values, indices := s.TopK(x, 1, 0, tenon.Smallest())
		dt.Equal(t, s, values, 1<<60, 5)
		dt.Equal(t, s, indices, 0, 0)
	})
}

func TestTopKAtTheEndsOfItsRange(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		dt.Do(t, dev, func(s *scope) {
			x := s.Parameter(dt.Random(s, 1, 2, 3))
			values, indices := s.TopK(x, 0, 1)
			if !slices.Equal(indices.Shape(), []int{2, 0}) {
				t.Errorf("the indices are %v", indices)
			}
			s.Backward(s.Sum(values))
			dt.Equal(t, s, s.Grad(x), 0, 0, 0, 0, 0, 0)
		})
		for _, k := range []int{-1, 4} {
			dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.TopK(s.Zeros(tenon.Float32, 3), k, 0) }, "from 0 to the axis's length, 3")
		}
	})
}
