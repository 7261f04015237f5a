package norm

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
	"github.com/tenon/tenon/internal/optest"
)

func TestCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) { cputest.Run(t, m, op.FamilyNorm) })
}

func TestMeanThatFloat32CannotHold(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, backward := range []bool{false, true} {
			for _, x := range [][]float64{{1000.1}, {100000.1, 100000.5, 99999.3}} {
				d := optest.LayerNorm(op.Float32, 2, segment+333, backward)
				optest.Check(t, m, optest.Case{Desc: d, Scalars: []float64{1e-5}, Inputs: map[int][]float64{op.NormX: x}})
			}
		}
	})
}

func TestRunAllocatesNothing(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, backward := range []bool{false, true} {
			cputest.NewRig(t, m, optest.LayerNorm(op.BFloat16, 200, 300, backward), 1e-5).CheckNoAllocation()
		}
	})
}

func BenchmarkNorm(b *testing.B) {
	m := cputest.Best(b, Register)
	for _, size := range [][2]int{{128, 384}, {16384, 768}, {50000, 32}} {
		for _, backward := range []bool{false, true} {
			d := optest.LayerNorm(op.Float32, size[0], size[1], backward)
			cputest.Benchmark(b, m, d.String(), d)
		}
	}
}
