package ref

import (
	"sort"

	"github.com/tenon/tenon/internal/op"
)

func init() { defineTotal(sortRows) }

func sortRows(d op.Sort, args [][]float64, _ []float64) {
	order := make([]int, d.Length)
	for row := range d.Rows {
		x := args[op.SortX][row*d.Length:]
		for i := range order {
			order[i] = i
		}
		sort.SliceStable(order, func(i, j int) bool {
			if d.Descending {
				return beats(x[order[i]], x[order[j]])
			}
			return beats(x[order[j]], x[order[i]])
		})
		for i, at := range order[:d.Count] {
			args[op.SortValues][row*d.Count+i], args[op.SortIndices][row*d.Count+i] = x[at], float64(at)
		}
	}
}
