package lower

import (
	"context"
	"slices"
	"time"

	"github.com/tenon/tenon"
)

// A Step is the device's work for one node, or for several that were fused. Package onnx documents its fields.
type Step struct {
	Node, Operator  string
	Start, Duration time.Duration
	Calls           []tenon.Call
}

// Profile is [Program.Run] with no replay, and with a wait after each step to time it.
func (p *Program) Profile(ctx context.Context, inputs map[string]tenon.Array) ([]Step, error) {
	var timed profiler
	_, err := p.execute(ctx, inputs, nil, &timed)
	return timed.steps, err
}

type profiler struct {
	steps []Step
	total time.Duration
}

// timed calls work. In a profile, it records what work launches as one step, leaving out any steps that work records itself.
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
