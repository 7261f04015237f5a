package optest

import (
	"slices"

	"github.com/tenon/tenon/internal/op"
)

func convOutlierCases() []Case { return append(winogradOutlierCases(), libraryOutlierCases()...) }

// libraryOutlierCases are layers that some of cuDNN's engines get wrong.
func libraryOutlierCases() (cases []Case) {
	add := func(d op.Conv, operand int, value float64) {
		last := d.Operands()[operand].Len() - 1
		cases = append(cases, Case{Desc: d}.With("the ends", Outlier{operand, []int{0, last}, value}))
	}
	add(Convolution(op.ConvForward, op.Float16, 2, 32, 32, 8, Square(10, 3, 1, 1)), op.ConvX, nan)
	add(Convolution(op.ConvInputGrad, op.Float16, 2, 32, 32, 8, Square(10, 3, 1, 1)), op.ConvY, nan)
	add(Convolution(op.ConvForward, op.Float16, 2, 8, 8, 1, Square(11, 3, 2, 1)), op.ConvX, -inf)
	add(Convolution(op.ConvFilterGrad, op.Float32, 2, 32, 32, 1, Square(12, 5, 1, 0)), op.ConvX, nan)
	add(Convolution(op.ConvFilterGrad, op.Float32, 2, 45, 45, 45, Square(8, 3, 1, 0)), op.ConvX, nan)
	return cases
}

// winogradOutlierCases are layers for the algorithms that mix neighbouring pixels.
func winogradOutlierCases() (cases []Case) {
	places := []struct {
		name   string
		ranges [][2]int
	}{
		{"one element", [][2]int{only(1), only(5), only(6), only(3)}},
		{"a corner", [][2]int{only(0), only(16), only(0), only(0)}},
		{"a pixel of each image", [][2]int{every, {2, 9}, only(8), only(8)}},
		{"a region", [][2]int{only(0), every, {0, 7}, {2, 8}}},
	}
	values, turn := outlierValues(op.Float32), 0
	for _, w := range []op.Window{Square(9, 3, 1, 1), Square(12, 3, 1, 0), Square(18, 4, 2, 1), Square(10, 5, 1, 2)} {
		for _, input := range []struct {
			pass    op.ConvPass
			operand int
		}{{op.ConvForward, op.ConvX}, {op.ConvInputGrad, op.ConvY}, {op.ConvFilterGrad, op.ConvX}, {op.ConvFilterGrad, op.ConvY}} {
			for _, place := range places {
				d := Convolution(input.pass, op.Float32, 2, 17, 20, 1, w)
				d.Accumulate, d.BiasGrad = turn%5 == 0, input.pass == op.ConvFilterGrad
				if !d.BiasGrad {
					d.HasBias, d.ConstFilter = turn%3 == 0, turn%7 < 3
				}
				elements := box(d.Operands()[input.operand].Dims(), place.ranges...)
				// Each place meets every value, over the layers.
				value := values[(turn+turn/len(places)*3)%len(values)]
				cases = append(cases, Case{Desc: d}.With(place.name, Outlier{input.operand, elements, value}))
				turn++
			}
		}
	}
	for _, value := range values {
		for pass, operand := range []int{op.ConvX, op.ConvY, op.ConvX} {
			c := Case{Desc: Convolution(op.ConvPass(pass), op.Float32, 1, 16, 32, 1, Square(8, 3, 1, 1))}
			cases = append(cases, c.With("a corner", Outlier{operand, []int{63}, value}))
			if pass != int(op.ConvFilterGrad) {
				cases = append(cases, c.With("the first tap", Outlier{op.ConvW, []int{9 * 20}, value}))
			}
			c.Inputs = map[int][]float64{operand: {0}}
			cases = append(cases, c.With("a corner among zeros", Outlier{operand, []int{63}, value}))
		}
	}
	// A filter with zeros makes an infinity NaN, and leaves no trace of a huge value.
	for _, value := range []float64{inf, noData} {
		d := Convolution(op.ConvForward, op.Float32, 1, 16, 16, 1, Square(8, 3, 1, 1))
		d.ConstFilter = true
		c := Case{Desc: d, Inputs: map[int][]float64{op.ConvW: {0, 1, 0, 1, -0.5, 1, 0, 1, 0}}}
		cases = append(cases, c.With("a pixel under a sparse filter", Outlier{op.ConvX, []int{27}, value}))
	}
	return cases
}

// attentionOutlierCases put outliers in tokens that some queries or keys do not meet.
func attentionOutlierCases() (cases []Case) {
	const queries, keys, used = 70, 100, 75
	shown := slices.Concat(slices.Repeat([]float64{1}, used), make([]float64, keys-used))
	added := slices.Concat(make([]float64, used), slices.Repeat([]float64{-inf}, keys-used))
	turn := 0
	for _, t := range []op.DType{op.Float32, op.BFloat16} {
		for _, backward := range []bool{false, true} {
			add := func(c Case, place string, operand int, tokens, features [2]int) {
				values := outlierValues(t)[:4]
				elements := box(c.Desc.Operands()[operand].Dims(), every, only(0), tokens, features)
				cases = append(cases, c.With(place, Outlier{operand, elements, values[(turn+turn/len(values))%len(values)]}))
				turn++
			}
			d := Attention(t, 1, 2, queries, keys, 64, true, backward)
			d.KVHeads, d.Offset = 1, used-queries
			causal := AttentionCase(d)
			d.Queries, d.Offset = 1, used-1
			decoding := AttentionCase(d)
			d.Queries, d.Causal, d.Offset, d.MaskType, d.MaskStrides = queries, false, 0, op.Bool, [4]int{0, 0, 0, 1}
			masked := AttentionCase(d)
			d.MaskType = t
			biased := AttentionCase(d)
			masked.Inputs, biased.Inputs = values{op.AttentionMask: shown}, values{op.AttentionMask: added}
			d.MaskType, d.MaskStrides = op.Bool, [4]int{0, 0, keys, 1}
			scattered := AttentionCase(d)
			for _, operand := range []int{op.AttentionK, op.AttentionV} {
				for _, c := range []Case{causal, decoding, masked, biased} {
					add(c, "the unused tokens", operand, [2]int{used, keys}, every)
				}
				add(causal, "one token", operand, only(40), only(3))
				add(scattered, "one token", operand, only(40), every)
			}
			if backward {
				for _, operand := range []int{op.AttentionQ, op.AttentionOutGrad} {
					add(causal, "one token", operand, only(20), only(3))
					add(scattered, "one token", operand, only(66), every)
				}
			}
		}
	}
	return cases
}
