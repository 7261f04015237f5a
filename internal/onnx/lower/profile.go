package lower

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tenon/tenon"
)

// A Step is the device's work for one node, or for several that were fused. Package onnx documents its fields.
type Step struct {
	Node, Operator  string
	Start, Duration time.Duration
	Calls           []tenon.Call
	Notes           []string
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
	notes []string // of the work that is being timed
	early []string // of nodes that launched nothing, for the next step
}

// explain says, in a profile, why a fusion or a faster kernel is not used. The note goes to the
// step that is running or, if that launches nothing itself, to the last step inside it or else the next.
func (c *call) explain(format string, args ...any) {
	if p := c.profile; p != nil && !c.hosted {
		if note := fmt.Sprintf(format, args...); !slices.Contains(p.notes, note) {
			p.notes = append(p.notes, note)
		}
	}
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
	outerNotes := p.notes
	p.notes = nil
	calls := c.Trace(work)
	c.Wait()
	took := time.Since(start) - (p.total - before)
	for _, inner := range p.steps[first:] {
		for _, done := range inner.Calls {
			at := slices.Index(calls, done)
			calls = slices.Delete(calls, at, at+1)
		}
	}
	switch last := len(p.steps) - 1; {
	case len(calls) > 0:
		p.steps, p.total = append(p.steps, Step{c.name, operator, p.total, took, calls, append(p.early, p.notes...)}), p.total+took
		p.early = nil
	case last >= first:
		p.steps[last].Notes = append(p.steps[last].Notes, p.notes...)
	default:
		p.early = append(p.early, p.notes...)
	}
	p.notes = outerNotes
}
