package tune

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

const (
	// shortestSample makes quick plans run several times for each reading of the clock.
	shortestSample = 300 * time.Microsecond
	// hopeless is how many times slower than the best a plan is, when repeats could not save it.
	hopeless = 3
	// noTime stands for a plan whose workspace does not fit in memory.
	noTime = time.Duration(math.MaxInt64)
)

// A trial is one plan under the clock.
type trial struct {
	backend.Step
	runs    int // for each sample
	samples []time.Duration
}

func (t *trial) sample(s backend.Stream) (time.Duration, error) {
	total, err := s.Time(func() error {
		for range t.runs {
			if err := t.Plan.Run(s, &t.Call); err != nil {
				return err
			}
		}
		return nil
	})
	return total / time.Duration(t.runs), err
}

// measure returns each plan's median time. It runs on a stream of its own, and
// every operand is scratch memory, so no caller's data is read or written.
func (p *Planner) measure(d op.Desc, plans []*backend.Plan, repeats int, dropHopeless bool) (times []time.Duration, err error) {
	p.timings.Add(1)
	for _, plan := range plans {
		plan.StartCompiling()
	}
	for _, plan := range plans {
		if err := plan.WaitForCode(); err != nil {
			return nil, err
		}
	}
	stream, err := p.backend.NewStream()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if err := stream.Enter(); err != nil {
		return nil, err
	}
	defer stream.Leave()
	memory := scratch{pool: p.pool, stream: stream}
	defer func() { err = errors.Join(err, memory.release()) }()
	trials, err := memory.prepare(d, plans)
	if err != nil {
		return nil, err
	}
	if err := runRounds(stream, trials, repeats, dropHopeless); err != nil {
		return nil, err
	}
	for _, t := range trials {
		median := noTime
		if slices.Sort(t.samples); len(t.samples) > 0 {
			median = t.samples[len(t.samples)/2]
		}
		times = append(times, median)
	}
	return times, nil
}

// runRounds lets the plans take turns, so that a machine that drifts treats them alike.
func runRounds(stream backend.Stream, trials []trial, repeats int, dropHopeless bool) error {
	const warmUp = -1
	best := noTime
	for round := warmUp; round < repeats; round++ {
		for i := range trials {
			t := &trials[i]
			if t.runs == 0 || dropHopeless && round > 1 && slices.Min(t.samples)/hopeless > best {
				continue
			}
			took, err := t.sample(stream)
			if err != nil {
				return err
			}
			t.runs = min(int(shortestSample/max(took, 1))+1, 1000)
			if round != warmUp {
				t.samples, best = append(t.samples, took), min(best, took)
			}
		}
	}
	return nil
}
