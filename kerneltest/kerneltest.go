// Package kerneltest checks a user's kernel against a reference, on random and
// awkward inputs, and measures it against that and against a copy.
package kerneltest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tenon/tenon"
)

// A Func computes one tensor from some others.
type Func func(s *tenon.Scope, inputs ...*tenon.Tensor) *tenon.Tensor

// A Test pairs a kernel with a plain way to get the same result.
type Test struct {
	Kernel Func
	// Reference is given float64 inputs in Check, and the kernel's own in Measure.
	Reference Func
	// Shapes returns the shape of each input, for a problem of about n elements. The default is one vector.
	Shapes func(n int) [][]int
	// Type is that of the inputs. The default is Float32.
	Type tenon.DType
	// Tolerance bounds each element's error, as a share of its size plus a
	// typical one's. The default is 1e-12 for Float64, 1e-5 for Float32, 2e-3 for Float16 and 1e-2 for BFloat16.
	// On inputs in the hundreds and beyond, the bound grows with their size.
	Tolerance float64
	// Gradients has the gradient of each input checked too. At ties and at points such
	// as 0, where several are right, it need only be finite if the reference's is.
	Gradients bool
	// Finite leaves out the inputs with huge, tiny, infinite and NaN values.
	Finite bool
}

func (t *Test) complete() error {
	if t.Type == 0 {
		t.Type = tenon.Float32
	}
	if t.Shapes == nil {
		t.Shapes = func(n int) [][]int { return [][]int{{n}} }
	}
	if t.Tolerance == 0 {
		t.Tolerance = map[tenon.DType]float64{tenon.Float64: 1e-12, tenon.Float32: 1e-5, tenon.Float16: 2e-3, tenon.BFloat16: 1e-2}[t.Type]
	}
	if t.Kernel == nil || t.Reference == nil || !t.Type.IsFloat() {
		return errors.New("kerneltest: a test needs a Kernel, a Reference and a float Type")
	}
	return nil
}

// Check returns the first difference from the reference, as a [*Failure] that has
// the inputs that showed it. The inputs are the same on every run.
func (t Test) Check(ctx context.Context, dev *tenon.Device) error {
	if err := t.complete(); err != nil {
		return err
	}
	for _, c := range t.trials() {
		if err := t.try(ctx, dev, c); err != nil {
			return err
		}
	}
	return nil
}

func (t *Test) try(ctx context.Context, dev *tenon.Device, c trial) error {
	f := &Failure{trial: fmt.Sprintf("%s %v inputs of the shapes %v", c.layout, t.Type, t.Shapes(c.n))}
	if c.values != ordinary {
		f.trial += " with " + c.values.name
	}
	if f.Err = dev.Do(ctx, func(s *tenon.Scope) error { return t.check(s, c, f) }); f.Err != nil {
		return f
	}
	return nil
}

// check runs one trial, and notes its inputs in f.
func (t *Test) check(s *tenon.Scope, c trial, f *Failure) error {
	random, gradients := rand.New(rand.NewPCG(1, uint64(c.n))), t.Gradients && c.values != mixed
	var narrow, wide, inputs []*tenon.Tensor
	for i, shape := range t.Shapes(c.n) {
		x := c.values.draw(s, random, t.Type, shape)
		f.Inputs = append(f.Inputs, tenon.ToArray(s, x))
		if narrow, wide = append(narrow, x), append(wide, s.Cast(x, tenon.Float64)); gradients {
			narrow[i], wide[i] = s.Parameter(x), s.Parameter(wide[i])
			defer narrow[i].Free()
			defer wide[i].Free()
		}
		inputs = append(inputs, arrange(s, narrow[i], c.layout))
	}
	want := t.Reference(s, slices.Clone(wide)...)
	finite := allFinite(read(s, want))
	if !finite && c.values.needsFiniteReference() {
		return nil
	}
	// Memory is reused, so a kernel that skips an element could find the right value there.
	s.Nested(func(s *tenon.Scope) {
		for range 4 {
			s.Full(t.Type, -12345, want.Shape()...)
		}
	})
	got := t.Kernel(s, slices.Clone(inputs)...)
	if got == nil || !slices.Equal(got.Shape(), want.Shape()) {
		return fmt.Errorf("the result is %v, but the reference's is %v", got, want)
	}
	for i, x := range inputs {
		if err := (comparison{}).compare(s, x, wide[i]); err != nil {
			return fmt.Errorf("the kernel changed input %d: %w", i, err)
		}
	}
	forResult, forGradients := t.comparisons(c.values)
	if c.values == mixed { // Where the reference meets ∞·0 or the like, a kernel may give the limit instead of NaN.
		forResult.limits = t.Reference(s, nearInfinities(s, wide)...)
	}
	if err := forResult.compare(s, got, want); err != nil || !gradients {
		return err
	}
	if c.values != ordinary && expect(s, want, got.Type()).overflows() {
		return nil // A gradient that is computed from the result cannot be finite then.
	}
	dy := ordinary.draw(s, random, t.Type, want.Shape())
	f.ResultGradient = tenon.ToArray(s, dy)
	s.BackwardFrom(got, s.Cast(dy, got.Type()))
	s.BackwardFrom(want, s.Cast(dy, want.Type()))
	forGradients.noNaN = finite && c.values == ordinary
	for i := range inputs {
		if err := forGradients.compare(s, gradient(s, narrow[i]), gradient(s, wide[i])); err != nil {
			return fmt.Errorf("the gradient of input %d: %w", i, err)
		}
	}
	return nil
}

// comparisons returns how close a result and the gradients must come on some inputs.
func (t *Test) comparisons(d *distribution) (result, gradients comparison) {
	result = comparison{tolerance: t.Tolerance}
	if d == ordinary || d == mixed {
		return result, result
	}
	// Awkward inputs look for overflow and NaN. Most of a result can vanish on them, so it gives no typical size.
	const loosest = 0.25
	result = comparison{tolerance: max(t.Tolerance, min(t.Tolerance*d.magnitude, loosest)), leastTypical: 1, finiteOnly: true}
	gradients = comparison{tolerance: result.tolerance, leastTypical: d.magnitude, finiteOnly: true}
	if d.kinked {
		gradients.tolerance, gradients.leastTypical = math.Inf(1), 1 // Any finite value passes.
	}
	return result, gradients
}

func gradient(s *tenon.Scope, p *tenon.Tensor) *tenon.Tensor {
	if g := s.Grad(p); g != nil {
		return g
	}
	return s.Zeros(p.Type(), p.Shape()...)
}
