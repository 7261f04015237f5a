package gpu

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A rig is a stream that is entered, and memory that is freed, for the length of a test.
type rig struct {
	testing.TB
	*stream
}

func newRig(t testing.TB) rig {
	t.Helper()
	s, err := openGPU(t).NewStream()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	r := rig{t, s.(*stream)}
	r.must(s.Enter())
	t.Cleanup(s.Leave)
	return r
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// alloc skips the test if the GPU is too small for it.
func (r rig) alloc(bytes int) backend.Ptr {
	r.Helper()
	p, err := r.Alloc(bytes)
	if errors.Is(err, backend.ErrOutOfMemory) {
		r.Skip(err)
	}
	r.must(err)
	r.Cleanup(func() { r.Free(p, bytes) })
	return p
}

// repeat fills memory with copies of a pattern.
func (r rig) repeat(p backend.Ptr, bytes int, pattern []byte) {
	r.Helper()
	r.must(r.Upload(p, pattern[:min(bytes, len(pattern))]))
	for done := len(pattern); done < bytes; done *= 2 {
		r.must(r.handle.Copy(address(p.Add(done)), address(p), min(done, bytes-done)))
	}
}

// randomCall gives every operand of d random values.
func (r rig) randomCall(d op.Desc, workspace int) backend.Call {
	call := backend.Call{Scalars: []float64{0.5, 0.125, 1}, Workspace: r.alloc(workspace)}
	random := rand.New(rand.NewPCG(1, 2))
	for _, o := range d.Operands() {
		size := max(o.Type.Size(), 1)
		pattern := make([]byte, min(o.Bytes(), 100003*size))
		for at := 0; at < len(pattern); at += size {
			if o.Type.IsFloat() {
				o.Type.Store(unsafe.Pointer(&pattern[at]), random.NormFloat64()/2)
			} else {
				pattern[at] = byte(random.Uint32())
			}
		}
		call.Args = append(call.Args, r.alloc(o.Bytes()))
		r.repeat(call.Args[len(call.Args)-1], o.Bytes(), pattern)
	}
	return call
}

// plans returns the plan of each algorithm that takes d, in the heuristic's order.
func (r rig) plans(d op.Desc) (plans []*backend.Plan) {
	r.Helper()
	r.must(d.Validate())
	for _, a := range r.Algorithms(d.Family()) {
		if plan, err := a.Plan(d); !isRefusal(err) {
			r.must(err)
			plans = append(plans, plan)
		}
	}
	if len(plans) == 0 {
		r.Fatalf("no algorithm takes %v", d)
	}
	return plans
}

func (r rig) record(steps ...backend.Step) *recording {
	r.Helper()
	recorded, err := r.Record(steps)
	r.must(err)
	r.Cleanup(recorded.Close)
	return recorded.(*recording)
}

// benchmarkPlans times every algorithm on d, in a graph, with inputs that rotate out of the L2 cache.
func benchmarkPlans(b *testing.B, name string, d op.Desc, skip ...string) {
	b.Run(name, func(b *testing.B) {
		r := newRig(b)
		plans, workspace, bytes := r.plans(d), 0, 0
		for _, plan := range plans {
			workspace = max(workspace, plan.Workspace)
		}
		for _, o := range d.Operands() {
			bytes += o.Bytes()
		}
		calls := make([]backend.Call, min(op.CeilDiv(3*r.L2Bytes, bytes), 8))
		for i := range calls {
			calls[i] = r.randomCall(d, workspace)
		}
		r.must(r.Sync())
		for _, plan := range plans {
			if !slices.Contains(skip, plan.Algorithm) {
				b.Run(plan.Algorithm, func(b *testing.B) { benchmarkPlan(b, plan, calls, bytes) })
			}
		}
	})
}

func benchmarkPlan(b *testing.B, plan *backend.Plan, calls []backend.Call, bytes int) {
	r := newRig(b)
	steps := make([]backend.Step, op.RoundUp(4, len(calls)))
	for i := range steps {
		steps[i] = backend.Step{Plan: plan, Call: calls[i%len(calls)]}
	}
	b.ReportMetric(float64(bytes)/timeGraph(b, r, steps, len(steps)), "GB/s")
}

// timeGraph reports the median nanoseconds of one of the repeats that steps holds.
func timeGraph(b *testing.B, r rig, steps []backend.Step, repeats int) float64 {
	graph := r.record(steps...)
	var times []time.Duration
	for b.Loop() {
		r.must(graph.Replay()) // The GPU is busy with this while the timed one is queued.
		elapsed, err := r.Time(graph.Replay)
		r.must(err)
		times = append(times, elapsed)
	}
	slices.Sort(times)
	median := float64(times[len(times)/2]) / float64(repeats)
	b.ReportMetric(median, "ns/op")
	return median
}
