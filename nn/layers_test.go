package nn_test

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func TestBatchNormLearnsItsRunningStatistics(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		// The first channel lies so far from 0 that a mean of squares would lose its variance.
		x := tenon.FromSlice(s, []float32{10001, 0, 10003, 8}, 2, 2)
		l := nn.NewBatchNorm(s, 2)
		l.Momentum, l.Epsilon = 0.5, 0
		step := s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
			return []*tenon.Tensor{l.Forward(s, x, true)}
		})
		defer step.Free()
		dt.Equal(t, s, l.Forward(s, x, true), -1, -1, 1, 1)
		dt.Equal(t, s, s.Replay(step)[0], -1, -1, 1, 1)
		dt.Equal(t, s, l.RunningMean, 7501.5, 3)
		dt.Equal(t, s, l.RunningVar, 1.75, 24.25)
		dt.Equal(t, s, l.NumBatchesTracked, 2)

		path, loaded := filepath.Join(t.TempDir(), "norm"), nn.NewBatchNorm(s, 2)
		if err := nn.Save(s, path, l, nil); err != nil {
			t.Fatal(err)
		}
		if err := nn.Load(s, path, loaded, nil); err != nil {
			t.Fatal(err)
		}
		loaded.Epsilon = 0
		y := loaded.Forward(s, tenon.FromSlice(s, []float32{7502.5, 1}, 1, 2), false)
		dt.Near(t, s, "inference", y, []float64{1 / math.Sqrt(1.75), -2 / math.Sqrt(24.25)}, 1e-6)
		dt.Equal(t, s, loaded.NumBatchesTracked, 2)
	})
}

func TestDropoutActsOnlyInTraining(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		l, x := nn.NewDropout(s, rand.New(rand.NewPCG(1, 2)), 0.75), s.Full(tenon.Float32, 1, 4000)
		first, second := dt.Values(s, l.Forward(s, x, true)), dt.Values(s, l.Forward(s, x, true))
		kept := slices.DeleteFunc(slices.Clone(first), func(v float64) bool { return v == 0 })
		if len(kept) < 900 || len(kept) > 1100 || slices.Min(kept) != 4 || slices.Max(kept) != 4 || slices.Equal(first, second) {
			t.Errorf("kept %d of 4000 values, from %v to %v", len(kept), slices.Min(kept), slices.Max(kept))
		}
		dt.Equal(t, s, s.Sum(l.Forward(s, x, false)), 4000)
	})
}

func TestConvTranspose2D(t *testing.T) {
	dt.EachScope(t, func(t *testing.T, s *tenon.Scope) {
		l := nn.NewConvTranspose2D(s, rand.New(rand.NewPCG(1, 2)), nn.ConvConfig{In: 2, Out: 1, Kernel: 1, Stride: 2, OutputPadding: 1})
		s.Copy(l.Weight, tenon.FromSlice(s, []float32{1, 10}, 2, 1, 1, 1))
		s.Copy(l.Bias, s.Full(tenon.Float32, -1))
		dt.Equal(t, s, l.Forward(s, tenon.FromSlice(s, []float32{2, 3}, 1, 2, 1, 1)), 31, -1, -1, -1)
	})
}

func TestLayersNameWhatIsWrong(t *testing.T) {
	dev, random := dt.Open(t, "cpu"), rand.New(rand.NewPCG(1, 2))
	dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) { nn.NewDropout(s, random, 1.5) }, "probability", "1.5")
	dt.Fails(t, dev, tenon.ErrArgument, func(s *tenon.Scope) {
		nn.NewConvTranspose2D(s, random, nn.ConvConfig{In: 6, Out: 4, Kernel: 3, Groups: 4})
	}, "Groups")
	dt.Fails(t, dev, tenon.ErrShape, func(s *tenon.Scope) { nn.NewBatchNorm(s, 3).Forward(s, s.Zeros(tenon.Float32, 2, 4), false) }, "length 4")
	dt.Fails(t, dev, tenon.ErrShape, func(s *tenon.Scope) { nn.NewBatchNorm(s, 3).Forward(s, s.Zeros(tenon.Float32, 1, 3), true) }, "more than one value")
}
