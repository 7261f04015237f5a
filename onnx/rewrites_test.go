package onnx_test

import (
	"reflect"
	"testing"

	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

func TestRewritesSayWhyTheyDeclined(t *testing.T) {
	var g graph
	x, filter, ones := g.Input("x", f32, 1, 2, 3, 3), g.Constant(noise(2, 2, 1, 1)), g.Constant(filled(1, 2))
	normalize := func(x, name string) string {
		g.Node("BatchNormalization", nil, []string{x, ones, ones, ones, ones}, name)
		return name
	}
	shared := g.Op("Conv", nil, normalize(g.Op("Conv", nil, x, filter), "folded"), filter)
	sum := g.Op("Add", nil, normalize(shared, "kept"), normalize(shared, "kept too"))
	g.Output("sum", sum, f32, 1, 2, 3, 3)
	g.Node("Mul", nil, []string{x, g.Op("Sigmoid", nil, x)}, "gated")
	g.Output("y", g.Op("Floor", nil, "gated"), f32, 1, 2, 3, 3)
	want := []onnx.Rewrite{
		{Name: "fuse gated activation", Declined: []onnx.Refusal{{Reason: "the rounding of its result matters to a later node", Count: 1, First: "gated"}}},
		{Name: "fold batch norm", Declined: []onnx.Refusal{{Reason: "another node reads the convolution's result", Count: 2, First: "kept"}}, Applied: 1},
	}
	if got := parse(t, devicetest.Open(t, "cpu"), g.Model(17)).Info().Rewrites; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
