package optest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyCachedAttention] = suite{chosen: cachedCases, draw: drawCached, draws: 70, outliers: 15}
}

// CachedAttention returns a problem with pages of 64 positions, whose q, k and v are cut from one projection.
// CachedCase fills in the sequences and the pages.
func CachedAttention(t, cacheType op.DType, tokens, heads, keyHeads, width int) op.CachedAttention {
	row := (heads + 2*keyHeads) * width
	return op.CachedAttention{
		Type: t, CacheType: cacheType, Tokens: tokens, Heads: heads, KeyHeads: keyHeads, Width: width,
		PageLength: 64, Rows: [3]int{row, row, row}, Scale: float32(4 / math.Sqrt(float64(width))),
	}
}

// CachedCase returns a case with a sequence for each length. The counts may be nil. Its pages are distinct and
// shuffled. Padding tokens and the rows that no query sees hold NaN, and unused entries of the table are out of range.
func CachedCase(d op.CachedAttention, lengths, counts []int) Case {
	d.Sequences, d.HasCounts, d.Pages = len(lengths), counts != nil, 1
	if counts == nil {
		counts = slices.Repeat([]int{d.Tokens}, d.Sequences)
	}
	entries := func(s int) (first, end int) {
		if counts[s] == 0 {
			return 0, 0
		}
		return d.FirstSeen(lengths[s]) / d.PageLength, op.CeilDiv(lengths[s]+counts[s], d.PageLength)
	}
	for s, length := range lengths {
		first, end := entries(s)
		d.Pages, d.TableLength = d.Pages+end-first, max(d.TableLength, op.CeilDiv(length+counts[s], d.PageLength), 1)
	}
	random := rand.New(rand.NewPCG(3, 4))
	inputs := values{op.CachedLengths: asFloats(lengths), op.CachedCounts: asFloats(counts)}
	draw := func(operand, start, count, total int) {
		if inputs[operand] == nil {
			inputs[operand] = slices.Repeat([]float64{nan}, total)
		}
		for i := range count {
			inputs[operand][start+i] = 2*random.Float64() - 1
		}
	}
	pages, cacheSize := random.Perm(d.Pages), d.Pages*d.KeyHeads*d.PageLength*d.Width
	draw(op.CachedKeys, 0, 0, cacheSize)
	draw(op.CachedValues, 0, 0, cacheSize)
	for s, length := range lengths {
		table := make([]int, d.TableLength)
		for i := range table {
			if first, end := entries(s); i >= first && i < end {
				table[i], pages = pages[0], pages[1:]
			} else {
				table[i] = []int{-1, d.Pages, math.MaxInt32, math.MinInt32}[random.IntN(4)]
			}
		}
		inputs[op.CachedTable] = append(inputs[op.CachedTable], asFloats(table)...)
		for p := d.FirstSeen(length); p < length && counts[s] > 0; p++ {
			for h := range d.KeyHeads {
				start := ((table[p/d.PageLength]*d.KeyHeads+h)*d.PageLength + p%d.PageLength) * d.Width
				draw(op.CachedKeys, start, d.Width, cacheSize)
				draw(op.CachedValues, start, d.Width, cacheSize)
			}
		}
		for i, features := range []int{d.Heads * d.Width, d.KeyHeads * d.Width, d.KeyHeads * d.Width, d.Pairs, d.Pairs} {
			operand := []int{op.CachedQ, op.CachedK, op.CachedV, op.CachedCos, op.CachedSin}[i]
			draw(operand, s*d.Tokens*features, counts[s]*features, d.Sequences*d.Tokens*features)
		}
	}
	return Case{Name: fmt.Sprintf("%v after %v", d, lengths[:min(len(lengths), 4)]), Desc: d, Inputs: inputs}
}

func asFloats(numbers []int) []float64 {
	floats := make([]float64, len(numbers))
	for i, n := range numbers {
		floats[i] = float64(n)
	}
	return floats
}

var cachedTypes = []op.DType{op.Float32, op.Float16, op.BFloat16}

// cachedPairs are the types that language models use: the operands' and then the cache's.
var cachedPairs = [][2]op.DType{{op.Float32, op.Float16}, {op.BFloat16, op.BFloat16}, {op.Float32, op.Float32}}

func cachedCases() []Case {
	return slices.Concat(cachedKnownCases(), cachedModelCases(), cachedOutlierCases(), cachedIndexCases())
}

