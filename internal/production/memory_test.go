package production

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func TestMemoryThatTheSystemRefusesIsAnError(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		const beyondAnyAddress = 1 << 47
		devicetest.Fails(t, dev, tenon.ErrOutOfMemory, func(s *tenon.Scope) { s.Empty(tenon.Uint8, beyondAnyAddress) }, "more is needed")
	}, tenon.WithMemoryLimit(math.MaxInt))
}

// squeeze fills the device, and then tries work with a little more room each time,
// so that memory runs out at one place after another. The work must succeed in the end.
func squeeze(t *testing.T, dev *tenon.Device, work func() error) {
	t.Helper()
	var ballast []*tenon.Tensor
	devicetest.Mentions(t, devicetest.Try(t, dev, func(s *tenon.Scope) {
		for {
			ballast = append(ballast, s.Keep(s.Empty(tenon.Uint8, 4<<10)))
		}
	}), "out of memory")
	failures := 0
	for err := work(); err != nil; err = work() {
		if !errors.Is(err, tenon.ErrOutOfMemory) || failures == len(ballast) {
			t.Fatalf("after %d failures: %v", failures, err)
		}
		ballast[failures].Free()
		failures++
	}
	if failures == 0 {
		t.Error("memory never ran out")
	}
	for _, b := range ballast {
		b.Free()
	}
}

const smallDevice = 64 << 20

func TestRunningOutAnywhereInAModel(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model, r := loadClassifier(t, dev), newRequest(1, 4, 24)
		send := func() error { return r.send(t.Context(), model) }
		squeeze(t, dev, send)
		squeeze(t, dev, func() error { return errors.Join(send(), send(), send()) }) // The later ones record and replay.
		closeOrFail(t, model)
		if used := dev.Memory().InUse; used != 0 {
			t.Errorf("%d bytes were lost", used)
		}
	}, tenon.WithMemoryLimit(smallDevice))
}

func TestRecordingsGiveWayWhenMemoryRunsOut(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model, image := loadClassifier(t, dev), newRequest(1, 1, 64)
		for batch := 1; batch <= 32; batch++ { // Each fits, but the recordings of all do not.
			r := request{want: slices.Repeat(image.want, batch)}
			r.images = tenon.NewArray(slices.Repeat(tenon.Values[float32](image.images), batch), batch, channels, 64, 64)
			for range 3 {
				if err := r.send(t.Context(), model); err != nil {
					t.Fatalf("a batch of %d: %v", batch, err)
				}
			}
		}
	}, tenon.WithMemoryLimit(smallDevice))
}

func TestRunningOutAnywhereInTrainingLosesNoStep(t *testing.T) {
	// train returns the weights after a step and a replayed one, each made by try.
	train := func(t *testing.T, dev *tenon.Device, try func(step func() error)) (weights []float64) {
		var layers []*nn.Linear
		var optimizer *nn.AdamW
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			random := rand.New(rand.NewPCG(1, 2))
			layers = []*nn.Linear{nn.NewLinear(s, random, 64, 128), nn.NewLinear(s, random, 128, 10)}
			optimizer = nn.NewAdamW(s, layers, 0.01)
		})
		step := func(s *tenon.Scope, x ...*tenon.Tensor) []*tenon.Tensor {
			s.Backward(s.CrossEntropy(layers[1].Forward(s, layers[0].Forward(s, x[0], tenon.GELU)), s.Zeros(tenon.Int64, 96)))
			optimizer.Step(s)
			return nil
		}
		try(func() error {
			return devicetest.Try(t, dev, func(s *tenon.Scope) { step(s, devicetest.Random(s, 1, 96, 64)) })
		})
		try(func() error {
			return devicetest.Try(t, dev, func(s *tenon.Scope) {
				x := devicetest.Random(s, 2, 96, 64)
				graph := s.Capture(step, x)
				defer graph.Free()
				s.Replay(graph, x)
			})
		})
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			for _, p := range nn.Parameters(layers) {
				weights = append(weights, devicetest.Values(s, p)...)
			}
		})
		return weights
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		want := train(t, dev, func(step func() error) {
			if err := step(); err != nil {
				t.Fatal(err)
			}
		})
		if got := train(t, dev, func(step func() error) { squeeze(t, dev, step) }); !slices.Equal(got, want) {
			t.Error("the failures changed the weights")
		}
	}, tenon.WithMemoryLimit(smallDevice))
}
