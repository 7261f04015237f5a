package sequence

import (
	"math"
	"sort"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

func planMultinomial(_ *host.Machine, d op.Multinomial) *backend.Plan {
	const tileDraws = 1024
	draws := d.Rows * d.Count
	sumsOf := func(call *backend.Call, row int) []float64 {
		return backend.Slice[float64](call.Args[op.MultinomialTotals], d.Rows*d.Classes)[row*d.Classes:][:d.Classes]
	}
	task := func(call *backend.Call, _, _, tile int) {
		points, out := backend.Slice[float64](call.Args[op.MultinomialPoints], draws), backend.Slice[int64](call.Args[op.MultinomialOut], draws)
		for i := tile * tileDraws; i < min((tile+1)*tileDraws, draws); i++ {
			sums := sumsOf(call, i/d.Count)
			total := sums[d.Classes-1]
			out[i] = int64(sort.Search(d.Classes-1, func(class int) bool { return sums[class] > points[i]*total || sums[class] == total }))
		}
	}
	return &backend.Plan{Run: func(s backend.Stream, call *backend.Call) error {
		for row := range d.Rows {
			if total := sumsOf(call, row)[d.Classes-1]; !(total > 0) || math.IsInf(total, 1) {
				return d.BadRow(row)
			}
		}
		host.For(s, op.CeilDiv(draws, tileDraws), task, call, 0)
		return nil
	}}
}
