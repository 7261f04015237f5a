package onnx

import (
	"context"
	"slices"
	"time"

	"github.com/tenon/tenon"
)

// A Step is the device's work for one node, or for several that were fused.
type Step struct {
	Node     string // the last of them
	Operator string // such as "Conv+Add+Relu"
	// Start counts the time of the steps before it.
	Start, Duration time.Duration
	Calls           []tenon.Call
}

// Profile is [Model.Run] with no replay, and with a wait after each step to time it.
// Run the model first, so that compiling and packing do not count.
func (m *Model) Profile(ctx context.Context, inputs map[string]tenon.Array) ([]Step, error) {
	var p profiler
	_, err := m.execute(ctx, inputs, &p)
	return p.steps, err
}

type profiler struct {
	steps []Step
	total time.Duration
}

// timed makes a step of what work launches, less the steps inside it.
func (c *call) timed(operator string, work func()) {
	p := c.profile
	if p == nil || c.hosted {
		work()
		return
	}
	c.Wait()
	before, first, start := p.total, len(p.steps), time.Now()
	calls := c.Trace(work)
	c.Wait()
	took := time.Since(start) - (p.total - before)
	for _, inner := range p.steps[first:] {
		for _, done := range inner.Calls {
			at := slices.Index(calls, done)
			calls = slices.Delete(calls, at, at+1)
		}
	}
	if len(calls) > 0 {
		p.steps, p.total = append(p.steps, Step{c.name, operator, p.total, took, calls}), p.total+took
	}
}
