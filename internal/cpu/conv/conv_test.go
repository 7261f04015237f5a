package conv

import (
	"fmt"
	"testing"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func newMachine(t testing.TB, isa host.ISA, threads int) *host.Machine {
	m := host.New(isa, threads)
	Register(m)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

// eachMachine runs a test at every level that has kernels of its own, and on one thread at the highest.
func eachMachine(t *testing.T, test func(*testing.T, *host.Machine)) {
	levels := host.Supported()
	run := func(isa host.ISA, threads int) {
		t.Run(fmt.Sprintf("%v/%d", isa, threads), func(t *testing.T) { test(t, newMachine(t, isa, threads)) })
	}
	for _, isa := range levels[:min(len(levels), int(host.AVX512)+1)] {
		run(isa, 3)
	}
	run(levels[len(levels)-1], 1)
}

func TestSharedCases(t *testing.T) {
	eachMachine(t, func(t *testing.T, m *host.Machine) {
		var mayIdle []string
		if m.ISA == host.Generic {
			mayIdle = []string{"depthwise", "winograd-4x4", "winograd-2x2"}
		}
		optest.Run(t, m, op.FamilyConv, mayIdle...)
	})
}
