package production

import (
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/nn"
)

func TestCancellingEndsAReplayOnTheCPU(t *testing.T) {
	dev := devicetest.Open(t, "cpu")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var graph *tenon.Graph
	ran := 0
	devicetest.Do(t, dev, func(s *tenon.Scope) {
		graph = s.Capture(func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			for range 5 {
				s.RunGo(nil, nil, func(_, _ []tenon.Buffer) error {
					if ran++; ran == 2 {
						cancel()
					}
					return nil
				})
			}
			return []*tenon.Tensor{s.Neg(in[0])}
		}, s.Zeros(tenon.Float32))
	})
	err := dev.Do(ctx, func(s *tenon.Scope) error {
		s.Replay(graph, s.Zeros(tenon.Float32))
		return nil
	})
	if !errors.Is(err, context.Canceled) || ran != 2 {
		t.Errorf("got the error %v after %d operators, want a cancellation after 2", err, ran)
	}
	devicetest.Do(t, dev, func(s *tenon.Scope) { devicetest.Equal(t, s, s.Replay(graph, s.Full(tenon.Float32, 3))[0], -3) })
}

// manyParameters makes an update long, so that a cancellation is likely to land inside it.
func manyParameters(s *tenon.Scope) (parameters []*tenon.Tensor) {
	for range 32 {
		parameters = append(parameters, s.Parameter(s.Zeros(tenon.Float32, 1<<14)))
	}
	return parameters
}

// expectWholeUpdates repeats an update that treats all parameters alike, until it is cancelled, many times over.
func expectWholeUpdates(t *testing.T, dev *tenon.Device, parameters []*tenon.Tensor, update func(*tenon.Scope)) {
	t.Helper()
	for range 30 {
		ctx, cancel := context.WithTimeout(t.Context(), rand.N(5*time.Millisecond))
		err := dev.Do(ctx, func(s *tenon.Scope) error {
			for {
				s.Nested(update)
			}
		})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			var values []float64
			for _, p := range parameters {
				values = append(values, s.Item(s.Slice(p, 0, 0, 1)))
			}
			if slices.Min(values) != slices.Max(values) {
				t.Fatalf("only some parameters were updated: %v", values)
			}
		})
	}
}

func TestCancellingNeverSplitsAReplayedStep(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var parameters []*tenon.Tensor
		var step *tenon.Graph
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			parameters = manyParameters(s)
			optimizer := nn.NewAdamW(s, parameters, 0.01)
			step = s.Capture(func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
				for _, p := range parameters {
					s.Backward(s.Sum(p))
				}
				optimizer.Step(s)
				return nil
			})
			s.Replay(step)
		})
		expectWholeUpdates(t, dev, parameters, func(s *tenon.Scope) { s.Replay(step) })
	})
}

func TestCancellingNeverSplitsALoad(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var parameters []*tenon.Tensor
		paths, loads := []string{filepath.Join(t.TempDir(), "zeros"), filepath.Join(t.TempDir(), "ones")}, 0
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			parameters = manyParameters(s)
			for value, path := range paths {
				for _, p := range parameters {
					s.Copy(p, s.Full(tenon.Float32, float64(value)))
				}
				if err := nn.Save(s, path, parameters, nil); err != nil {
					t.Fatal(err)
				}
			}
		})
		expectWholeUpdates(t, dev, parameters, func(s *tenon.Scope) {
			if err := nn.Load(s, paths[loads%2], parameters, nil); err != nil {
				t.Fatal(err)
			}
			loads++
		})
	})
}
