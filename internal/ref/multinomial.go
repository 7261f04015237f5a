package ref

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

func init() { define(multinomial) }

func multinomial(d op.Multinomial, args [][]float64, _ []float64) error {
	for i, point := range args[op.MultinomialPoints] {
		sums := args[op.MultinomialTotals][i/d.Count*d.Classes:][:d.Classes]
		total := sums[d.Classes-1]
		if !(total > 0) || math.IsInf(total, 1) {
			return d.BadRow(i / d.Count)
		}
		args[op.MultinomialOut][i] = float64(slices.IndexFunc(sums, func(sum float64) bool { return sum > point*total || sum == total }))
	}
	return nil
}
