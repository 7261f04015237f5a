package optest

import (
	"pgregory.net/rapid"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	suites[op.FamilyExcite] = suite{chosen: exciteCases, draw: drawExcite, draws: 40, outliers: 20}
}

var hardGate = []float64{0.2, 0.5}

func exciteCases() []Case {
	// The mean is 2, so the hidden values are 8·2·0.25 − 3 = 1, and the gates are those of 1 plus the bias.
	known := op.Excite{Type: op.Float16, N: 1, Pixels: 3, Channels: 8, Hidden: 2, Activation: op.ReLU, HardGate: true, HasSqueezeBias: true, HasBias: true}
	cases := []Case{{
		Desc: known, Scalars: hardGate, Want: values{op.ExciteY: {0, 1, 2, 2}},
		Inputs: values{op.ExciteX: {2}, op.ExciteSqueeze: {0.25}, op.ExciteSqueezeBias: {-3}, op.ExciteWeights: {0.5}, op.ExciteBias: {-4, -1, 2, 9}},
	}}
	// These are blocks of MobileNetV3, EfficientNet and SE-ResNet.
	for i, s := range [][4]int{{2, 784, 72, 24}, {1, 196, 672, 168}, {18, 49, 960, 240}, {2, 3136, 96, 4}, {1, 49, 1152, 48}, {2, 49, 2048, 128}} {
		d := op.Excite{Type: op.Float16, N: s[0], Pixels: s[1], Channels: s[2], Hidden: s[3], HasSqueezeBias: true, HasBias: true, ConstWeights: true}
		if d.Activation, d.HardGate = op.SiLU, i < 3; d.HardGate {
			d.Activation = op.ReLU
		}
		cases = append(cases, Case{Desc: d, Scalars: hardGate})
	}
	return cases
}

// drawExcite draws only what a GPU's kernel takes, as nothing else has an algorithm.
func drawExcite(t *rapid.T) Case {
	return Case{Scalars: hardGate, Desc: op.Excite{
		Type: oneOf(t, op.Float16, op.Float16, op.BFloat16), N: between(t, 1, 3), Pixels: size(t, 400), Channels: 8 * size(t, 60), Hidden: size(t, 70),
		Activation: oneOf(t, op.Identity, op.ReLU, op.SiLU), HardGate: oneIn(t, 2), HasSqueezeBias: oneIn(t, 2), HasBias: oneIn(t, 2), ConstWeights: oneIn(t, 2),
	}}
}
