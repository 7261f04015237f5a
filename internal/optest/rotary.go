package optest

import (
	"slices"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyRotary] = suite{chosen: rotaryCases, draw: drawRotary, draws: 80, outliers: 20}
}

func rotaryCases() (cases []Case) {
	row, angles := op.Dense(op.Float32, 5), op.Dense(op.Float32, 2)
	quarterTurn := values{op.RotaryX: {1, 2, 3, 4, 5}, op.RotaryCos: {0}, op.RotarySin: {1}}
	for i, want := range [][]float64{{-3, -4, 1, 2, 5}, {-2, 1, -4, 3, 5}, {3, 4, -1, -2, 5}} {
		d := op.NewRotary(row, angles, angles, row)
		d.Interleaved, d.Inverse = i == 1, i == 2
		cases = append(cases, Case{Desc: d, Inputs: quarterTurn, Want: values{op.RotaryY: want}})
	}
	for i, t := range slices.Concat(Floats, Floats) {
		// These are the heads of the queries, cut from a projection that also holds keys and values.
		x := op.Layout{Type: t, Rank: 4, Shape: op.Dims{2, 3, 70, 64}, Strides: op.Dims{70 * 576, 64, 576, 1}}
		table := op.Layout{Type: t.Wide(), Rank: 4, Shape: op.Dims{2, 3, 70, 32 - 8*(i%3)}, Strides: op.Dims{0, 0, 32, 1}}
		d := op.NewRotary(x, table, table, x.Packed(t))
		d.Interleaved = i >= len(Floats)
		cases = append(cases, Case{Desc: d})
	}
	return cases
}

func drawRotary(t *rapid.T) Case {
	dtype, pairs := floatType(t), size(t, 40)
	width, tableType := 2*pairs+oneOf(t, 0, 0, size(t, 20)), oneOf(t, dtype, dtype.Wide())
	lead := []int{size(t, 3), size(t, 4), size(t, 9)}[between(t, 0, 3):]
	rows := func(dtype op.DType, input bool, length int) op.Layout {
		l, pitch := strided(t, dtype, input, lead...), length+oneOf(t, 0, 0, 1, 8)
		for axis := range l.Rank {
			l.Strides[axis] *= pitch
		}
		l.Shape[l.Rank], l.Strides[l.Rank] = length, 1
		l.Rank++
		return l
	}
	d := op.NewRotary(rows(dtype, true, width), rows(tableType, true, pairs), rows(tableType, true, pairs), rows(dtype, false, width))
	d.Interleaved, d.Inverse, d.Misaligned = oneIn(t, 2), oneIn(t, 2), misaligned(t, 4)
	return Case{Desc: d}
}
