package onnx_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

func TestProjectionsShareOneProduct(t *testing.T) {
	const tokens, width = 3, 5
	var g graph
	x, want := noise(tokens, width), arrays{}
	xs := tenon.Values[float32](x)
	g.Input("x", f32, -1, width)
	for i, columns := range []int{16, 8, 24} {
		w, bias := noise(width, columns), filled(float32(i), columns)
		ws, ys := tenon.Values[float32](w), slices.Repeat([]float32{float32(i)}, tokens*columns)
		for at := range ys {
			for k := range width {
				ys[at] += xs[at/columns*width+k] * ws[k*columns+at%columns]
			}
		}
		name, sum := fmt.Sprint("y", i), g.Op("Add", nil, g.Constant(bias), g.Op("MatMul", nil, "x", g.Constant(w)))
		g.Output(name, g.Op("Reshape", nil, sum, g.Ints(0, -1, 4)), f32, -1, columns/4, 4)
		want[name] = tenon.NewArray(ys, tokens, columns/4, 4)
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, opset := range []int{9, 17} {
			model, products := parse(t, dev, g.Model(opset)), 0
			for name, got := range must(model.Run(t.Context(), arrays{"x": x}))(t) {
				must(0, difference(got, want[name], 0, 1e-6))(t)
			}
			for _, step := range must(model.Profile(t.Context(), arrays{"x": x}))(t) {
				if step.Operator == "MatMul+Add" {
					products++
				}
			}
			if products != 1 {
				t.Errorf("opset %d: there are %d products, want 1", opset, products)
			}
		}
	})
}
