package optest

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon/internal/op"
)

func TestReferenceMeetsKnownAnswers(t *testing.T) {
	for _, family := range slices.Sorted(maps.Keys(suites)) {
		for _, c := range Cases(family) {
			if err := c.Desc.Validate(); err != nil {
				t.Errorf("%v: %v", c, err)
			} else if c.Want != nil {
				if err := newProblem(c).checkKnownAnswers(); err != nil {
					t.Errorf("%v: %v", c, err)
				}
			}
		}
	}
}

func TestOneWrongValueFails(t *testing.T) {
	want := make([]float64, 1<<20)
	for i := range want {
		want[i] = 1
	}
	for _, wrong := range []float64{1.001, nan, inf} {
		got := append([]float64{wrong}, want[1:]...)
		if err := Close(got, want, Tolerance(op.Float32), 0); err == nil || !strings.Contains(err.Error(), "value 0") {
			t.Errorf("%v among ones gave %v", wrong, err)
		}
	}
}
