package tenon_test

import (
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func roundTrip[T tenon.Element](t *testing.T, s *scope, a, b T) {
	t.Helper()
	x := tenon.FromSlice(s, []T{a, a, b, b}, 2, 2)
	if got := tenon.ToSlice[T](s, s.Transpose(x, 0, 1)); !slices.Equal(got, []T{a, b, a, b}) {
		t.Errorf("%v: got %v from %v and %v", x, got, a, b)
	}
	if got := tenon.ToSlice[T](s, s.Gather(x, ints(s, []int{1}), 0)); !slices.Equal(got, []T{b, b}) {
		t.Errorf("%v: gathered %v, want %v", x, got, b)
	}
}

func TestEveryTypeKeepsItsBits(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		roundTrip(t, s, true, false)
		roundTrip[int8](t, s, math.MinInt8, math.MaxInt8)
		roundTrip[uint8](t, s, 1, math.MaxUint8)
		roundTrip[int16](t, s, math.MinInt16, math.MaxInt16)
		roundTrip[uint16](t, s, 1, math.MaxUint16)
		roundTrip[int32](t, s, math.MinInt32, math.MaxInt32)
		roundTrip[uint32](t, s, 1, math.MaxUint32)
		roundTrip(t, s, math.MinInt64+1, math.MaxInt64)
		roundTrip[uint64](t, s, 1, math.MaxUint64)
		roundTrip[float32](t, s, math.SmallestNonzeroFloat32, math.MaxFloat32)
		roundTrip(t, s, math.SmallestNonzeroFloat64, math.MaxFloat64)
		dt.Equal(t, s, tenon.FromArray(s, tenon.Array{Type: tenon.Bool, Shape: []int{3}, Data: []byte{0, 1, 200}}), 0, 1, 1)
	})
}

func TestIntegersAreExact(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const big = 1<<60 + 1
		x := ints(s, []int{big, -3, big + 1})
		for want, got := range map[int]*tensor{
			2*big - 2: s.Sum(x), big + 1: s.Max(x), 2: s.ArgMax(x, 0), 3 * (2*big - 2): s.Sum(s.Scale(x, 3)),
			1: s.Sum(s.Equal(x, ints(s, []int{big}))), 510: s.Sum(tenon.FromSlice(s, []uint8{255, 255})),
		} {
			if got := tenon.ToSlice[int](s, got); got[0] != want {
				t.Errorf("got %d, want %d", got[0], want)
			}
		}
		dt.Equal(t, s, s.Less(tenon.FromSlice(s, []uint64{1, math.MaxUint64}), tenon.FromSlice(s, []uint64{2})), 1, 0)
		dt.Equal(t, s, s.Cast(tenon.FromSlice(s, []float32{-1.9, 1.9, float32(math.NaN()), 257}), tenon.Int8), -1, 1, 0, 1)
		dt.Equal(t, s, s.Cast(tenon.FromSlice(s, []float32{0, 0.1, -2}), tenon.Bool), 0, 1, 1)
	})
}

func TestEmptyTensors(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p := func(shape ...int) *tensor { return s.Parameter(f32(s, shape...)) }
		check := func(y *tensor, shape []int, want ...float64) {
			t.Helper()
			if !slices.Equal(y.Shape(), shape) {
				t.Errorf("got %v, want the shape %v", y, shape)
			}
			dt.Equal(t, s, y, want...)
			s.Backward(s.Sum(y))
		}
		check(s.Add(p(0, 3), p(3)), []int{0, 3})
		check(s.MatMul(p(0, 2), p(2)), []int{0})
		check(s.MatMul(p(2, 0), p(0, 1)), []int{2, 1}, 0, 0)
		check(s.Sum(p(2, 0), 1), []int{2}, 0, 0)
		check(s.Max(p(0, 2), 1), []int{0})
		check(s.Softmax(p(3, 0), 0), []int{3, 0})
		check(s.Slice(p(3), 0, 3, 3), []int{0})
		check(s.MaxPool2D(p(0, 2, 4, 4), 2, 2), []int{0, 2, 2, 2})
		check(s.Conv2D(p(1, 0, 3, 3), p(2, 0, 3, 3), p(2)), []int{1, 2, 1, 1}, 1, 1)

		w, bias, filter, table := p(2, 3), p(2), p(2, 1, 1, 1), p(2)
		check(s.Linear(p(0, 3), w, bias, tenon.ReLU), []int{0, 2})
		check(s.Conv2D(p(0, 1, 2, 2), filter, bias, tenon.ReLU), []int{0, 2, 2, 2})
		check(s.Gather(table, ints(s, nil), 0), []int{0})
		for _, parameter := range []*tensor{w, bias, filter, table} {
			dt.Equal(t, s, s.Grad(parameter), make([]float64, parameter.Len())...)
		}
		check(s.Linear(p(3, 0), p(2, 0), bias), []int{3, 2}, 1, 1, 1, 1, 1, 1)
		dt.Equal(t, s, s.Grad(bias), 3, 3)

		if mean, loss := s.Item(s.Mean(p(0))), s.Item(s.CrossEntropy(p(0, 3), ints(s, nil))); !math.IsNaN(mean) || !math.IsNaN(loss) {
			t.Errorf("the means of nothing are %v and %v, want NaN", mean, loss)
		}
	})
}

func TestTiesShareTheGradient(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p := s.Parameter(tenon.FromSlice(s, []float32{3, 1, 3}))
		s.Backward(s.Max(p))
		dt.Equal(t, s, s.Grad(p), 0.5, 0, 0.5)
	})
}

func TestCastCarriesTheGradient(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p := s.Parameter(tenon.FromSlice(s, []float32{3, 1}))
		half := s.Cast(p, tenon.BFloat16)
		s.Backward(s.Sum(s.Mul(half, half)))
		dt.Equal(t, s, s.Grad(p), 6, 2)
	})
}

func TestInterleavedViewsDoNotOverlap(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		x := tenon.FromSlice(s, []float32{1, 2, 3, 4}, 2, 2)
		s.Copy(s.Slice(x, 1, 0, 1), s.Slice(x, 1, 1, 2))
		s.Copy(x, x)
		dt.Equal(t, s, x, 2, 2, 4, 4)
	})
}

func TestDropout(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		const n = 40000
		state, p := s.RandomState(0), s.Parameter(f32(s, n))
		// Philox's published answer for a key and a counter of 0.
		dt.Equal(t, s, s.Scale(s.Uniform(state, 2), 1<<24), 0x6627e8, 0xe169c5)
		y := s.Dropout(p, 0.75, state)
		s.Backward(s.Sum(y))
		dt.Equal(t, s, s.Grad(p), dt.Values(s, y)...)
		if mean := s.Item(s.Mean(y)); math.Abs(mean-1) > 0.03 || s.Item(s.Max(y)) != 4 {
			t.Errorf("the mean is %v", mean)
		}
		dt.Equal(t, s, s.Sum(s.Dropout(p, 0, state)), n)
		dt.Equal(t, s, s.Sum(s.Dropout(p, 1, state)), 0)
		dt.Equal(t, s, state, 0, 1+3*n/4)
	})
}

func TestAConstantCannotBeWritten(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		data := []float32{1, 2}
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) {
			x := tenon.Constant(s, tenon.NewArray(data))
			dt.Equal(t, s, s.Add(x, x), 2, 4)
			s.Copy(s.Slice(x, 0, 0, 1), s.Zeros(tenon.Float32))
		}, "came from Constant")
		if data[0] != 1 {
			t.Errorf("the array holds %v", data)
		}
	})
}