func cachedKnownCases() []Case {
	// With keys of 0, each result is the mean of the values that its query sees.
	d := CachedAttention(op.Float32, op.Float32, 2, 1, 1, 1)
	d.Sequences, d.Pages, d.PageLength, d.TableLength = 1, 2, 2, 2
	inputs := values{op.CachedK: {0}, op.CachedV: {3.5, 8}, op.CachedKeys: {0}, op.CachedValues: {nan, 9, 1, nan}, op.CachedTable: {1, 0}, op.CachedLengths: {1}}
	means := Case{Name: "means", Desc: d, Inputs: inputs, Want: values{op.CachedY: {2.25, 12.5 / 3}, op.CachedValues: {8, 9, 1, 3.5}}}
	d.Window = 2
	window := Case{Name: "means in a window", Desc: d, Inputs: inputs, Want: values{op.CachedY: {2.25, 5.75}}}

	// The key (1, 7) is normed to (0.2, 1.4), weighted to (0.5, 14), and given a quarter turn.
	d = CachedAttention(op.Float32, op.Float32, 1, 1, 1, 2)
	d.Sequences, d.Pages, d.PageLength, d.TableLength, d.Normed, d.Pairs = 1, 1, 1, 1, true, 1
	turned := Case{Name: "a normed and turned key", Desc: d, Want: values{op.CachedKeys: {-14, 0.5}}, Inputs: values{
		op.CachedK: {1, 7}, op.CachedKeyNorm: {2.5, 10}, op.CachedCos: {0}, op.CachedSin: {1},
	}}

	overflow := CachedCase(CachedAttention(op.Float32, op.Float16, 1, 1, 1, 64), []int{5}, nil)
	overflow.Name, overflow.Want = "a key too large for float16", values{op.CachedY: {nan}}
	overflow.Inputs[op.CachedQ], overflow.Inputs[op.CachedK][7] = []float64{1}, -65520
	return []Case{means, window, turned, overflow}
}

func cachedModelCases() (cases []Case) {
	add := func(d op.CachedAttention, counts []int, lengths ...int) {
		cases = append(cases, CachedCase(d, lengths, counts))
	}
	for i, heads := range [][3]int{{9, 3, 64}, {8, 2, 128}, {7, 1, 64}, {2, 2, 80}, {4, 2, 96}, {4, 1, 256}, {16, 1, 64}, {8, 1, 128}, {5, 1, 32}, {12, 2, 64}} {
		for j, types := range cachedPairs {
			d := CachedAttention(types[0], types[1], 1, heads[0], heads[1], heads[2])
			d.Pairs, d.Interleaved, d.Normed, d.Epsilon = d.Width/2, i%3 == 0, i%2 == 1, 1e-6
			switch (i + j) % 3 {
			case 0:
				add(d, []int{1, 1, 0, 1, 1}, 0, 63, 17, 64, 130)
			case 1:
				add(d, nil, 300+i)
			default:
				d.Window = []int{20, 100}[i%2]
				add(d, nil, 5, 127, 1000)
			}
			if d.Tokens = []int{70, 3, 33}[(i+j)%3]; i < 6 {
				add(d, []int{d.Tokens, d.Tokens / 2}, []int{0, 61, 128}[j], 40)
			}
		}
	}
	for _, t := range cachedTypes {
		for _, cacheType := range cachedTypes {
			d := CachedAttention(t, cacheType, 1, 4, 2, 64)
			d.Pairs, d.SoftCap = 8, 1.5
			add(d, nil, 77)
			d.Tokens = 20
			add(d, []int{20, 0, 1}, 50, 64, 0)
		}
	}
	for _, types := range cachedPairs {
		d := CachedAttention(types[0], types[1], 1, 4, 1, 64)
		add(d, nil, 3000)
		add(d, nil, 2047, 2)
		d.Tokens = 5
		add(d, nil, 1500)
		d.Tokens, d.Heads = 200, 2
		add(d, nil, 0)
		d.Window = 70
		add(d, nil, 190)

		d = CachedAttention(types[0], types[1], 1, 4, 2, 64)
		d.TableLength = 2048 // A table may be far longer than its sequences.
		add(d, nil, 200, 0)
		d.TableLength, d.PageLength = 1, 333
		add(d, nil, 332, 100)
		d.Tokens = 40
		add(d, nil, 293, 7)

		// Scores that are far apart overflow unless their peak is subtracted.
		d = CachedAttention(types[0], types[1], 1, 2, 1, 16)
		d.Scale = 1
		for _, d.Tokens = range []int{1, 24} {
			c := CachedCase(d, []int{150}, nil)
			c.Name, c.Inputs[op.CachedQ] = "large scores, "+c.Name, []float64{64, -32, 16, 0, -64}
			cases = append(cases, c)
		}

		for _, d.Tokens = range []int{1, 24} {
			c := CachedCase(d, []int{130, 128}, nil)
			copy(c.Inputs[op.CachedTable][3:5], c.Inputs[op.CachedTable])
			c.Name = "a shared prompt, " + c.Name
			cases = append(cases, c)
		}
	}
	return cases
}

