package optest

import (
	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

// LayerNorm describes a pass with a weight and a bias, whose gradients overwrite.
func LayerNorm(t op.DType, rows, length int, backward bool) op.Norm {
	d := op.Norm{Type: t, WeightType: t.Wide(), Rows: rows, Length: length, Weight: true, Bias: !backward, Backward: backward}
	if backward {
		d.XGrad, d.WeightGrad, d.BiasGrad = op.Out, op.Out, op.Out
	}
	return d
}

func init() {
	suites[op.FamilyNorm] = suite{chosen: normCases, draw: drawNorm, draws: 80, outliers: 20}
}

func normCases() []Case {
	const x, weight, bias, y = op.NormX, op.NormWeight, op.NormBias, op.NormY
	rms := op.Norm{Type: op.Float32, WeightType: op.Float32, Rows: 1, Length: 2, RMS: true}
	cases := []Case{
		{Name: "layer", Desc: LayerNorm(op.Float32, 1, 2, false), Scalars: []float64{5},
			Inputs: values{x: {1, 5}, weight: {1, 2}, bias: {10, 20}}, Want: values{y: {9.333333, 21.333333}}},
		{Name: "rms", Desc: rms, Scalars: []float64{0}, Inputs: values{x: {1, 7}}, Want: values{y: {0.2, 1.4}}},
		{Name: "layer gradients", Desc: LayerNorm(op.Float32, 1, 2, true), Scalars: []float64{5},
			Inputs: values{x: {1, 5}, weight: {1, 2}, y: {1, 2}},
			Want:   values{op.NormXGrad: {-0.2777778, 0.2777778}, op.NormWeightGrad: {-0.6666667, 1.3333333}, op.NormBiasGrad: {1, 2}}},
	}
	for _, backward := range []bool{false, true} {
		add := func(name string, t op.DType, rows, length int, inputs values) {
			cases = append(cases, Case{Name: name, Desc: LayerNorm(t, rows, length, backward), Scalars: []float64{1e-5}, Inputs: inputs})
		}
		add("a large mean", op.Float32, 3, 64, values{x: {8191, 8193, 8190.5, 8193.5}})
		add("squares past float16", op.Float16, 3, 64, values{x: {300, -400, 500}})
		add("constant rows", op.Float32, 2, 32, values{x: {3}})
		add("NaN in one row", op.Float32, 3, 3, values{x: {1, 2, 4, 1, nan, 2, 0, 3, 1}})
		add("", op.Float32, 3, 20001, nil)
		add("", op.Float32, 3000, 64, nil)
		add("", op.BFloat16, 700, 384, nil)
	}
	return cases
}

func drawNorm(t *rapid.T) Case {
	d := op.Norm{
		Type: floatType(t), Rows: size(t, 40), Length: size(t, oneOf(t, 70, 1500)),
		RMS: oneIn(t, 2), Weight: !oneIn(t, 4), Backward: oneIn(t, 2), Misaligned: misaligned(t, 7),
	}
	d.WeightType = oneOf(t, d.Type, d.Type.Wide())
	if d.Backward {
		d.XGrad, d.BiasGrad = oneOf(t, op.Out, op.InOut), oneOf(t, op.Absent, op.Out, op.InOut)
		if d.Weight {
			d.WeightGrad = oneOf(t, op.Absent, op.Out, op.InOut)
		}
	} else {
		d.Bias = oneIn(t, 2)
	}
	// With very few values the variance may be near 0, and ε keeps the problem well conditioned.
	epsilon := 0.1
	if d.Length > 8 {
		epsilon = oneOf(t, 1e-5, 0.1)
	}
	return Case{Desc: d, Scalars: []float64{epsilon}}
}
