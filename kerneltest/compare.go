package kerneltest

import (
	"fmt"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

func read(s *tenon.Scope, x *tenon.Tensor) []float64 {
	return tenon.ToSlice[float64](s, s.Cast(s.Detach(x), tenon.Float64))
}

func isFinite(v float64) bool { return v-v == 0 }

func allFinite(values []float64) bool {
	return !slices.ContainsFunc(values, func(v float64) bool { return !isFinite(v) })
}

// A mismatch is an element of a tensor that has the wrong value.
type mismatch struct {
	shape     []int
	element   int
	got, want float64
}

func (m *mismatch) Error() string {
	if math.IsNaN(m.got) && math.IsNaN(m.want) {
		return fmt.Sprintf("element %d is NaN, as in the reference, though the inputs and the result are finite", m.element)
	}
	return fmt.Sprintf("element %d is %v, but should be %v", m.element, m.got, m.want)
}

// A comparison says how close a tensor must come to the reference's.
type comparison struct {
	// tolerance is a share of an element's size plus a typical one's, which counts as at least leastTypical.
	tolerance, leastTypical float64
	// finiteOnly passes over the elements where the reference is not finite.
	finiteOnly bool
	// noNaN refuses a NaN even where the reference has one.
	noNaN bool
	// limits, unless nil, has a second right value for each NaN of the reference.
	limits *tenon.Tensor
}

// expected is the reference's values, and the same rounded to the kernel's type.
type expected struct{ exact, rounded []float64 }

func expect(s *tenon.Scope, reference *tenon.Tensor, t tenon.DType) expected {
	return expected{read(s, reference), read(s, s.Cast(s.Detach(reference), t))}
}

// overflows reports whether a value is beyond the kernel's type alone.
func (e expected) overflows() bool {
	for i, v := range e.exact {
		if isFinite(v) && !isFinite(e.rounded[i]) {
			return true
		}
	}
	return false
}

func (c comparison) compare(s *tenon.Scope, x, reference *tenon.Tensor) error {
	got, want := read(s, x), expect(s, reference, x.Type())
	limits := want
	if c.limits != nil {
		limits = expect(s, c.limits, x.Type())
	}
	typical := max(typicalSize(want.exact), c.leastTypical)
	near := func(e expected, i int) bool {
		w := e.exact[i]
		return got[i] == e.rounded[i] || isFinite(w) && isFinite(got[i]) && math.Abs(got[i]-w) <= c.tolerance*(math.Abs(w)+typical)
	}
	for i, w := range want.exact {
		switch {
		case near(want, i), c.finiteOnly && !isFinite(want.rounded[i]):
		case math.IsNaN(w) && (math.IsNaN(got[i]) && !c.noNaN || near(limits, i)):
		default:
			return &mismatch{x.Shape(), i, got[i], w}
		}
	}
	return nil
}

// typicalSize is the upper quartile, as a mean would follow the huge values. With few values, it is 1.
func typicalSize(values []float64) float64 {
	var sizes []float64
	for i := 0; i < len(values); i += len(values)/1024 + 1 {
		if isFinite(values[i]) {
			sizes = append(sizes, math.Abs(values[i]))
		}
	}
	if len(sizes) < 16 {
		return 1
	}
	slices.Sort(sizes)
	return sizes[len(sizes)*3/4]
}
