package workload

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/tenon/tenon"
)

// bench/timing.py times the peers by the same rules. Change both together.
const (
	samplesWanted = 10
	fewestSamples = 3
	warmUpShare   = 4 // the warm-up takes a quarter as long as the measurement
	// A run this long is timed once. The work has run before any measurement, so it is warm.
	longRun = 2 * time.Second
)

// Measure warms up, takes samples for about the given time, and returns the
// median seconds of one run. A sample is many runs and then one wait.
func (t *Trial) Measure(s *tenon.Scope, length time.Duration) float64 {
	return measure(length, t.mostRuns, func(runs int) time.Duration { return t.Sample(s, runs) }) / float64(max(t.repeats, 1))
}

// MeasureCalls is [Trial.Measure] for a function that waits for its own work, on so many goroutines at once.
// It returns the harmonic mean of their times, which gives their total rate. Each stops at its first error.
func MeasureCalls(callers int, length time.Duration, call func() error) (float64, error) {
	seconds, errs := make([]float64, callers), make([]error, callers)
	var running sync.WaitGroup
	for i := range callers {
		running.Go(func() { seconds[i], errs[i] = measureCall(length, call) })
	}
	running.Wait()
	rate := 0.0
	for _, s := range seconds {
		rate += 1 / s
	}
	return float64(callers) / rate, cmp.Or(errs...)
}

func measureCall(length time.Duration, call func() error) (seconds float64, err error) {
	seconds = measure(length, 0, func(runs int) time.Duration {
		start := time.Now()
		for i := 0; i < runs && err == nil; i++ {
			err = call()
		}
		if err != nil {
			return -1
		}
		return time.Since(start)
	})
	return seconds, err
}

// measure returns the median seconds of one run, or 0 as soon as a sample reports a failure by a negative time.
func measure(length time.Duration, mostRuns int, sample func(runs int) time.Duration) float64 {
	runs := 1
	for start := time.Now(); ; {
		took := sample(runs)
		if took < 0 {
			return 0
		} else if runs == 1 && took >= max(longRun, length) {
			return took.Seconds()
		}
		if took < length/samplesWanted && runs != mostRuns {
			if runs *= 2; mostRuns > 0 {
				runs = min(runs, mostRuns)
			}
		} else if time.Since(start) >= length/warmUpShare {
			break
		}
	}
	var samples []float64
	for start := time.Now(); len(samples) < fewestSamples || time.Since(start) < length; {
		took := sample(runs)
		if took < 0 {
			return 0
		}
		samples = append(samples, took.Seconds()/float64(runs))
	}
	slices.Sort(samples)
	return (samples[(len(samples)-1)/2] + samples[len(samples)/2]) / 2
}

// Sample returns the time of so many runs and one wait.
func (t *Trial) Sample(s *tenon.Scope, runs int) (took time.Duration) {
	s.Nested(func(s *tenon.Scope) {
		if t.ahead != nil {
			t.ahead(s, runs)
		}
		s.Wait()
		start := time.Now()
		for turn := range runs {
			t.run(s, turn).Free()
		}
		s.Wait()
		took = time.Since(start)
	})
	return took
}
