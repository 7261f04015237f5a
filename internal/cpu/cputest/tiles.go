package cputest

import (
	"slices"
	"testing"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

// TileMachine returns a machine at the highest level that has the algorithms for AMX, in portable Go if the processor lacks the unit.
func TileMachine(t testing.TB, threads int, register func(*host.Machine)) *host.Machine {
	if testing.Short() {
		t.Skip("leaves AMX out with -short")
	}
	return Machine(t, slices.Max(host.Supported()), threads, func(m *host.Machine) {
		m.Tiles = true
		register(m)
	})
}

// onlyTiles hides all of a machine's algorithms but the one for AMX.
type onlyTiles struct{ *host.Machine }

func (m onlyTiles) Algorithms(family op.Family) []backend.Algorithm {
	return slices.DeleteFunc(slices.Clone(m.Machine.Algorithms(family)), func(a backend.Algorithm) bool { return a.Name != "amx" })
}

// CheckTiles runs the algorithm for AMX on cases that it must take, and on those of the family's shared cases that it does take.
// Portable Go is spared the large shared cases.
func CheckTiles(t *testing.T, m *host.Machine, family op.Family, cases ...optest.Case) {
	const mostImitated = 40000
	b, own := onlyTiles{m}, len(cases)
	for _, c := range optest.Cases(family) {
		if _, err := b.Algorithms(family)[0].Plan(c.Desc); err == nil && (m.ISA == host.AMX || elements(c) <= mostImitated) {
			cases = append(cases, c)
		}
	}
	if len(cases) == own {
		t.Error("it refused every shared case")
	}
	for _, c := range cases {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			optest.Check(t, b, c)
		})
	}
}
