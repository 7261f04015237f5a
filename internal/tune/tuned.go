package tune

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

const (
	timedCandidates = 10
	// winningMargin is how much faster than the heuristic's choice another must be.
	winningMargin = 1.05
	// kernelVersion moves on when a change to our kernels could change a winner.
	kernelVersion = 6
)

// tuned returns the winner that the disk cache names, or times the candidates.
func (p *Planner) tuned(d op.Desc, r Request) (*backend.Plan, error) {
	p.timing.Lock()
	defer p.timing.Unlock()
	for mode := Exhaustive; mode >= r.Mode; mode-- {
		if name, ok := p.disk.Get(p.diskKey(d, r, mode)); ok {
			if plan, err := p.named(d, r, string(name)); err == nil {
				return plan, nil
			}
		}
	}
	limit := timedCandidates
	if r.Mode == Exhaustive {
		limit = math.MaxInt
	}
	plans, err := p.rank(d, r, limit)
	if err != nil {
		return nil, err
	}
	best := 0
	if len(plans) > 1 {
		times, err := p.measure(d, plans, r.Repeats, true)
		if errors.Is(err, backend.ErrOutOfMemory) {
			return plans[0], nil // There may be room for the problem, though not for its copy.
		} else if err != nil {
			return nil, err
		}
		best = winner(times)
	}
	_ = p.disk.Put(p.diskKey(d, r, r.Mode), []byte(plans[best].Algorithm)) // A cache that fails only costs time.
	return plans[best], nil
}

func winner(times []time.Duration) int {
	if fastest := slices.Min(times); float64(fastest)*winningMargin < float64(times[0]) {
		return slices.Index(times, fastest)
	}
	return 0
}

func (p *Planner) diskKey(d op.Desc, r Request, mode Mode) string {
	var b strings.Builder
	fmt.Fprintf(&b, "kernels %d\n%s\nmode %d workspace %d\n%#v\n", kernelVersion, p.backend.Info().Fingerprint(), mode, r.MaxWorkspace, d)
	for _, a := range p.backend.Algorithms(d.Family()) {
		b.WriteString(a.Name + " ")
	}
	return b.String()
}

// A Candidate is one algorithm's answer to a problem.
type Candidate struct {
	Algorithm string
	Refusal   string // empty if it accepts
	Workspace int
	Time      time.Duration
}

// Explain asks every algorithm about a valid descriptor and, if r.Repeats is
// positive, times those that accept.
func (p *Planner) Explain(d op.Desc, r Request) ([]Candidate, error) {
	var candidates []Candidate
	var plans []*backend.Plan
	for _, a := range p.backend.Algorithms(d.Family()) {
		c := Candidate{Algorithm: a.Name}
		plan, err := try(a, d, r)
		if plan != nil {
			c.Workspace = plan.Workspace
		}
		switch {
		case err == nil:
			plans = append(plans, plan)
		case isRefusal(err):
			c.Refusal = err.Error()
		default:
			return nil, err
		}
		candidates = append(candidates, c)
	}
	if r.Repeats <= 0 {
		return candidates, nil
	}
	p.timing.Lock()
	defer p.timing.Unlock()
	times, err := p.measure(d, plans, r.Repeats, false)
	if err != nil {
		return nil, err
	}
	for i := range candidates {
		if candidates[i].Refusal == "" {
			candidates[i].Time, times = times[0], times[1:]
		}
	}
	return candidates, nil
}
