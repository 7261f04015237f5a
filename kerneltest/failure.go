package kerneltest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tenon/tenon"
)

// A Failure is the error of [Test.Check] for a kernel that is wrong on some inputs, or fails on them.
type Failure struct {
	// Inputs are what the kernel was given. [tenon.FromArray] makes tensors of them, and package npy saves them.
	Inputs []tenon.Array
	// ResultGradient is the gradient that was sent back through the kernel. It has no Data if the check did not get that far.
	ResultGradient tenon.Array
	Err            error

	trial string // the inputs, in words
}

// Unwrap returns Err.
func (f *Failure) Unwrap() error { return f.Err }

// Error says what is wrong, and then has a line for each input.
func (f *Failure) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "kerneltest: on %s: %v", f.trial, f.Err)
	wrong, _ := errors.AsType[*mismatch](f.Err)
	for i, a := range f.Inputs {
		fmt.Fprintf(&text, "\n\tinput %d %s", i, describe(a, wrong))
	}
	if f.ResultGradient.Data != nil {
		fmt.Fprintf(&text, "\n\tthe result's gradient %s", describe(f.ResultGradient, wrong))
	}
	return text.String()
}

// describe gives an array's value at the wrong element, which may be nil, and the values around it.
func describe(a tenon.Array, wrong *mismatch) string {
	const shown = 8
	values, start, there := tenon.Values[float64](a), 0, ""
	if at, ok := wrong.placeIn(a.Shape); ok {
		start, there = at/shown*shown, fmt.Sprintf("is %v there, and ", values[at])
	}
	if len(values) <= shown {
		return fmt.Sprintf("%sholds %.7g", there, values)
	}
	return fmt.Sprintf("%sholds %.7g from element %d on; all its values lie from %.7g to %.7g",
		there, values[start:min(start+shown, len(values))], start, slices.MinFunc(values, nanLast), slices.MaxFunc(values, cmp.Compare))
}

func nanLast(a, b float64) int { return cmp.Compare(-b, -a) }

// placeIn returns the element that broadcasts to the wrong one, if the shape broadcasts to its tensor's.
func (m *mismatch) placeIn(shape []int) (at int, ok bool) {
	if m == nil || len(shape) > len(m.shape) {
		return 0, false
	}
	rest, stride := m.element, 1
	for axis, size := range slices.Backward(shape) {
		full := m.shape[axis+len(m.shape)-len(shape)]
		if size != full && size != 1 {
			return 0, false
		}
		at, rest, stride = at+rest%size*stride, rest/full, stride*size
	}
	return at, true
}
