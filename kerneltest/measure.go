package kerneltest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tenon/tenon"
)

// A Report holds the median times of one run.
type Report struct {
	Kernel, Reference time.Duration
	// Bytes counts each input and the result once.
	Bytes int
	// Copy is the time of a plain copy that reads and writes as many bytes.
	Copy time.Duration
}

// SpeedUp is the reference's time over the kernel's.
func (r Report) SpeedUp() float64 { return float64(r.Reference) / float64(r.Kernel) }

// BandwidthShare is the copy's time over the kernel's: 1 for a kernel that runs at the speed of memory.
func (r Report) BandwidthShare() float64 { return float64(r.Copy) / float64(r.Kernel) }

func (r Report) String() string {
	return fmt.Sprintf("%v, %.2f times the reference's speed, %.0f GB/s, %.0f%% of a copy's",
		r.Kernel.Round(100*time.Nanosecond), r.SpeedUp(), float64(r.Bytes)/float64(r.Kernel), 100*r.BandwidthShare())
}

// Measure times the kernel, the reference and a copy in turns, on a problem of
// about n elements. For a share of the memory's bandwidth, n must outgrow the caches.
func (t Test) Measure(ctx context.Context, dev *tenon.Device, n int) (r Report, err error) {
	if err := t.complete(); err != nil {
		return r, err
	}
	err = dev.Infer(ctx, func(s *tenon.Scope) error {
		var inputs []*tenon.Tensor
		for _, shape := range t.Shapes(n) {
			inputs = append(inputs, ordinary.draw(s, rand.New(rand.NewPCG(1, uint64(len(inputs)))), t.Type, shape))
		}
		for _, x := range append(slices.Clone(inputs), t.Kernel(s, inputs...)) {
			r.Bytes += x.Len() * x.Type().Size()
		}
		from, to := s.Zeros(tenon.Float32, r.Bytes/8), s.Zeros(tenon.Float32, r.Bytes/8)
		times := medians(s,
			func(s *tenon.Scope) { t.Kernel(s, inputs...) },
			func(s *tenon.Scope) { t.Reference(s, inputs...) },
			func(s *tenon.Scope) { s.Copy(to, from) })
		r.Kernel, r.Reference, r.Copy = times[0], times[1], times[2]
		return nil
	})
	return r, err
}

// medians drops a first round, which compiles, and a second, which finds how many runs fill a sample.
func medians(s *tenon.Scope, works ...func(*tenon.Scope)) (times []time.Duration) {
	const rounds, sampleTime = 7, 10 * time.Millisecond
	samples, runs := make([][]time.Duration, len(works)), slices.Repeat([]time.Duration{1}, len(works))
	for round := -2; round < rounds; round++ {
		for i, work := range works {
			s.Wait()
			start := time.Now()
			for range runs[i] {
				s.Nested(work)
			}
			s.Wait()
			took := max(time.Since(start)/runs[i], 1)
			if runs[i] = min(sampleTime/took+1, 1000); round >= 0 {
				samples[i] = append(samples[i], took)
			}
		}
	}
	for _, own := range samples {
		slices.Sort(own)
		times = append(times, own[rounds/2])
	}
	return times
}
