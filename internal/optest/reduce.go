package optest

import (
	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyReduce] = suite{chosen: reduceCases, draw: drawReduce, draws: 120, outliers: 20}
}

func reduceCases() []Case {
	var cases []Case
	for kind := op.Sum; kind <= op.ArgMin; kind++ {
		reduce := func(outer, length, inner int) op.Reduce {
			return op.Reduce{Kind: kind, Type: op.Float32, Outer: outer, Length: length, Inner: inner}
		}
		cases = append(cases,
			Case{Desc: reduce(1, 300001, 1)}, Case{Desc: reduce(1, 9000, 32)}, Case{Desc: reduce(9000, 10, 1)}, Case{Desc: reduce(1, 50000, 3)},
			Case{Name: "ties " + kind.String(), Desc: reduce(3, 100, 1), Inputs: values{op.ReduceX: {1, 2, -3, 2, -3, 0, 1}}},
			Case{Name: "NaN " + kind.String(), Desc: reduce(2, 50, 1), Inputs: values{op.ReduceX: {1, 2, nan, 5, nan, -1, 0}}},
			Case{Name: "NaN in columns " + kind.String(), Desc: reduce(1, 3, 40), Inputs: values{op.ReduceX: {1, 2, nan, 5, -inf, -1, 0}}},
			Case{Name: "all -Inf " + kind.String(), Desc: reduce(2, 40, 1), Inputs: values{op.ReduceX: {-inf}}})
	}
	// A float32 running sum of these drifts by a part in a thousand.
	tenths := values{op.ReduceX: {0.1}}
	return append(cases,
		Case{Name: "long row", Desc: op.Reduce{Type: op.Float32, Outer: 1, Length: 1 << 20, Inner: 1}, Inputs: tenths},
		Case{Name: "long columns", Desc: op.Reduce{Type: op.Float32, Outer: 1, Length: 1 << 16, Inner: 17}, Inputs: tenths})
}

func drawReduce(t *rapid.T) Case {
	d := op.Reduce{
		Kind: op.Reduction(between(t, 0, int(op.ArgMin))), Type: anyType(t),
		Outer: size(t, 9), Length: size(t, 200), Inner: oneOf(t, 1, size(t, 70)), Misaligned: misaligned(t, 2),
	}
	if d.Kind == op.Mean {
		d.Type = floatType(t)
	}
	return Case{Desc: d}
}
