package onnx_test

import (
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

func TestSqueezeAndExcitationInHalfPrecision(t *testing.T) {
	const channels, hidden = 16, 6
	pool := func(g *graph, x string) string { return g.Op("GlobalAveragePool", nil, x) }
	meanOver := func(axes ...int) func(*graph, string) string {
		return func(g *graph, x string) string { return g.Op("ReduceMean", nil, x, g.Ints(axes...)) }
	}
	for name, c := range map[string]struct {
		mean         func(*graph, string) string
		silu, fuses  bool
		gate         string
		gateChannels int
	}{
		"MobileNetV3":     {meanOver(2, 3), false, true, "HardSigmoid", channels},
		"EfficientNet":    {pool, true, true, "Sigmoid", channels},
		"negative axes":   {meanOver(-1, -2), false, true, "Sigmoid", channels},
		"mean of rows":    {meanOver(2), false, false, "Sigmoid", channels},
		"one gate in all": {pool, false, false, "Sigmoid", 1},
	} {
		var g graph
		x := g.Op("Conv", nil, g.Input("x", f32, 2, 3, 5, 4), g.Constant(noise(channels, 3, 1, 1)))
		z := g.Op("Conv", nil, c.mean(&g, x), g.Constant(noise(hidden, channels, 1, 1)), g.Constant(noise(hidden)))
		if c.silu {
			z = g.Op("Mul", nil, z, g.Op("Sigmoid", nil, z))
		} else {
			z = g.Op("Relu", nil, z)
		}
		g.Output("y", g.Op("Mul", nil, x, g.Op(c.gate, nil, g.Op("Conv", nil, z, g.Constant(noise(c.gateChannels, hidden, 1, 1))))), f32, 2, channels, 5, 4)
		t.Run(name, func(t *testing.T) {
			devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
				inputs, half := arrays{"x": noise(2, 3, 5, 4)}, parse(t, dev, g.Model(18), onnx.WithHalf())
				want := must(parse(t, dev, g.Model(18)).Run(t.Context(), inputs))(t)
				for range 3 { // The last is a replay.
					must(0, difference(must(half.Run(t.Context(), inputs))(t)["y"], want["y"], 1e-2, 1e-2))(t)
				}
				steps := must(half.Profile(t.Context(), inputs))(t)
				if fused := slices.ContainsFunc(steps, func(s onnx.Step) bool { return s.Operator == "SqueezeExcite" }); fused != c.fuses {
					t.Errorf("fused is %v, want %v", fused, c.fuses)
				}
			})
		})
	}
}
