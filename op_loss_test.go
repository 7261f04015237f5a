package tenon_test

import (
	"math"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

// eachNear checks every element against its own size, so that a large one cannot hide the error of a small one.
func eachNear(t *testing.T, s *scope, x *tensor, want ...float64) {
	t.Helper()
	for i, got := range dt.Values(s, x) {
		if w := want[i]; got != w && !(math.Abs(got-w) <= 1e-5*math.Abs(w)) && (!math.IsNaN(got) || !math.IsNaN(w)) {
			t.Errorf("element %d is %v, want %v", i, got, w)
		}
	}
}

func TestBinaryCrossEntropyAtTheExtremes(t *testing.T) {
	inf, nan := float32(math.Inf(1)), math.NaN()
	dt.EachScope(t, func(t *testing.T, s *scope) {
		p := s.Parameter(tenon.FromSlice(s, []float32{0, 1, 0, 1, 1e-10, 1.5, -0.5}))
		loss := s.BinaryCrossEntropy(p, tenon.FromSlice(s, []float32{0, 1, 1, 0, 0, 1, 0}), tenon.NoReduction)
		eachNear(t, s, loss, 0, 0, 100, 100, 1e-10, nan, nan)
		s.Backward(s.Sum(loss))
		eachNear(t, s, s.Grad(p), 0, 0, -1e12, 1e12, 1, nan, nan)

		x := s.Parameter(tenon.FromSlice(s, []float32{inf, -inf, 1e30, -1e30, 30, -30, 0, float32(nan)}))
		loss = s.BinaryCrossEntropyWithLogits(x, tenon.FromSlice(s, []float32{1, 0, 0, 1, 1, 0, 1, 1}), tenon.NoReduction)
		tiny := math.Exp(-30)
		eachNear(t, s, loss, 0, 0, 1e30, 1e30, tiny, tiny, math.Ln2, nan)
		s.Backward(s.Sum(loss))
		eachNear(t, s, s.Grad(x), 0, 0, 1, -1, -tiny, tiny, -0.5, nan)
	})
}

// Neither a square past 65504 nor a count past it may overflow on the way to a mean that float16 holds.
func TestHalfLossesAreSummedInFloat32(t *testing.T) {
	const n = 1 << 17
	dt.EachScope(t, func(t *testing.T, s *scope) {
		dt.Equal(t, s, s.MSE(s.Cast(tenon.FromSlice(s, []float32{256, 0, 0, 0}), tenon.Float16), s.Zeros(tenon.Float16, 4)), 16384)
		logits := s.Parameter(s.Zeros(tenon.Float16, n, 2))
		loss := s.CrossEntropy(logits, s.Zeros(tenon.Int32, n), tenon.LabelSmoothing(0.5))
		dt.Near(t, s, "loss", loss, []float64{math.Ln2}, 1e-3)
		s.Backward(s.Scale(loss, 1024))
		dt.Equal(t, s, s.Slice(s.Grad(logits), 0, n-1, n), -256.0/n, 256.0/n)
	})
}

func TestLossesOfNothing(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *scope) {
		none, smooth := s.Parameter(f32(s, 0, 3)), tenon.LabelSmoothing(0.1)
		for reduction, want := range map[tenon.Reduction]float64{tenon.MeanReduction: math.NaN(), tenon.SumReduction: 0} {
			logits := s.Parameter(tenon.FromSlice(s, []float32{1, float32(math.NaN())}, 1, 2))
			for _, loss := range []*tensor{
				s.MSE(none, none, reduction), s.CrossEntropy(none, s.Zeros(tenon.Int64, 0), smooth, reduction),
				s.CrossEntropy(logits, ints(s, []int{tenon.IgnoredLabel}), smooth, reduction),
			} {
				eachNear(t, s, loss, want)
				s.Backward(loss)
			}
			dt.Equal(t, s, s.Grad(logits), 0, 0)
		}
	})
}

func TestLossesRefuseMisuse(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		classify := func(s *scope, label int, option tenon.Option) {
			s.CrossEntropy(f32(s, 1, 3), ints(s, []int{label}), option)
		}
		dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { s.MSE(f32(s, 4, 1), f32(s, 4)) }, "the prediction's shape [4 1]")
		dt.Fails(t, dev, tenon.ErrType, func(s *scope) { s.BinaryCrossEntropy(f32(s, 1), ints(s, []int{1})) }, "one type")
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.MSE(f32(s), f32(s), tenon.Reduction(7)) }, "not a reduction")
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { s.MSE(f32(s), f32(s), tenon.PositiveWeight(f32(s))) }, "PositiveWeight")
		dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { s.BinaryCrossEntropyWithLogits(f32(s, 2), f32(s, 2), tenon.PositiveWeight(f32(s, 3))) })
		dt.Fails(t, dev, tenon.ErrArgument, func(s *scope) { classify(s, 0, tenon.LabelSmoothing(math.NaN())) }, "from 0 to 1")
		dt.Fails(t, dev, tenon.ErrShape, func(s *scope) { classify(s, 0, tenon.ClassWeights(f32(s, 2))) }, "length 3")
		dt.Fails(t, dev, tenon.ErrGradient, func(s *scope) { classify(s, 0, tenon.ClassWeights(s.Parameter(f32(s, 3)))) }, "ClassWeights")
		dt.Fails(t, dev, tenon.ErrIndex, func(s *scope) { classify(s, 3, tenon.SumReduction) }, "CrossEntropy")
	})
}
