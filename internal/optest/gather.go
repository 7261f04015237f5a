package optest

import (
	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyGather] = suite{chosen: gatherCases, draw: drawGather, draws: 120, outliers: 20}
}

func gatherCases() []Case {
	const data, index, out = op.GatherData, op.GatherIndex, op.GatherOut
	gather := func(outer, length, block, count int, backward, wrap bool) op.Gather {
		return op.Gather{Type: op.Float32, IndexType: op.Int64, Outer: outer, Length: length, Block: block, Count: count, Backward: backward, Wrap: wrap}
	}
	matched := gather(2, 3, 1, 1, false, false)
	matched.MatchOuter = true
	table := []float64{1, 2, 3, 4, 5, 6}
	cases := []Case{
		{Name: "match outer", Desc: matched, Inputs: values{data: table, index: {2, 0}}, Want: values{out: {3, 4}}},
		{Name: "one list", Desc: gather(2, 3, 1, 2, false, false), Inputs: values{data: table, index: {2, 0}}, Want: values{out: {3, 1, 6, 4}}},
		{Name: "duplicates", Desc: gather(1, 5, 1, 2, true, false), Inputs: values{index: {1, 1}, out: {1}}, Want: values{data: {0, 2, 0, 0, 0}}},
		{Name: "wrapped duplicates", Desc: gather(1, 3, 1, 2, true, true), Inputs: values{index: {-1, 2}, out: {1, 10}}, Want: values{data: {0, 0, 11}}},
	}
	for _, backward := range []bool{false, true} {
		cases = append(cases,
			Case{Name: "past the end", Desc: gather(1, 3, 4, 2, backward, true), Inputs: values{index: {0, 3}}},
			Case{Name: "before the start", Desc: gather(1, 3, 1, 2, backward, true), Inputs: values{index: {-4, 0}}},
			Case{Name: "negative without wrap", Desc: gather(2, 3, 4, 2, backward, false), Inputs: values{index: {1, -1}}},
			Case{Name: "past 32 bits", Desc: gather(1, 3, 4, 1, backward, false), Inputs: values{index: {1 << 32}}},
			Case{Name: "skewed", Desc: gather(1, 300, 40, 6000, backward, false), Inputs: values{index: {0, 0, 0, 7, 0, 299, 0}}},
			Case{Desc: gather(1, 3000, 96, 2500, backward, false)},
			Case{Desc: gather(1, 70000, 1, 40000, backward, true)},
			Case{Desc: gather(60, 900, 1, 2000, backward, true)})
	}
	return cases
}

func drawGather(t *rapid.T) Case {
	d := op.Gather{
		Type: anyType(t), IndexType: oneOf(t, op.Int32, op.Int64), MatchOuter: oneIn(t, 3), Wrap: oneIn(t, 2),
		Outer: size(t, 6), Length: size(t, 70), Block: oneOf(t, 1, size(t, 150)), Count: size(t, 90), Misaligned: misaligned(t, 3),
	}
	if d.Type.IsFloat() && !oneIn(t, 3) {
		d.Backward, d.Accumulate, d.Unordered = true, oneIn(t, 2), oneIn(t, 3)
	}
	return Case{Desc: d}
}
