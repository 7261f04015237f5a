package optest

import (
	"math/rand/v2"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyPad] = suite{chosen: padCases, draw: drawPad, draws: 80, outliers: 5}
	suites[op.FamilyResample] = suite{chosen: resampleCases, draw: drawResample, draws: 80, outliers: 20}
	suites[op.FamilyGridSample] = suite{chosen: gridCases, draw: drawGrid, draws: 100}
	suites[op.FamilyScatter] = suite{chosen: scatterCases, draw: drawScatter, draws: 80, outliers: 20}
}

func padCases() (cases []Case) {
	pad := func(t op.DType, mode op.PadMode, axes ...op.PadAxis) op.Pad {
		d := op.Pad{Type: t, Mode: mode, Rank: len(axes), HasValue: mode == op.PadConstant}
		copy(d.Axes[:], axes)
		return d
	}
	for mode, want := range [][]float64{{9, 9, 1, 2, 3, 9, 9, 9}, {3, 2, 1, 2, 3, 2, 1, 2}, {1, 1, 1, 2, 3, 3, 3, 3}, {2, 3, 1, 2, 3, 1, 2, 3}} {
		mode := op.PadMode(mode)
		cases = append(cases,
			Case{Desc: pad(op.Int16, mode, op.PadAxis{In: 3, Out: 8, Before: 2}), Inputs: values{op.PadX: {1, 2, 3}, op.PadValue: {9}}, Want: values{op.PadY: want}},
			Case{Desc: pad(op.Float32, mode, op.PadAxis{In: 40000, Out: 90000, Before: 35000})},
			Case{Desc: pad(op.Float64, mode, op.PadAxis{In: 2, Out: 4, Before: 1}, op.PadAxis{In: 17000, Out: 17000})})
	}
	reversed := pad(op.Uint8, op.PadReplicate, op.PadAxis{In: 3, Out: 3, Reversed: true})
	return append(cases, Case{Name: "reversed", Desc: reversed, Inputs: values{op.PadX: {1, 2, 3}}, Want: values{op.PadY: {3, 2, 1}}})
}

func drawPad(t *rapid.T) Case {
	d := op.Pad{Type: anyType(t), Rank: between(t, 1, 4), Mode: op.PadMode(between(t, 0, 3)), Misaligned: misaligned(t, 3)}
	d.HasValue = d.Mode == op.PadConstant && oneIn(t, 2)
	for i := range d.Rank {
		a := op.PadAxis{In: size(t, 5)}
		if i == d.Rank-1 {
			a.In = size(t, 50)
		}
		if a.Out = a.In; !oneIn(t, 3) {
			a.Before, a.Out, a.Reversed = between(t, -3, 6), max(a.In+between(t, -3, 8), 1), oneIn(t, 4)
		}
		d.Axes[i] = a
	}
	return Case{Desc: d}
}

// resampleCase gives a problem tables whose positions have from 0 to MostTaps taps, at any sources.
func resampleCase(d op.Resample) Case {
	random, inputs := rand.New(rand.NewPCG(uint64(d.Outer), uint64(d.Inner))), values{}
	for i := range d.Axes {
		a, starts := &d.Axes[i], []float64{0}
		if d.Copies {
			a.MostTaps = 1
		}
		for position := range a.Out {
			if d.Copies || position == 0 || random.IntN(2) == 0 {
				a.Taps += a.MostTaps
			} else {
				a.Taps += random.IntN(a.MostTaps)
			}
			starts = append(starts, float64(a.Taps))
		}
		if inputs[op.ResampleStarts+i] = starts; a.In == 1 && a.Taps == 1 && d.Outer%2 == 1 {
			inputs[op.ResampleWeights+i] = []float64{1}
		}
	}
	return Case{Desc: d, Inputs: inputs}
}