// cachedOutlierCases put outliers in a new token that the earlier queries do not see, nor, with a window, the last ones.
func cachedOutlierCases() (cases []Case) {
	for i, types := range cachedPairs {
		for j, tokens := range []int{4, 50} {
			for k, operand := range []int{op.CachedQ, op.CachedK, op.CachedV} {
				d := CachedAttention(types[0], types[1], tokens, 4, 2, 64)
				d.Window = (i + k) % 2 * tokens / 4
				element := []int{tokens / 2 * d.Operands()[operand].Shape[1]}
				for _, value := range []float64{nan, []float64{inf, -inf, noData}[(i+j+k)%3]} {
					cases = append(cases, CachedCase(d, []int{45}, nil).With("a middle token", Outlier{operand, element, value}))
				}
			}
		}
	}
	return cases
}

func cachedIndexCases() (cases []Case) {
	for _, types := range cachedPairs {
		for _, tokens := range []int{1, 20} {
			add := func(name string, operand, element, value int) {
				c := CachedCase(CachedAttention(types[0], types[1], tokens, 2, 1, 64), []int{3, 128}, []int{1, tokens})
				c.Name, c.Inputs[operand][element] = name+", "+c.Name, float64(value)
				cases = append(cases, c)
			}
			add("a negative count", op.CachedCounts, 0, -1)
			add("too large a count", op.CachedCounts, 1, tokens+1)
			add("a negative length", op.CachedLengths, 1, -1)
			add("a length past the table", op.CachedLengths, 1, 3*64-tokens+1)
			add("the largest length", op.CachedLengths, 0, math.MaxInt32)
			add("a negative page to read", op.CachedTable, 4, -1)
			add("too large a page to write", op.CachedTable, 5, 5)
		}
	}
	return cases
}

func drawCached(t *rapid.T) Case {
	keyHeads, width := between(t, 1, 3), oneOf(t, size(t, 40), size(t, 40), size(t, 256), 64, 128)
	types := oneOf(t, oneOf(t, cachedPairs...), [2]op.DType{oneOf(t, cachedTypes...), oneOf(t, cachedTypes...)})
	d := CachedAttention(types[0], types[1], oneOf(t, 1, size(t, 6), size(t, 50)), keyHeads*oneOf(t, between(t, 1, 4), between(t, 1, 16)), keyHeads, width)
	d.Tokens = min(d.Tokens, op.CeilDiv(20000, d.Heads*d.Width))
	d.PageLength, d.Window = oneOf(t, 64, 64, 16, size(t, 100)), oneOf(t, 0, 0, size(t, 20), size(t, 150))
	d.SoftCap, d.Misaligned = oneOf[float32](t, 0, 0, 0, 2, 50), misaligned(t, op.CachedSin+1)
	if d.Normed = oneIn(t, 3); d.Normed {
		d.Epsilon = oneOf[float32](t, 1e-6, 0.1)
	}
	if d.Pairs = oneOf(t, 0, width/2, between(t, 0, width/2)); d.Pairs > 0 {
		d.Interleaved = oneIn(t, 2)
	}
	if oneIn(t, 2) {
		for i, heads := range []int{d.Heads, keyHeads, keyHeads} {
			d.Rows[i] = heads*width + oneOf(t, 0, 0, 1, 8)
		}
	}
	var lengths, counts []int
	hasCounts := oneIn(t, 2)
	for range between(t, 1, 3) {
		if lengths = append(lengths, oneOf(t, 0, size(t, 70), size(t, 260))); hasCounts {
			counts = append(counts, oneOf(t, d.Tokens, between(t, 0, d.Tokens)))
		}
	}
	return CachedCase(d, lengths, counts)
}
