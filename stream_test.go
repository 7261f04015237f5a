package tenon_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/tenon/tenon"
	dt "github.com/tenon/tenon/internal/devicetest"
)

func TestDoWaitsAlsoAfterAnError(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		const n = 1 << 22
		var total *tensor
		dt.Do(t, dev, func(s *scope) { total = s.Keep(s.Zeros(tenon.Float32, n)) })
		// The reader has a stream of its own, which would overtake unfinished work.
		dt.Do(t, dev, func(reader *scope) {
			stop := errors.New("stop")
			err := dev.Do(t.Context(), func(s *scope) error {
				x := s.Zeros(tenon.Float32, n)
				for range 30 {
					s.Nested(func(s *scope) { s.Copy(x, s.AddScalar(x, 1)) })
				}
				s.Copy(total, x)
				return stop
			})
			if !errors.Is(err, stop) {
				t.Errorf("got %v, want the function's own error", err)
			}
			dt.Equal(t, reader, reader.Min(total), 30)
		})
	})
}

func TestManyReadOrOneWrites(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var shared *tensor
		dt.Do(t, dev, func(s *scope) { shared = s.Keep(s.Full(tenon.Float32, 1)) })
		write := func(s *scope) { s.Copy(shared, s.Full(tenon.Float32, 2)) }
		dt.Do(t, dev, func(s *scope) {
			dt.Equal(t, s, shared, 1)
			dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, shared, 1) })
			dt.Fails(t, dev, tenon.ErrBusy, write, "while another Do reads")
			dt.Equal(t, s, shared, 1)
			write(s)
			dt.Fails(t, dev, tenon.ErrBusy, func(s *scope) { s.Item(shared) }, "still running")
			private := s.Zeros(tenon.Float32)
			dt.Fails(t, dev, tenon.ErrMixed, func(s *scope) { s.Item(private) }, "another Do", "Keep")
		})
		dt.Do(t, dev, func(s *scope) { dt.Equal(t, s, shared, 2) })
	})
}

func TestSixtyFourGoroutinesShareADevice(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		const k = 512
		var w, bias *tensor
		var graph *tenon.Graph
		layer := func(s *scope, x ...*tensor) []*tensor { return []*tensor{s.Linear(x[0], w, bias, tenon.ReLU)} }
		dt.Do(t, dev, func(s *scope) {
			w, bias = s.Parameter(s.Full(tenon.Float32, 1, 256, k)), s.Parameter(s.Full(tenon.Float32, 1, 256))
			s.Infer(func(s *scope) { graph = s.Capture(layer, s.Zeros(tenon.Float32, 16, k)) })
		})
		var group sync.WaitGroup
		for id := range 64 {
			group.Go(func() {
				for round := range 6 {
					err := dev.Infer(t.Context(), func(s *scope) error {
						v := float64(id*10 + round)
						ownBias := s.Full(tenon.Float32, v, 256) // A descriptor that held another call's would show.
						runtime.Gosched()
						eager := s.Linear(s.Full(tenon.Float32, v, 8+id%3, k), w, ownBias)
						replayed := s.Replay(graph, s.Full(tenon.Float32, v, 16, k))[0]
						runtime.Gosched()
						for y, want := range map[*tensor]float64{eager: v*k + v, replayed: v*k + 1} {
							dt.Equal(t, s, s.Min(y), want)
							dt.Equal(t, s, s.Max(y), want)
						}
						return nil
					})
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
	}, tenon.WithThreads(3))
}

func TestCancellation(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 2 { // During the scope, and before it.
			err := dev.Do(ctx, func(s *scope) error {
				cancel()
				s.Zeros(tenon.Float32)
				t.Error("an operator ran after the cancellation")
				return nil
			})
			if !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestOtherPanicsPassThrough(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		defer func() {
			if got := recover(); got != "mine" || dev.Memory().InUse != 0 {
				t.Errorf("recovered %v, with %d bytes in use", got, dev.Memory().InUse)
			}
		}()
		dt.Do(t, dev, func(s *scope) {
			megabyteOfOnes(s)
			panic("mine")
		})
	})
}

func TestCloseLetsARunningScopeFinish(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *tenon.Device) {
		var kept *tensor
		dt.Do(t, dev, func(s *scope) {
			kept = s.Keep(megabyteOfOnes(s))
			if err := dev.Close(); err != nil {
				t.Error(err)
			}
			dt.Equal(t, s, s.Sum(kept), megabyte/4)
		})
		kept.Free()
		if err := dt.Try(t, dev, func(*scope) {}); !errors.Is(err, tenon.ErrFreed) || dev.Memory().Reserved != 0 {
			t.Errorf("after Close, Do gave %v and %d bytes are reserved", err, dev.Memory().Reserved)
		}
	})
}
