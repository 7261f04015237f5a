package tenon

import (
	"slices"
	"time"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A Call is one plan that an operator ran. The wording of Problem and the names
// of algorithms may change between releases.
type Call struct {
	Op        string // such as "Linear", or "Linear gradient"
	Family    string // such as "matmul"
	Problem   string // such as "128x10x784 NT float32 bias relu"
	Algorithm string
	Workspace int // in bytes
	// Passes counts a matrix product's sweeps over memory: 1 when its whole
	// epilogue is fused. It is 0 in other families.
	Passes int

	desc op.Desc
}

func (s *Scope) describe(d op.Desc, plan *backend.Plan) Call {
	return Call{
		Op: s.run.opName, Family: string(d.Family()), Problem: d.String(),
		Algorithm: plan.Algorithm, Workspace: plan.Workspace, Passes: plan.Passes, desc: d,
	}
}

// Trace calls fn, and returns the plans that ran in the meantime, in order.
func (s *Scope) Trace(fn func()) (calls []Call) {
	defer s.takeTurn().end()
	s.begin("Trace")
	r := s.run
	r.traces = append(r.traces, &calls)
	defer func() { r.traces = slices.DeleteFunc(r.traces, func(trace *[]Call) bool { return trace == &calls }) }()
	s.yield(fn)
	r.finishHeld()
	return calls
}

// A Candidate is one algorithm's answer to a problem.
type Candidate struct {
	Algorithm string
	Refusal   string        // why it cannot run the problem, or empty
	Workspace int           // in bytes
	Time      time.Duration // the median, if it was timed
}

// Explain lists every algorithm for the problem of a traced call, under the
// scope's workspace cap. It times each that accepts repeats times, in scratch
// memory; with 0 repeats, nothing runs.
func (s *Scope) Explain(c Call, repeats int) []Candidate {
	defer s.takeTurn().end()
	s.begin("Explain")
	if c.desc == nil {
		s.fail(ErrArgument, "the call did not come from Trace, or is a user's own kernel")
	}
	request := s.policy.request(c.desc.Family(), "")
	request.Repeats = repeats
	s.check(s.run.sync())
	found, err := s.run.device.planner.Explain(c.desc, request)
	s.check(err)
	candidates := make([]Candidate, len(found))
	for i, c := range found {
		candidates[i] = Candidate(c)
	}
	return candidates
}
