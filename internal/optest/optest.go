// Package optest checks back ends against the reference. One list of cases
// serves them all: each case runs on every algorithm that accepts it, twice, in
// guarded memory, with poisoned outputs and workspaces.
package optest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/ref"
)

// A Case is a problem with its data. Values are in row-major order, and a
// single value stands for all of an operand's.
type Case struct {
	Name    string
	Desc    op.Desc
	Scalars []float64
	// Inputs fixes operands, by position. The others are random.
	Inputs map[int][]float64
	// Want gives known answers, which the reference must meet too.
	Want map[int][]float64
	// Spread scales random floats, which otherwise lie between −1 and 1.
	Spread float64
	// InPlace maps outputs of an op.Map to the inputs whose memory they share.
	InPlace map[int]int
	// Outlier, if not nil, replaces some elements of an input.
	Outlier *Outlier
}

func (c Case) String() string {
	if c.Name != "" {
		return c.Name
	}
	return c.Desc.String()
}

// Run checks all of a family's cases, in parallel. It fails if an algorithm ran
// none of them, unless it is named in mayIdle.
func Run(t *testing.T, b backend.Backend, family op.Family, mayIdle ...string) {
	t.Helper()
	cases := Cases(family)
	ran := make([][]string, len(cases))
	t.Run(string(family), func(t *testing.T) {
		for i, c := range cases {
			t.Run(c.String(), func(t *testing.T) {
				t.Parallel()
				ran[i] = Check(t, b, c)
			})
		}
	})
	if slices.ContainsFunc(ran, func(names []string) bool { return names == nil }) {
		return // Some cases failed, or were filtered out.
	}
	all := slices.Concat(append(ran, mayIdle)...)
	for _, algorithm := range b.Algorithms(family) {
		if !slices.Contains(all, algorithm.Name) {
			t.Errorf("%s algorithm %q refused every case", family, algorithm.Name)
		}
	}
}

// Check runs one case on every algorithm that accepts it, and returns their names.
func Check(t testing.TB, b backend.Backend, c Case) (ran []string) {
	t.Helper()
	if err := c.Desc.Validate(); err != nil {
		t.Fatalf("%v: the case is not valid: %v", c, err)
	}
	p := newProblem(c)
	if err := p.checkKnownAnswers(); err != nil {
		t.Fatalf("%v: the reference is wrong: %v", c, err)
	}
	var refusals []error
	for _, algorithm := range b.Algorithms(c.Desc.Family()) {
		plan, err := algorithm.Plan(c.Desc)
		if errors.As(err, new(backend.Refusal)) {
			refusals = append(refusals, fmt.Errorf("%s: %w", algorithm.Name, err))
			continue
		}
		if err == nil {
			err = p.check(b, plan)
		}
		if err != nil {
			t.Errorf("%s: %v\n%+v", algorithm.Name, err, fields(c.Desc))
		}
		ran = append(ran, algorithm.Name)
	}
	if len(ran) == 0 {
		t.Errorf("%v: no algorithm takes it:\n%v", c, errors.Join(refusals...))
	}
	return ran
}

func fields(d op.Desc) string {
	if m, ok := d.(op.Map); ok {
		return fmt.Sprintf("%v types %v strides %v misaligned %v", m, m.Types[:m.Count()], m.Strides[:m.Count()], m.Misaligned)
	}
	return fmt.Sprintf("%#v", d)
}

// A problem is a case with its memory laid out and its answers known.
type problem struct {
	Case
	operands []op.Operand
	images   [][]byte    // each operand's memory before the call
	inputs   [][]float64 // and its values then
	want     [][]float64
	wantErr  error
	planted  []int       // the elements that hold the outlier, with those that share their memory
	withNaN  [][]float64 // the answers if the outlier were NaN, which shows those that depend on it
}

func newProblem(c Case) *problem {
	p := &problem{Case: c, operands: c.Desc.Operands()}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range p.operands {
		o := &p.operands[i]
		image := bytes.Repeat([]byte{poison}, o.Bytes())
		if o.Role == op.In || o.Role == op.InOut {
			fill(o, image, c.values(i, o, random))
		}
		p.images = append(p.images, image)
		p.inputs = append(p.inputs, read(o, image))
	}
	if c.Outlier != nil {
		p.plant(nan)
		p.withNaN, _ = p.reference(c.Desc) // The next call gives the same error.
		p.plant(c.Outlier.Value)
	}
	p.want, p.wantErr = p.reference(c.Desc)
	return p
}

func (p *problem) reference(d op.Desc) ([][]float64, error) {
	args := make([][]float64, len(p.inputs))
	for i, values := range p.inputs {
		args[i] = slices.Clone(values)
	}
	return args, ref.Run(d, args, p.Scalars)
}

// check runs a plan directly and then recorded, at another place in memory.
func (p *problem) check(b backend.Backend, plan *backend.Plan) error {
	stream, err := b.NewStream()
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := stream.Enter(); err != nil {
		return err
	}
	defer stream.Leave()
	var results [2][][]byte
	for i, recorded := range []bool{false, true} {
		r := run{problem: p, memory: memory{backend: b, stream: stream, atStart: recorded}}
		if results[i], err = r.execute(plan, recorded); err != nil {
			return err
		}
	}
	for i := range p.operands {
		o := &p.operands[i]
		if p.wantErr != nil || !o.Role.Writes() {
			continue
		}
		got, again := read(o, results[0][i]), read(o, results[1][i])
		if err := errors.Join(p.checkOutput(i, got, plan.Algorithm), p.checkOutput(i, again, plan.Algorithm)); err != nil {
			return fmt.Errorf("%s: %w", o.Name, err)
		}
		if g, ok := p.Desc.(op.Gather); (!ok || !g.Unordered) && !slices.EqualFunc(got, again, same) {
			return fmt.Errorf("%s differs between two runs", o.Name)
		}
	}
	return nil
}
