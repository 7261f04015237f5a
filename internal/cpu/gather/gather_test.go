package gather

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestCases(t *testing.T) {
	eachMachine(t, func(t *testing.T, m *host.Machine) {
		optest.Run(t, m, op.FamilyGather)
	})
}

// eachMachine runs a test at every level of instructions that has kernels of its own.
func eachMachine(t *testing.T, test func(*testing.T, *host.Machine)) {
	for _, isa := range host.Supported() {
		if isa <= host.AVX512 {
			t.Run(isa.String(), func(t *testing.T) {
				m := host.New(isa, 3)
				Register(m)
				test(t, m)
			})
		}
	}
}
