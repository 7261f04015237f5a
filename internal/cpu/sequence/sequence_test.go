package sequence

import (
	"testing"

	"github.com/tenon/tenon/internal/cpu/cputest"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func TestCases(t *testing.T) {
	cputest.EachMachine(t, Register, func(t *testing.T, m *host.Machine) {
		for _, family := range []op.Family{op.FamilyScan, op.FamilySort, op.FamilyRotary, op.FamilyMultinomial} {
			cputest.Run(t, m, family)
		}
	})
}

func typicalProblems() []op.Desc {
	heads, table := op.Dense(op.Float32, 512, 32, 128), op.Layout{Type: op.Float32, Rank: 3, Shape: op.Dims{512, 32, 64}, Strides: op.Dims{64, 0, 1}}
	halves := op.NewRotary(heads, table, table, heads)
	interleaved := halves
	interleaved.Interleaved = true
	return []op.Desc{
		op.Scan{Type: op.Float32, Outer: 1, Length: 150000, Inner: 1}, op.Scan{Type: op.Float32, Outer: 4, Length: 512, Inner: 512},
		op.Sort{Type: op.Float32, Rows: 1, Length: 150000, Count: 50, Descending: true}, op.Sort{Type: op.Float32, Rows: 1, Length: 150000, Count: 150000},
		halves, interleaved,
	}
}

func TestNoAllocation(t *testing.T) {
	m := cputest.Best(t, Register)
	for _, d := range typicalProblems() {
		cputest.NewRig(t, m, d).CheckNoAllocation()
	}
}

func BenchmarkTypicalProblems(b *testing.B) {
	m := cputest.Best(b, Register)
	for _, d := range typicalProblems() {
		cputest.Benchmark(b, m, d.String(), d)
	}
}
