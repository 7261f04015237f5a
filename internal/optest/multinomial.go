package optest

import (
	"fmt"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyMultinomial] = suite{chosen: multinomialCases, draw: drawMultinomial, draws: 20}
}

func multinomialCases() []Case {
	const totals, points, out = op.MultinomialTotals, op.MultinomialPoints, op.MultinomialOut
	cases := []Case{
		{
			Name: "classes without weight", Desc: op.Multinomial{Rows: 1, Classes: 5, Count: 4},
			Inputs: values{totals: {0, 1, 1, 4, 4}, points: {0, 0.2, 0.25, 0.999}}, Want: values{out: {1, 1, 3, 3}},
		},
		{
			Name: "a point that rounds up to the total", Desc: op.Multinomial{Rows: 1, Classes: 3, Count: 1},
			Inputs: values{totals: {0, 5e-324, 5e-324}, points: {0.9}}, Want: values{out: {1}},
		},
	}
	for _, total := range []float64{0, nan, inf} {
		cases = append(cases, Case{
			Name: fmt.Sprint("a total of ", total), Desc: op.Multinomial{Rows: 2, Classes: 2, Count: 3}, Inputs: values{totals: {1, 2, 0, total}, points: {0.5}},
		})
	}
	return cases
}

func drawMultinomial(t *rapid.T) Case {
	d := op.Multinomial{Rows: size(t, 9), Classes: size(t, 100), Count: size(t, 3000)}
	totals, points, sum := make([]float64, d.Classes), make([]float64, 37), 1.0
	for i := range totals {
		sum += float64(between(t, 0, 3))
		totals[i] = sum
	}
	for i := range points {
		points[i] = float64(between(t, 0, 999)) / 1000
	}
	return Case{Desc: d, Inputs: values{op.MultinomialTotals: totals, op.MultinomialPoints: points}}
}
