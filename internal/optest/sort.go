package optest

import (
	"math"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() { suites[op.FamilySort] = suite{chosen: sortCases, draw: drawSort, draws: 80} }

func sortCases() (cases []Case) {
	odd := values{op.SortX: {1, nan, 0, -inf, math.Copysign(0, -1), inf, -nan, 1, -2}}
	for _, t := range Floats {
		cases = append(cases,
			Case{Desc: op.Sort{Type: t, Rows: 1, Length: 9, Count: 9}, Inputs: odd, Want: values{op.SortIndices: {3, 8, 2, 4, 0, 7, 5, 1, 6}}},
			Case{Desc: op.Sort{Type: t, Rows: 1, Length: 9, Count: 7, Descending: true}, Inputs: odd, Want: values{op.SortIndices: {1, 6, 5, 0, 7, 2, 4}}})
	}
	rising := make([]float64, 5000)
	for i := range rising {
		rising[i] = float64(i / 3)
	}
	for _, count := range []int{5, 100, 700, 5000} {
		for _, descending := range []bool{false, true} {
			d := op.Sort{Type: op.Float32, Rows: 2, Length: 5000, Count: count, Descending: descending}
			cases = append(cases,
				Case{Name: "rising, " + d.String(), Desc: d, Inputs: values{op.SortX: rising}},
				Case{Name: "odd values, " + d.String(), Desc: d, Inputs: odd})
		}
	}
	return append(cases,
		Case{Name: "the ends of int64", Desc: op.Sort{Type: op.Int64, Rows: 1, Length: 50, Count: 50}, Inputs: values{op.SortX: {1 << 63, -1, -1 << 63, 1 << 40}}},
		Case{Name: "the ends of uint32", Desc: op.Sort{Type: op.Uint32, Rows: 3, Length: 7, Count: 7}, Inputs: values{op.SortX: {1<<32 - 1, 0, 1 << 31}}},
		Case{Desc: op.Sort{Type: op.Float32, Rows: 1, Length: 150000, Count: 50, Descending: true}},
		Case{Desc: op.Sort{Type: op.Float64, Rows: 2, Length: 10241, Count: 10241}},
		Case{Desc: op.Sort{Type: op.BFloat16, Rows: 1, Length: 30000, Count: 3000, Descending: true}},
		Case{Desc: op.Sort{Type: op.Float32, Rows: 3001, Length: 8, Count: 2, Descending: true}})
}

func drawSort(t *rapid.T) Case {
	d := op.Sort{Type: anyType(t), Rows: size(t, 9), Length: oneOf(t, size(t, 70), size(t, 70), size(t, 3000)), Descending: oneIn(t, 2)}
	d.Count = oneOf(t, d.Length, size(t, d.Length), size(t, min(d.Length, 40)))
	return Case{Desc: d}
}
