package spatial

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

var families = []op.Family{op.FamilyPad, op.FamilyResample, op.FamilyGridSample, op.FamilyScatter}

func TestCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, family := range families {
			cputest.Run(t, m, family)
		}
	})
}

// A rig's tables and indices are random, as they are when the tuner times a plan.
func TestRunAllocatesNothing(t *testing.T) {
	m := cputest.Best(t, Register)
	for _, family := range families {
		for _, c := range optest.Cases(family)[:30] {
			cputest.NewRig(t, m, c.Desc).CheckNoAllocation()
		}
	}
}
