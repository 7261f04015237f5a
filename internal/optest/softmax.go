package optest

import (
	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilySoftmax] = suite{chosen: softmaxCases, draw: drawSoftmax, draws: 60, outliers: 20}
}

func softmaxCases() []Case {
	var cases []Case
	for _, log := range []bool{false, true} {
		rows := func(rows, length int) op.Softmax {
			return op.Softmax{Type: op.Float32, Rows: rows, Length: length, Log: log}
		}
		cases = append(cases,
			Case{Name: "all -Inf", Desc: rows(2, 40), Inputs: values{op.SoftmaxX: {-inf}}, Want: values{op.SoftmaxY: {nan}}},
			Case{Name: "some -Inf", Desc: rows(3, 41), Inputs: values{op.SoftmaxX: {-inf, -inf, 1, 2}}},
			Case{Name: "NaN and +Inf", Desc: rows(3, 3), Inputs: values{op.SoftmaxX: {1, nan, 2, 0, inf, 1, 1, 2, 3}}},
			Case{Name: "large", Desc: rows(2, 3), Inputs: values{op.SoftmaxX: {10000, 10001, 9999, -10000, -10001, -9000}}},
			Case{Name: "near certain", Desc: rows(3, 3), Inputs: values{op.SoftmaxX: {0, -30, -31, -20, 5, -inf, -40, 2, 2}}},
			Case{Name: "tied peaks", Desc: rows(2, 70001), Inputs: values{op.SoftmaxX: {1, 3, -2, 3, 0}}},
			Case{Desc: rows(2, 70001), Spread: 80},
			Case{Desc: rows(3, 50257), Spread: 8}, Case{Desc: rows(2000, 128), Spread: 8})
	}
	return cases
}

func drawSoftmax(t *rapid.T) Case {
	d := op.Softmax{
		Type: floatType(t), Rows: size(t, 20), Length: size(t, oneOf(t, 70, 1500)),
		Log: oneIn(t, 2), Backward: oneIn(t, 2), Misaligned: misaligned(t, 3),
	}
	if d.Backward {
		return Case{Desc: d}
	}
	return Case{Desc: d, Spread: 5}
}

func init() {
	suites[op.FamilyCrossEntropy] = suite{chosen: crossEntropyCases, draw: drawCrossEntropy, draws: 40}
}

func crossEntropyCases() []Case {
	const logits, labels, count = op.CrossEntropyLogits, op.CrossEntropyLabels, op.CrossEntropyCount
	var cases []Case
	for _, backward := range []bool{false, true} {
		add := func(name string, rows, classes int, inputs values) {
			inputs[count] = []float64{float64(rows)}
			d := op.CrossEntropy{Type: op.Float32, LabelType: op.Int64, Rows: rows, Classes: classes, Backward: backward}
			cases = append(cases, Case{Name: name, Desc: d, Inputs: inputs, Spread: 4})
		}
		add("ignored rows", 9, 5, values{labels: {1, op.IgnoredLabel, 4}})
		add("all ignored", 2, 5, values{labels: {op.IgnoredLabel}})
		add("label too large", 3, 5, values{labels: {1, 5, 4}})
		add("label negative", 3, 5, values{labels: {1, -1, 4}})
		add("large logits", 2, 3, values{logits: {10000, 10001, 9999, -inf, 3, 2}, labels: {0, 2}})
		add("", 4, 50257, values{})
		add("", 5000, 10, values{})
	}
	return cases
}

func drawCrossEntropy(t *rapid.T) Case {
	d := op.CrossEntropy{
		Type: floatType(t), LabelType: oneOf(t, op.Int32, op.Int64), Rows: size(t, 70), Classes: size(t, oneOf(t, 20, 1200)),
		Backward: oneIn(t, 2), Misaligned: misaligned(t, 2),
	}
	return Case{Desc: d, Inputs: values{op.CrossEntropyCount: {float64(d.Rows)}, op.CrossEntropyLoss: {3}}, Spread: 3}
}

func init() {
	suites[op.FamilyWeightedCrossEntropy] = suite{chosen: weightedCrossEntropyCases, draw: drawWeightedCrossEntropy, draws: 30}
}

// weighted restates a case of a CrossEntropy, with weights that are positive.
func weighted(c Case, smoothing float64) Case {
	inputs := values{op.WeightedWeights: {0.5, 2, 1, 0.25, 3, 1.5, 0.75}}
	for from, to := range map[int]int{op.CrossEntropyLogits: op.WeightedLogits, op.CrossEntropyLabels: op.WeightedLabels} {
		if fixed, ok := c.Inputs[from]; ok {
			inputs[to] = fixed
		}
	}
	c.Desc, c.Inputs, c.Scalars = op.WeightedCrossEntropy(c.Desc.(op.CrossEntropy)), inputs, []float64{smoothing}
	return c
}

func weightedCrossEntropyCases() (cases []Case) {
	for _, c := range crossEntropyCases() {
		cases = append(cases, weighted(c, 0), weighted(c, 0.125))
	}
	for _, backward := range []bool{false, true} {
		d := op.CrossEntropy{Type: op.Float32, LabelType: op.Int32, Rows: 2, Classes: 70001, Backward: backward}
		cases = append(cases, weighted(Case{Desc: d, Spread: 4}, 0.5))
	}
	return cases
}

func drawWeightedCrossEntropy(t *rapid.T) Case {
	return weighted(drawCrossEntropy(t), oneOf(t, 0, 0.1, 1))
}

func init() { suites[op.FamilyRandom] = suite{chosen: randomCases, draw: drawRandom, draws: 8} }

func randomCases() []Case {
	return []Case{{Name: "counter past 32 bits", Desc: op.Random{Len: 100001}, Inputs: values{op.RandomState: {1<<40 + 5, 1<<32 - 7}}}}
}

func drawRandom(t *rapid.T) Case { return Case{Desc: op.Random{Len: size(t, 3000)}} }