// stretchCases enlarge planes, so that the taps of neighbouring columns lie together. With no taps, they copy.
func stretchCases(most int) (cases []Case) {
	for _, sizes := range [][2]int{{8, 16}, {23, 77}, {1100, 2500}} {
		in, out, taps := sizes[0], sizes[1], max(most, 1)
		var sources, starts []float64
		for position := range out {
			starts = append(starts, float64(len(sources)))
			for source := position * in / out; source < min(position*in/out+taps, in); source++ {
				sources = append(sources, float64(source))
			}
		}
		d := op.Resample{Type: op.Float32, Outer: 2, Inner: 1, Copies: most == 0, Axes: [2]op.ResampleAxis{
			{In: 2, Out: 3, Taps: 3, MostTaps: 1}, {In: in, Out: out, Taps: len(sources), MostTaps: taps},
		}}
		c := Case{Desc: d, Inputs: values{
			op.ResampleStarts: {0, 1, 2, 3}, op.ResampleSources: {0, 0, 1},
			op.ResampleStarts + 1: append(starts, float64(len(sources))), op.ResampleSources + 1: sources,
		}}
		cases = append(cases, c, c.With("a row's end", Outlier{op.ResampleX, []int{in - 1}, nan}))
	}
	return cases
}

func resampleCases() []Case {
	axis := func(in, out, most int) op.ResampleAxis { return op.ResampleAxis{In: in, Out: out, MostTaps: most} }
	halfway := op.ResampleAxis{In: 2, Out: 3, Taps: 4, MostTaps: 2}
	inputs := values{op.ResampleX: {0, 4, 8, 16}}
	for i := range 2 {
		inputs[op.ResampleStarts+i], inputs[op.ResampleSources+i] = []float64{0, 1, 3, 4}, []float64{0, 0, 1, 1}
		inputs[op.ResampleWeights+i] = []float64{1, 0.5, 0.5, 1}
	}
	cases := []Case{{
		Name: "halfway", Desc: op.Resample{Type: op.Float32, Outer: 1, Inner: 1, Axes: [2]op.ResampleAxis{halfway, halfway}},
		Inputs: inputs, Want: values{op.ResampleY: {0, 2, 4, 4, 7, 10, 8, 12, 16}},
	}}
	for most := range 5 {
		cases = append(cases, stretchCases(most)...)
	}
	for _, copies := range []bool{false, true} {
		for _, d := range []op.Resample{
			{Outer: 1, Inner: 1, Axes: [2]op.ResampleAxis{axis(9, 40, 2), axis(900, 2500, 2)}},
			{Outer: 3, Inner: 2500, Axes: [2]op.ResampleAxis{axis(7, 20, 6), axis(1, 1, 1)}},
			{Outer: 2, Inner: 64, Axes: [2]op.ResampleAxis{axis(9, 19, 2), axis(20, 41, 2)}},
			{Outer: 1001, Inner: 1, Axes: [2]op.ResampleAxis{axis(1, 1, 1), axis(30, 70, 4)}},
		} {
			d.Type, d.Copies = op.Float32, copies
			cases = append(cases, resampleCase(d))
		}
	}
	return cases
}

func drawResample(t *rapid.T) Case {
	d := op.Resample{Type: floatType(t), Outer: size(t, 9), Inner: oneOf(t, 1, size(t, 40)), Copies: oneIn(t, 3), Misaligned: misaligned(t, 2)}
	if d.Copies {
		d.Type = anyType(t)
	}
	for i := range d.Axes {
		if d.Axes[i] = (op.ResampleAxis{In: 1, Out: 1, MostTaps: 1}); !oneIn(t, 4) {
			d.Axes[i] = op.ResampleAxis{In: size(t, 12), Out: size(t, 20), MostTaps: oneOf(t, 1, 2, 2, 4, 9)}
		}
	}
	return resampleCase(d)
}

