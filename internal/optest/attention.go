package optest

import (
	"math"
	"slices"

	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

// Attention describes a pass over dense operands, with no mask.
func Attention(t op.DType, batch, heads, queries, keys, dim int, causal, backward bool) op.Attention {
	d := op.Attention{
		Type: t, Batch: batch, Heads: heads, KVHeads: heads, Queries: queries, Keys: keys, Dim: dim, ValueDim: dim,
		Causal: causal, SaveLSE: !backward, Backward: backward,
	}
	placeHeads(&d, denseHeads)
	return d
}

// AttentionCase gives a problem the usual scale, and has any dropout take a quarter of the weights.
func AttentionCase(d op.Attention) Case {
	return Case{Desc: d, Scalars: []float64{1 / math.Sqrt(float64(d.Dim)), 0.25, 4.0 / 3}}
}

func denseHeads(heads, tokens, dim int) op.HeadStrides {
	return op.HeadStrides{Batch: heads * tokens * dim, Head: tokens * dim, Token: dim}
}

// packedHeads places a third of a [batch, token, 3, head, feature] tensor.
func packedHeads(heads, tokens, dim int) op.HeadStrides {
	return op.HeadStrides{Batch: tokens * 3 * heads * dim, Head: dim, Token: 3 * heads * dim}
}

func placeHeads(d *op.Attention, place func(heads, tokens, dim int) op.HeadStrides) {
	all := func() (q, k, v, out op.HeadStrides) {
		return place(d.Heads, d.Queries, d.Dim), place(d.KVHeads, d.Keys, d.Dim), place(d.KVHeads, d.Keys, d.ValueDim), place(d.Heads, d.Queries, d.ValueDim)
	}
	if d.Q, d.K, d.V, d.Out = all(); d.Backward {
		d.QGrad, d.KGrad, d.VGrad, d.OutGrad = all()
	}
}

func init() {
	suites[op.FamilyAttention] = suite{chosen: attentionCases, draw: drawAttention, draws: 70, outliers: 20}
}

func attentionCases() []Case {
	const q, k, v, mask, out, lse = op.AttentionQ, op.AttentionK, op.AttentionV, op.AttentionMask, op.AttentionOut, op.AttentionLSE
	cases := []Case{
		{Name: "causal means", Desc: Attention(op.Float32, 1, 1, 3, 3, 1, true, false), Scalars: []float64{1},
			Inputs: values{q: {0}, v: {1, 2, 9}}, Want: values{out: {1, 1.5, 4}, lse: {0, math.Ln2, 1.098612}}},
		{Name: "two keys", Desc: Attention(op.Float32, 1, 1, 1, 2, 1, false, true), Scalars: []float64{0.5},
			Inputs: values{q: {3}, k: {0}, v: {1, 3}, out: {2}, lse: {math.Ln2}, op.AttentionOutGrad: {1}},
			Want:   values{op.AttentionKGrad: {-0.75, 0.75}, op.AttentionVGrad: {0.5}}},
	}
	add := func(name string, d op.Attention, inputs, want values) {
		c := AttentionCase(d)
		c.Name, c.Inputs, c.Want = name, inputs, want
		cases = append(cases, c)
	}
	for _, t := range []op.DType{op.Float32, op.BFloat16} {
		for _, backward := range []bool{false, true} {
			zeros := values{out: {0}, lse: {-inf}}
			if backward {
				zeros = values{op.AttentionQGrad: {0}, op.AttentionKGrad: {0}, op.AttentionVGrad: {0}}
			}
			d := Attention(t, 1, 2, 70, 150, 64, false, backward)
			d.MaskType, d.MaskStrides = op.Bool, [4]int{0, 0, 0, 1}
			add("all hidden", d, values{mask: {0}, lse: {-inf}}, zeros)
			d.MaskType = t
			add("all -Inf", d, values{mask: {-inf}, lse: {-inf}}, zeros)
			late := make([]float64, d.Keys)
			for j := range 140 {
				late[j] = -inf
			}
			add("the first blocks masked", d, values{mask: late}, nil)

			d = Attention(t, 1, 2, 200, 200, 64, true, backward)
			d.Offset = -130
			add("queries before every key", d, nil, nil)
			d = Attention(t, 2, 4, 1, 300, 64, true, backward)
			d.KVHeads, d.Offset = 2, 290
			add("one query of a cache", d, nil, nil)
			d = Attention(t, 2, 2, 300, 300, 64, true, backward)
			placeHeads(&d, packedHeads)
			add("packed", d, nil, nil)
			add("", Attention(t, 1, 1, 130, 700, 32, false, backward), nil, nil)
		}
		plain := Attention(t, 1, 2, 70, 150, 64, false, false)
		plain.Plain, plain.SaveLSE = true, false
		add("", plain, nil, nil)
		plain.MaskType, plain.MaskStrides = t, [4]int{0, 0, 0, 1}
		add("plain", plain, values{mask: {0.5, -inf, 0}}, nil)
		add("plain, all -Inf", plain, values{mask: {-inf}}, values{out: {nan}})
		for _, operand := range []int{k, v} {
			add("plain, with a NaN under -Inf", plain, values{mask: {0, -inf}, operand: slices.Concat(make([]float64, 64), slices.Repeat([]float64{nan}, 64))}, values{out: {nan}})
		}
		// The first query sees no key, the second has a score of NaN, and the third one of +Inf.
		guarded, rows := plain, make([]float64, 4*plain.Keys)
		guarded.Guarded, guarded.MaskType, guarded.MaskStrides = true, op.Float32, [4]int{0, 0, plain.Keys, 1}
		copy(rows, slices.Repeat([]float64{-inf}, plain.Keys))
		rows[plain.Keys+149], rows[2*plain.Keys+3], rows[3*plain.Keys+64] = nan, inf, -inf
		add("guarded", guarded, values{mask: rows}, nil)
		add("guarded, with a NaN among the values", guarded, values{mask: rows, v: append(slices.Repeat([]float64{1}, 63), nan)}, nil)
		add("large scores", Attention(t, 1, 1, 3, 200, 64, false, false), values{q: {16}, k: {8}}, nil)
	}
	return slices.Concat(cases, attentionBiasCases(), attentionOutlierCases())
}

// WithBias gives a problem a dense bias of the shape [shape..., Keys] and, in a backward pass, its gradient.
func WithBias(d op.Attention, t op.DType, shape [3]int) op.Attention {
	dense := op.Dense(t, shape[0], shape[1], shape[2], d.Keys)
	l, _ := dense.Broadcast([]int{d.Batch, d.Heads, d.Queries, d.Keys})
	if d.BiasType, d.BiasStrides = t, [4]int(l.Strides[:4]); d.Backward {
		d.BiasGrad = shape
	}
	return d
}

// attentionBiasCases have a bias, dropout or a correction.
func attentionBiasCases() (cases []Case) {
	const queries, keys, used = 70, 135, 101
	add := func(d op.Attention, inputs values) Case {
		c := AttentionCase(d)
		c.Inputs = inputs
		cases = append(cases, c)
		return c
	}
	unused := slices.Concat(make([]float64, used), slices.Repeat([]float64{-inf}, keys-used))
	for _, t := range []op.DType{op.Float32, op.BFloat16} {
		for _, backward := range []bool{false, true} {
			d := Attention(t, 2, 2, queries, keys, 64, false, backward)
			d.KVHeads, d.Dropout = 1, true
			add(d, values{op.AttentionState: {1<<40 + 5, 1<<32 - 70}})
			d.MaskType, d.MaskStrides, d.SaveCorrection = t, [4]int{keys, 0, 0, 1}, !backward
			for _, shape := range [][3]int{{2, 2, queries}, {2, 1, queries}, {2, 2, 1}, {1, 1, 1}} {
				add(WithBias(d, t, shape), nil)
			}
			d.Causal, d.Offset = true, 40
			c := add(WithBias(d, t, [3]int{1, 2, queries}), values{op.AttentionMask: unused})
			for _, operand := range []int{op.AttentionK, op.AttentionV} {
				cases = append(cases, c.With("the unused tokens", Outlier{operand, box([]int{2, 1, keys, 64}, every, every, [2]int{used, keys}, every), nan}))
			}
			cases = append(cases, c.With("the unused keys", Outlier{op.AttentionBias, box([]int{2, 2, queries, keys}, every, every, every, [2]int{used, keys}), nan}))

			d = Attention(t, 2, 4, 1, keys, 64, true, backward)
			d.KVHeads, d.Offset, d.Dropout = 2, 120, true
			c = add(WithBias(d, t, [3]int{1, 4, 1}), values{op.AttentionBias: unused})
			cases = append(cases, c.With("an unused token", Outlier{op.AttentionK, []int{64 * used}, nan}))
		}
		d := Attention(t, 1, 1, 3, keys, 64, false, false)
		d.MaskType, d.MaskStrides, d.SaveCorrection = t, [4]int{0, 0, 0, 1}, true
		for _, huge := range []float64{-0x1p30, -0x1p127} {
			c := AttentionCase(d)
			c.Name, c.Inputs = "a huge mask on a whole row", values{op.AttentionQ: {0}, op.AttentionMask: {huge}}
			c.Want = values{op.AttentionCorrection: {1.0 / keys}}
			cases = append(cases, c)
		}
	}
	return cases
}

func drawAttention(t *rapid.T) Case {
	// Each pair of head sizes costs a GPU a compilation.
	dims := oneOf(t, [2]int{64, 64}, [2]int{64, 64}, [2]int{32, 32}, [2]int{128, 128}, [2]int{21, 10})
	d := op.Attention{
		Type: floatType(t), Batch: between(t, 1, 2), KVHeads: between(t, 1, 2), Queries: size(t, 150), Keys: size(t, 150),
		Dim: dims[0], ValueDim: dims[1], Causal: oneIn(t, 2), Backward: oneIn(t, 2), Misaligned: misaligned(t, 10),
	}
	d.Heads, d.SaveLSE = d.KVHeads*oneOf(t, 1, 1, 2, 3), !d.Backward && oneIn(t, 2)
	// Every case must give the same bits twice, so an unordered one has too few blocks of keys to reorder.
	d.Unordered = d.Backward && d.Keys <= 64 && d.Group() == 1 && oneIn(t, 2)
	if d.Causal {
		d.Offset = oneOf(t, 0, 0, d.Keys-d.Queries, between(t, -20, 70))
	}
	gap := oneOf(t, 0, 0, 8, 1)
	placeHeads(&d, func(heads, tokens, dim int) op.HeadStrides {
		return oneOf(t, denseHeads, packedHeads)(heads, tokens, dim+gap)
	})
	if oneIn(t, 8) {
		d.K.Batch, d.V.Batch = 0, 0
	}
	if oneIn(t, 3) {
		d.MaskType = oneOf(t, op.Bool, op.Bool, d.Type, d.Type.Wide())
		mask := strided(t, d.MaskType, true, d.Batch, d.Heads, d.Queries, d.Keys)
		if d.MaskStrides = [4]int(mask.Strides[:4]); oneIn(t, 3) {
			d.MaskStrides = [4]int{d.Keys, 0, 0, 1}
		}
	}
	// Only one head size gets these, as each combination costs a GPU a compilation.
	if d.Dim == 64 && oneIn(t, 2) {
		d = WithBias(d, oneOf(t, d.Type, d.Type.Wide()), [3]int{oneOf(t, 1, d.Batch), oneOf(t, 1, d.Heads), oneOf(t, 1, d.Queries)})
	}
	d.Dropout, d.SaveCorrection = d.Dim == 64 && oneIn(t, 2), d.SaveLSE && oneIn(t, 2)
	c := AttentionCase(d)
	c.Scalars[0] *= oneOf(t, 1.0, 1, 3, -1)
	return c
}
