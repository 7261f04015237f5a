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
	Tolerance float64
	// Gradients has the gradient of each input checked too.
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

// A trial is one set of inputs.
type trial struct {
	n       int
	form    string
	special bool
}

const dense, shifted, strided = "contiguous", "misaligned", "strided"

func (t *Test) trials() (all []trial) {
	// These end around vectors, warps and blocks. The last outgrows a grid that was fixed for small inputs.
	for _, n := range []int{1, 0, 2, 3, 7, 31, 33, 255, 256, 257, 1023, 1025, 4099, 1<<20 + 3} {
		all = append(all, trial{n: n, form: dense})
	}
	all = append(all, trial{n: 1030, form: shifted}, trial{n: 1030, form: strided})
	if !t.Finite {
		all = append(all, trial{n: 1030, form: dense, special: true})
	}
	return all
}

// Check returns the first difference from the reference, with the inputs that showed it.
// The inputs are the same on every run.
func (t Test) Check(ctx context.Context, dev *tenon.Device) error {
	if err := t.complete(); err != nil {
		return err
	}
	for _, c := range t.trials() {
		if err := dev.Do(ctx, func(s *tenon.Scope) error { return t.check(s, c) }); err != nil {
			return fmt.Errorf("kerneltest: on %s %v inputs of the shapes %v: %w", c.form, t.Type, t.Shapes(c.n), err)
		}
	}
	return nil
}

var specialValues = []float64{0, math.Copysign(0, -1), 1, -1, 1e-40, 1e-6, 20, -20, 100, -100, 6e4, -6e4, math.Inf(1), math.Inf(-1), math.NaN()}

func (t *Test) draw(s *tenon.Scope, random *rand.Rand, shape []int, special bool) *tenon.Tensor {
	values := make([]float64, s.Broadcast(s.Zeros(t.Type), shape...).Len())
	for i := range values {
		if values[i] = 2 * random.NormFloat64(); special && i%2 == 0 {
			values[i] = specialValues[random.IntN(len(specialValues))]
		}
	}
	return s.Cast(s.Reshape(tenon.FromSlice(s, values), shape...), t.Type)
}

// arrange returns x's values in a view of the given form.
func arrange(s *tenon.Scope, x *tenon.Tensor, form string) *tenon.Tensor {
	flat, filler := s.Reshape(x, x.Len()), s.Full(x.Type(), math.NaN(), x.Len())
	switch form {
	case shifted:
		flat = s.Slice(s.Concat([]*tenon.Tensor{s.Full(x.Type(), math.NaN(), 1), flat}, 0), 0, 1, 1+x.Len())
	case strided:
		flat = s.Slice(s.Contiguous(s.Concat([]*tenon.Tensor{s.Unsqueeze(flat, 1), s.Unsqueeze(filler, 1)}, 1)), 1, 0, 1)
	}
	return s.Reshape(flat, x.Shape()...)
}

func read(s *tenon.Scope, x *tenon.Tensor) []float64 {
	return tenon.ToSlice[float64](s, s.Cast(s.Detach(x), tenon.Float64))
}

func (t *Test) check(s *tenon.Scope, c trial) error {
	random, gradients := rand.New(rand.NewPCG(1, uint64(c.n))), t.Gradients && !c.special
	var narrow, wide, inputs []*tenon.Tensor
	for i, shape := range t.Shapes(c.n) {
		x := t.draw(s, random, shape, c.special)
		if narrow, wide = append(narrow, x), append(wide, s.Cast(x, tenon.Float64)); gradients {
			narrow[i], wide[i] = s.Parameter(x), s.Parameter(wide[i])
			defer narrow[i].Free()
			defer wide[i].Free()
		}
		inputs = append(inputs, arrange(s, narrow[i], c.form))
	}
	want := t.Reference(s, wide...)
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
		if err := compare(s, x, wide[i], 0); err != nil {
			return fmt.Errorf("the kernel changed input %d: %w", i, err)
		}
	}
	if err := compare(s, got, want, t.Tolerance); err != nil || !gradients {
		return err
	}
	dy := t.draw(s, random, want.Shape(), false)
	s.BackwardFrom(got, s.Cast(dy, got.Type()))
	s.BackwardFrom(want, s.Cast(dy, want.Type()))
	for i := range inputs {
		if err := compare(s, gradient(s, narrow[i]), gradient(s, wide[i]), t.Tolerance); err != nil {
			return fmt.Errorf("the gradient of input %d: %w", i, err)
		}
	}
	return nil
}

func gradient(s *tenon.Scope, p *tenon.Tensor) *tenon.Tensor {
	if g := s.Grad(p); g != nil {
		return g
	}
	return s.Zeros(p.Type(), p.Shape()...)
}

func compare(s *tenon.Scope, x, reference *tenon.Tensor, tolerance float64) error {
	got, want, rounded := read(s, x), read(s, reference), read(s, s.Cast(s.Detach(reference), x.Type()))
	var sizes []float64
	for i := 0; i < len(want); i += len(want)/1024 + 1 {
		if want[i]-want[i] == 0 {
			sizes = append(sizes, math.Abs(want[i]))
		}
	}
	// The upper quartile stands for a typical size: a mean would follow the huge values. With few, 1 does.
	typical := 1.0
	if slices.Sort(sizes); len(sizes) >= 16 {
		typical = sizes[len(sizes)*3/4]
	}
	for i, w := range want {
		same := got[i] == rounded[i] || math.IsNaN(got[i]) && math.IsNaN(w)
		if !same && (math.IsInf(w, 0) || !(math.Abs(got[i]-w) <= tolerance*(math.Abs(w)+typical))) {
			return fmt.Errorf("element %d is %v, but should be %v", i, got[i], w)
		}
	}
	return nil
}
