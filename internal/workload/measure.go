package workload

import (
	"slices"
	"time"

	"github.com/tenon/tenon"
)

// bench/timing.py times the peers by the same rules. Change both together.
const (
	samplesWanted = 10
	fewestSamples = 3
	warmUpShare   = 4 // the warm-up takes a quarter as long as the measurement
)

// Measure warms up, takes samples for about the given time, and returns the
// median seconds of one run. A sample is many runs and then one wait.
func (t *Trial) Measure(s *tenon.Scope, length time.Duration) float64 {
	runs := 1
	for start := time.Now(); ; {
		took := t.sample(s, runs)
		if took < length/samplesWanted && runs != t.mostRuns {
			if runs *= 2; t.mostRuns > 0 {
				runs = min(runs, t.mostRuns)
			}
		} else if time.Since(start) >= length/warmUpShare {
			break
		}
	}
	var samples []float64
	for start := time.Now(); len(samples) < fewestSamples || time.Since(start) < length; {
		samples = append(samples, t.sample(s, runs).Seconds()/float64(runs*max(t.repeats, 1)))
	}
	slices.Sort(samples)
	return (samples[(len(samples)-1)/2] + samples[len(samples)/2]) / 2
}

func (t *Trial) sample(s *tenon.Scope, runs int) (took time.Duration) {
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
