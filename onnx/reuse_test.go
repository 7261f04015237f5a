package onnx_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

// manyOutputs has a computed output that later nodes read, two views of it, its input, and a shape.
func manyOutputs() []byte {
	var g graph
	x := g.Input("x", f32, -1, 3)
	y := g.Op("Neg", nil, x)
	g.Output("y", y, f32, -1, 3)
	g.Output("turned", g.Op("Transpose", nil, y), f32, 3, -1)
	z := g.Op("Add", nil, y, y)
	g.Output("z", z, f32, -1, 3)
	g.Output("last", g.Op("Mul", nil, z, x), f32, -1, 3)
	g.Output("same", x, f32, -1, 3)
	g.Output("shape", g.Op("Shape", nil, x), tenon.Int64, 2)
	return g.Model(17)
}

func TestRunIntoReusesTheCallersMemory(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model, plain := parse(t, dev, manyOutputs()), parse(t, dev, manyOutputs(), onnx.WithReplayLimit(0))
		outputs := arrays{"last": {Data: make([]byte, 25)[1:]}} // It is not aligned.
		var earlier, earlierWant arrays
		for i, rows := range []int{2, 2, 2, 2, 4000, 4000, 4000, 2, 0, 0, 0} {
			inputs := arrays{"x": arrayOf(f32, []int{rows, 3}, float64(i), 1, 2, 3, 4)}
			before, want := maps.Clone(outputs), must(plain.Run(t.Context(), inputs))(t)
			must(0, model.RunInto(t.Context(), inputs, outputs))(t)
			for name, a := range want {
				must(0, difference(outputs[name], a, 0, 0))(t)
				if old := before[name].Data; rows > 0 && len(old) >= len(a.Data) && &old[0] != &outputs[name].Data[0] {
					t.Errorf("run %d gave %s new memory", i, name)
				}
			}
			fresh := must(model.Run(t.Context(), inputs))(t)
			for name, a := range earlierWant { // Later runs leave the arrays of Run alone.
				must(0, difference(earlier[name], a, 0, 0))(t)
			}
			earlier, earlierWant = fresh, want
		}
	})
}

func TestRunIntoRefusesUnsafeOutputs(t *testing.T) {
	model := parse(t, devicetest.Open(t, "cpu"), manyOutputs())
	x, other := filled(1, 2, 3), filled(1, 4, 3)
	for want, outputs := range map[string]arrays{
		"is nil": nil, `no output "w"`: {"w": other}, `with the input "x"`: {"y": x}, `"y" and "z" share`: {"y": other, "z": {Data: other.Data[24:]}},
	} {
		if err := model.RunInto(t.Context(), arrays{"x": x}, outputs); !errors.Is(err, onnx.ErrInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if !slices.Equal(x.Data, filled(1, 2, 3).Data) {
		t.Error("the input has changed")
	}
}
