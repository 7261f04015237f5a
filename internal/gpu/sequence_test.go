package gpu

import (
	"testing"

	"github.com/tenon/tenon/internal/op"
)

func TestScan(t *testing.T)        { checkFamily(t, op.FamilyScan, nil) }
func TestSort(t *testing.T)        { checkFamily(t, op.FamilySort, nil) }
func TestRotary(t *testing.T)      { checkFamily(t, op.FamilyRotary, nil) }
func TestMultinomial(t *testing.T) { checkFamily(t, op.FamilyMultinomial, nil) }

func BenchmarkScan(b *testing.B) {
	for _, s := range [][3]int{{1, 150000, 1}, {1, 1 << 26, 1}, {65536, 1024, 1}, {8, 4096, 1024}} {
		d := op.Scan{Type: op.Float32, Outer: s[0], Length: s[1], Inner: s[2]}
		benchmarkPlans(b, d.String(), d)
	}
}

func BenchmarkSort(b *testing.B) {
	for _, s := range [][3]int{{1, 150000, 50}, {64, 150000, 50}, {65536, 64, 8}, {1, 150000, 150000}, {1, 1 << 24, 1 << 24}} {
		d := op.Sort{Type: op.Float32, Rows: s[0], Length: s[1], Count: s[2], Descending: true}
		benchmarkPlans(b, d.String(), d)
	}
}

func BenchmarkRotary(b *testing.B) {
	heads, table := op.Dense(op.BFloat16, 8192, 32, 128), op.Layout{Type: op.Float32, Rank: 3, Shape: op.Dims{8192, 32, 64}, Strides: op.Dims{64, 0, 1}}
	d := op.NewRotary(heads, table, table, heads)
	for _, d.Interleaved = range []bool{false, true} {
		benchmarkPlans(b, d.String(), d)
	}
}
