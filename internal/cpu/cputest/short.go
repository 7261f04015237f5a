package cputest

import (
	"cmp"
	"slices"
	"sync"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// The flag -short is for an emulator, where the reference is far slower.

// Levels lists the supported levels, or with -short only the highest.
func Levels() []host.ISA {
	levels := host.Supported()
	if testing.Short() {
		return levels[len(levels)-1:]
	}
	return levels
}

// Affordable returns the cases, or with -short the two thirds of them that have the fewest elements.
func Affordable(cases []optest.Case) []optest.Case {
	if !testing.Short() {
		return cases
	}
	return slices.SortedStableFunc(slices.Values(cases), func(a, b optest.Case) int { return cmp.Compare(elements(a), elements(b)) })[:2*len(cases)/3]
}

func elements(c optest.Case) (n int) {
	for _, o := range c.Desc.Operands() {
		n += o.Len()
	}
	return n
}

// Run is optest.Run on the affordable cases.
func Run(t *testing.T, b backend.Backend, family op.Family, mayIdle ...string) {
	t.Helper()
	if !testing.Short() {
		optest.Run(t, b, family, mayIdle...)
		return
	}
	var ran sync.Map
	t.Run(string(family), func(t *testing.T) {
		for _, c := range Affordable(optest.Cases(family)) {
			t.Run(c.String(), func(t *testing.T) {
				t.Parallel()
				for _, name := range optest.Check(t, b, c) {
					ran.Store(name, true)
				}
			})
		}
	})
	for _, algorithm := range b.Algorithms(family) {
		if _, ok := ran.Load(algorithm.Name); !ok && !slices.Contains(mayIdle, algorithm.Name) {
			t.Errorf("%s algorithm %q ran no case", family, algorithm.Name)
		}
	}
}

// SkipIfShort skips a test of large operands.
func SkipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("is too large for -short")
	}
}
