package production

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

// A crowding takes processors away from a device that is already open, until the test ends.
type crowding struct {
	name  string
	begin func(t testing.TB)
}

var crowdings = []crowding{
	{"one-processor", func(t testing.TB) {
		before := runtime.GOMAXPROCS(1)
		t.Cleanup(func() { runtime.GOMAXPROCS(before) })
	}},
	{"busy-goroutines", func(t testing.TB) {
		var stop atomic.Bool
		var all sync.WaitGroup
		for range runtime.GOMAXPROCS(0) {
			all.Go(func() {
				for !stop.Load() {
				}
			})
		}
		t.Cleanup(func() {
			stop.Store(true)
			all.Wait()
		})
	}},
	{"busy-host", func(t testing.TB) {
		for range runtime.GOMAXPROCS(0) {
			startChild(t, "spin")
		}
	}},
}

// A stall shows as the time limit of go test, with every goroutine's stack.
func TestCrowdingChangesNoAnswer(t *testing.T) {
	large := newRequest(1, 8, 64)
	for _, c := range crowdings {
		t.Run(c.name, func(t *testing.T) {
			devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
				model := loadClassifier(t, dev)
				tr := newTraffic(model)
				c.begin(t)
				for range 10 { // Alone, a request is shared among more workers than there are processors.
					if err := large.send(t.Context(), model); err != nil {
						t.Fatal(err)
					}
				}
				if err := errors.Join(tr.wave(t.Context(), 0, 4)...); err != nil {
					t.Fatal(err)
				}
			}, tenon.WithThreads(8))
		})
	}
}

// BenchmarkCrowding reports a request's mean time, and its slowest, over the mean on a quiet host. In
// proportion, the mean is at most the number of processors for one-processor, and 2 for the others.
func BenchmarkCrowding(b *testing.B) {
	large := newRequest(1, 16, 128)
	for _, name := range []string{"cpu", "cuda"} {
		for _, c := range crowdings {
			b.Run(name+"/"+c.name, func(b *testing.B) {
				model := loadClassifier(b, devicetest.Open(b, name))
				timeOne := func() time.Duration {
					start := time.Now()
					if err := large.send(b.Context(), model); err != nil {
						b.Fatal(err)
					}
					return time.Since(start)
				}
				meanOf := func(count int) float64 {
					var total time.Duration
					for range count {
						total += timeOne()
					}
					return float64(total) / float64(count)
				}
				meanOf(20)
				quiet := meanOf(200)
				c.begin(b)
				meanOf(20)
				var times []time.Duration
				for b.Loop() {
					times = append(times, timeOne())
				}
				b.ReportMetric(float64(b.Elapsed())/float64(len(times))/quiet, "mean/quiet")
				b.ReportMetric(float64(slices.Max(times))/quiet, "slowest/quiet")
			})
		}
	}
}
