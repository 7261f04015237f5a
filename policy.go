package tenon

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"

	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/tune"
)

// A Policy steers how operators are run. The zero value gives full precision
// and the same bits on every run, with no time spent on tuning.
type Policy struct {
	Tuning Tuning
	// Repeats is how often tuning times each algorithm. The default is 5.
	Repeats int
	// MaxWorkspace caps the bytes of scratch memory that one operator may take.
	// 0 sets no cap, and [NoWorkspace] allows none.
	MaxWorkspace int
	// Algorithms forces algorithms by family, as in {"matmul": "cublaslt"}, for
	// gradients too. See [Scope.Explain] for the names.
	Algorithms map[string]string
	// TF32 lets a GPU round float32 inputs of products and convolutions to 10
	// bits of mantissa, to use its tensor cores.
	TF32 bool
	// Nondeterministic allows sums whose order changes from run to run.
	Nondeterministic bool
	// FindNaN is for debugging, and is very slow. It searches all that operators write, and ends the Do with [ErrNaN]
	// at the first NaN, even in the middle of an optimiser's step. The error names the operator and the line that
	// called it; for a gradient, that is the line of the forward call. A replay follows the setting of the scope that
	// replays it, for which the graph may be recorded again.
	FindNaN bool
}

// NoWorkspace is the MaxWorkspace of a policy that allows no scratch memory at all.
const NoWorkspace = -1

// Tuning is a way to pick among the algorithms that can run a problem.
type Tuning uint8

// The ways. Timing runs in scratch memory when a problem is first met, and its
// result is kept on disk for later processes.
const (
	Heuristic  = Tuning(tune.Heuristic)  // pick by rule
	Timed      = Tuning(tune.Timed)      // time the ten likeliest
	Exhaustive = Tuning(tune.Exhaustive) // time them all
)

var tuningNames = []string{"heuristic", "timed", "exhaustive"}

func (t Tuning) String() string {
	if t > Exhaustive {
		return fmt.Sprintf("Tuning(%d)", uint8(t))
	}
	return tuningNames[t]
}

// MarshalText implements [encoding.TextMarshaler].
func (t Tuning) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads "heuristic", "timed" or "exhaustive".
func (t *Tuning) UnmarshalText(text []byte) error {
	i := slices.Index(tuningNames, string(text))
	if i < 0 {
		return fmt.Errorf("the tuning must be heuristic, timed or exhaustive, not %q", text)
	}
	*t = Tuning(i)
	return nil
}

func tuningFromEnvironment() (t Tuning, err error) {
	if err := t.UnmarshalText([]byte(cmp.Or(os.Getenv("TENON_TUNE"), "heuristic"))); err != nil {
		return t, fmt.Errorf("TENON_TUNE: %w", err)
	}
	return t, nil
}

// Policy returns the policy that each of the device's scopes starts with.
func (d *Device) Policy() Policy { return d.policy.clone() }

// Policy returns the scope's policy.
func (s *Scope) Policy() Policy {
	defer s.takeTurn().end()
	return s.policy.clone()
}

// SetPolicy sets the policy for the rest of the scope, and for scopes nested in it.
func (s *Scope) SetPolicy(p Policy) {
	defer s.takeTurn().end()
	s.begin("SetPolicy")
	if err := p.validate(); err != nil {
		s.fail(ErrArgument, "%w", err)
	}
	p = p.clone()
	s.policy = &p
}

func (p *Policy) clone() Policy {
	c := *p
	c.Algorithms = maps.Clone(p.Algorithms)
	return c
}

func (p *Policy) validate() error {
	for family := range p.Algorithms {
		if !slices.Contains(op.Families, op.Family(family)) {
			return fmt.Errorf("no operator family is called %q; there are %v", family, op.Families)
		}
	}
	switch {
	case p.Tuning > Exhaustive:
		return fmt.Errorf("%v is not a way of tuning", p.Tuning)
	case p.Repeats < 0:
		return fmt.Errorf("the number of repeats is negative: %d", p.Repeats)
	case p.MaxWorkspace < NoWorkspace:
		return fmt.Errorf("the workspace cap is negative: %d", p.MaxWorkspace)
	}
	return nil
}

func (p *Policy) request(family op.Family, forced string) tune.Request {
	const defaultRepeats = 5
	if forced == "" && p.Algorithms != nil {
		forced = p.Algorithms[string(family)]
	}
	return tune.Request{
		Algorithm: forced, Mode: tune.Mode(p.Tuning), Repeats: cmp.Or(p.Repeats, defaultRepeats),
		MaxWorkspace: max(cmp.Or(p.MaxWorkspace, math.MaxInt), 0),
	}
}
