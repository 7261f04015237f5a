// Package tune picks the plan for a descriptor, by heuristic or by timing, and
// remembers it. It serves every family on every device.
package tune

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/diskcache"
	"github.com/tenon/tenon/internal/op"
)

// A Mode is a way to pick among the algorithms that accept a problem.
type Mode uint8

// The modes, from the least work to the most.
const (
	Heuristic  Mode = iota // the first that is not reluctant
	Timed                  // the fastest of the first timedCandidates
	Exhaustive             // the fastest of all
)

// Desc is the constraint for descriptors' own types.
type Desc interface {
	op.Desc
	comparable
}

// A Request holds all that steers the choice besides the descriptor.
type Request struct {
	Algorithm    string // forces this one, unless empty
	MaxWorkspace int
	Repeats      int
	Mode         Mode
}

// ErrNoPlan is wrapped when a valid problem has no algorithm that meets the request.
var ErrNoPlan = errors.New("no algorithm")

// An InvalidError wraps the rule that a descriptor breaks.
type InvalidError struct{ Err error }

func (e InvalidError) Error() string { return e.Err.Error() }

func (e InvalidError) Unwrap() error { return e.Err }

// A Planner is one device's plan cache. It is safe for any number of goroutines.
type Planner struct {
	backend backend.Backend
	pool    *backend.Pool
	disk    *diskcache.Cache

	// recent answers most look-ups without a lock.
	recent [recentSlots]atomic.Pointer[recentPlan]
	seed   maphash.Seed

	// Plans are kept in two generations. When young is full it replaces old, so
	// memory is bounded however many shapes pass, and those in use stay.
	mu         sync.Mutex
	young, old map[key]*backend.Plan

	timing  sync.Mutex // one timing at a time, so that they do not disturb each other
	timings atomic.Int64
}

type recentPlan struct {
	desc    any // a pointer to the descriptor
	request Request
	plan    *backend.Plan
}

type key struct {
	desc    op.Desc
	request Request
}

const (
	recentSlots    = 4096
	generationSize = 4096
	diskCacheBytes = 64 << 20
)

// NewPlanner returns a planner that takes scratch memory for timing from pool.
func NewPlanner(b backend.Backend, pool *backend.Pool) *Planner {
	return &Planner{backend: b, pool: pool, seed: maphash.MakeSeed(), disk: diskcache.Open("tuning", diskCacheBytes), young: map[key]*backend.Plan{}}
}

// Timings is the number of problems that the planner has timed.
func (p *Planner) Timings() int { return int(p.timings.Load()) }

// Lookup returns the plan for d. It is generic so that a hit neither allocates nor copies d.
func Lookup[D Desc](p *Planner, d *D, r Request) (*backend.Plan, error) {
	// The bytes only pick a slot, so padding among them can cost a miss but no more.
	slot := &p.recent[maphash.Bytes(p.seed, unsafe.Slice((*byte)(unsafe.Pointer(d)), unsafe.Sizeof(*d)))%recentSlots]
	if e := slot.Load(); e != nil && e.request == r {
		if known, ok := e.desc.(*D); ok && *known == *d {
			return e.plan, nil
		}
	}
	plan, err := p.find(key{*d, r})
	if err == nil {
		slot.Store(&recentPlan{new(*d), r, plan})
	}
	return plan, err
}

func (p *Planner) find(k key) (plan *backend.Plan, err error) {
	p.mu.Lock()
	plan = cmp.Or(p.young[k], p.old[k])
	p.mu.Unlock()
	if plan == nil {
		if plan, err = p.choose(k.desc, k.request); err != nil {
			return nil, err
		}
		plan.StartCompiling()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if first := p.young[k]; first != nil {
		return first, nil // Every goroutine gets the same plan, and so the same bits.
	}
	if len(p.young) >= generationSize {
		p.old, p.young = p.young, map[key]*backend.Plan{}
	}
	p.young[k] = plan
	return plan, nil
}

func (p *Planner) choose(d op.Desc, r Request) (*backend.Plan, error) {
	if err := d.Validate(); err != nil {
		return nil, InvalidError{err}
	}
	switch {
	case r.Algorithm != "":
		return p.named(d, r, r.Algorithm)
	case r.Mode == Heuristic || len(p.backend.Algorithms(d.Family())) == 1:
		plans, err := p.rank(d, r, 1)
		if err != nil {
			return nil, err
		}
		return plans[0], nil
	default:
		return p.tuned(d, r)
	}
}

// try gives an algorithm's plan, with a refusal if it needs too much workspace.
func try(a backend.Algorithm, d op.Desc, r Request) (*backend.Plan, error) {
	plan, err := a.Plan(d)
	if err == nil && plan.Workspace > r.MaxWorkspace {
		err = backend.Refuse("needs %s of workspace, over the cap of %s", backend.FormatBytes(plan.Workspace), backend.FormatBytes(r.MaxWorkspace))
	}
	return plan, err
}

func isRefusal(err error) bool { return errors.As(err, new(backend.Refusal)) }

func (p *Planner) named(d op.Desc, r Request, name string) (*backend.Plan, error) {
	var names []string
	for _, a := range p.backend.Algorithms(d.Family()) {
		if a.Name != name {
			names = append(names, a.Name)
			continue
		}
		plan, err := try(a, d, r)
		if isRefusal(err) {
			err = fmt.Errorf("%w for %v: the forced one, %s, refuses: %w", ErrNoPlan, d, name, err)
		}
		return plan, err
	}
	return nil, fmt.Errorf("%w for %s is called %q; there are %s", ErrNoPlan, d.Family(), name, strings.Join(names, ", "))
}

// rank returns from one to limit plans, in the heuristic's order.
func (p *Planner) rank(d op.Desc, r Request, limit int) ([]*backend.Plan, error) {
	var willing, reluctant []*backend.Plan
	var refusals []string
	for _, a := range p.backend.Algorithms(d.Family()) {
		switch plan, err := try(a, d, r); {
		case isRefusal(err):
			refusals = append(refusals, a.Name+": "+err.Error())
		case err != nil:
			return nil, err
		case plan.Reluctant:
			reluctant = append(reluctant, plan)
		default:
			if willing = append(willing, plan); len(willing) == limit {
				return willing, nil
			}
		}
	}
	plans := append(willing, reluctant...)
	if len(plans) == 0 {
		return nil, fmt.Errorf("%w takes %v (%s)", ErrNoPlan, d, strings.Join(refusals, "; "))
	}
	return plans[:min(limit, len(plans))], nil
}