func gridCases() (cases []Case) {
	line := func(taps int, mode op.PadMode, want ...float64) Case {
		d := op.GridSample{Type: op.Float32, N: 1, Channels: 1, Points: 6, Axes: 1, In: [op.MaxGridAxes]int{3}, Taps: taps, Mode: mode, AlignCorners: true}
		return Case{Desc: d, Inputs: values{op.GridX: {2, 4, 8}, op.GridPoints: {-1.5, -0.5, 0.5, 2, inf, nan}}, Want: values{op.GridY: want}}
	}
	cases = []Case{
		line(2, op.PadConstant, 1, 3, 6, 0, 0, nan), line(2, op.PadReplicate, 2, 3, 6, 8, 8, nan),
		line(2, op.PadReflect, 3, 3, 6, 4, nan, nan), line(1, op.PadConstant, 2, 2, 8, 0, 0, nan),
	}
	for pass := range op.GridPointGrad + 1 {
		for _, last := range []bool{false, true} {
			cases = append(cases, Case{Spread: 1.2, Desc: op.GridSample{
				Pass: pass, Type: op.Float64, N: 2, Channels: 19, Points: 1500, Axes: 2, In: [op.MaxGridAxes]int{20, 17},
				Taps: 2, Mode: op.PadReplicate, ChannelsLast: last,
			}})
		}
	}
	return cases
}

func drawGrid(t *rapid.T) Case {
	d := op.GridSample{
		Pass: op.GridPass(between(t, 0, 2)), Type: oneOf(t, op.Float32, op.Float64), N: size(t, 3), Channels: size(t, 20), Points: size(t, 90),
		Axes: between(t, 1, 3), Taps: oneOf(t, 1, 2, 4), Mode: op.PadMode(between(t, 0, 2)), AlignCorners: oneIn(t, 2), ChannelsLast: oneIn(t, 2),
	}
	for i := range d.Axes {
		d.In[i] = size(t, 6)
	}
	c := Case{Desc: d, Spread: oneOf(t, 1, 1.5, 4)}
	if operand := [...]int{op.GridX, op.GridY, op.GridX}[d.Pass]; oneIn(t, 4) {
		return c.With("element 0", Outlier{operand, []int{0}, oneOf(t, nan, inf, 1e8)})
	}
	return c
}

func scatterCases() (cases []Case) {
	const data, index, updates = op.GatherData, op.GatherIndex, op.GatherOut
	for combine, want := range [][]float64{{-7, 3, 4}, {0, 3, 9}, {-70, 3, 20}, {5, 3, 5}, {-7, 3, 4}, {0, 3, 4}, {-1, 3, 4}} {
		d := op.Scatter{Type: op.Int64, IndexType: op.Int32, Outer: 1, Length: 3, Block: 1, Count: 3, Wrap: true, Combine: op.Combine(combine)}
		cases = append(cases, Case{Desc: d, Inputs: values{data: {2, 3, 5}, index: {0, -1, 0}, updates: {5, 4, -7}}, Want: values{data: want}})
	}
	scatter := func(outer, length, block, count int, combine op.Combine) op.Scatter {
		return op.Scatter{Type: op.Float32, IndexType: op.Int64, Outer: outer, Length: length, Block: block, Count: count, Combine: combine}
	}
	return append(cases,
		Case{Name: "past the end", Desc: scatter(1, 3, 4, 2, op.CombineReplace), Inputs: values{index: {0, 3}}},
		Case{Name: "negative without wrap", Desc: scatter(2, 3, 1, 2, op.CombineMax), Inputs: values{index: {1, -1}}},
		Case{Desc: scatter(1, 70000, 1, 40000, op.CombineReplace)},
		Case{Desc: scatter(2, 30, 1100, 40, op.CombineMin)},
		Case{Desc: scatter(300, 90, 1, 200, op.CombineMax)})
}

func drawScatter(t *rapid.T) Case {
	d := op.Scatter{
		Type: anyType(t), IndexType: oneOf(t, op.Int32, op.Int64), MatchOuter: oneIn(t, 2), Wrap: oneIn(t, 2), Misaligned: misaligned(t, 3),
		Outer: size(t, 6), Length: size(t, 70), Block: oneOf(t, 1, size(t, 50)), Count: size(t, 40),
	}
	if oneIn(t, 3) {
		return Case{Desc: d}
	}
	if d.Type, d.Combine = d.Type.Wide(), op.Combine(between(t, 1, 4)); d.Type.IsFloat() {
		return Case{Desc: d}
	}
	if d.Combine = op.Combine(between(t, 1, 6)); d.Combine == op.CombineProduct {
		return Case{Desc: d, Inputs: values{op.GatherOut: {1, 2, 3, 1, 1}}} // The reference is exact only for small products.
	}
	return Case{Desc: d}
}
