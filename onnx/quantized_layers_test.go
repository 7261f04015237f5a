package onnx_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/onnx"
)

// A quantizedGraph writes layers as a quantiser does. Its scales are powers of 2, so floats give the same numbers as integers.
type quantizedGraph struct {
	onnxbuild.Graph
	random *rand.Rand
	// apart makes an output of every value, and passes those of DequantizeLinear through an Add, so that nothing can fuse.
	apart bool
}

func (g *quantizedGraph) op(name string, a attributes, inputs ...string) string {
	y := g.Op(name, a, inputs...)
	if g.apart && name == "DequantizeLinear" {
		y = g.Op("Add", nil, y, g.number(0))
	}
	if g.apart {
		g.Output("all "+y, y, 0)
	}
	return y
}

func (g *quantizedGraph) number(v float32) string { return g.Constant(onnxbuild.Scalar(v)) }

func randomIntegers[T int8 | int32 | float32](g *quantizedGraph, shape ...int) tenon.Array {
	count := 1
	for _, size := range shape {
		count *= size
	}
	values := make([]T, count)
	for i := range values {
		values[i] = T(g.random.IntN(255) - 127)
	}
	return tenon.NewArray(values, shape...)
}

const activationStep = 0.25

func (g *quantizedGraph) rounded(x string, step float32, zero uint8) string {
	scale, at := g.number(step), g.Constant(onnxbuild.Scalar(zero))
	return g.op("DequantizeLinear", nil, g.op("QuantizeLinear", nil, x, scale, at), scale, at)
}

func (g *quantizedGraph) conv(x string, a attributes, filter ...int) string {
	scales, units := make([]float32, filter[0]), make([]float32, filter[0])
	for i := range scales {
		scales[i] = 1 / float32(int(256)<<(i%3))
		units[i] = scales[i] * activationStep
	}
	dequantized := func(codes tenon.Array, scales []float32) string {
		return g.op("DequantizeLinear", attributes{"axis": 0}, g.Constant(codes), g.Constant(tenon.NewArray(scales)))
	}
	return g.op("Conv", a, x, dequantized(randomIntegers[int8](g, filter...), scales), dequantized(randomIntegers[int32](g, filter[0]), units))
}

// vision has a stem, a depthwise layer, a residual, a gate, pooling and a concatenation.
func (g *quantizedGraph) vision(x string) string {
	same, q := attributes{"pads": []int{1, 1, 1, 1}}, func(x string, zero uint8) string { return g.rounded(x, activationStep, zero) }
	x = q(g.op("Relu", nil, g.conv(q(x, 120), same, 20, 3, 3, 3)), 0)
	x = q(g.op("MaxPool", attributes{"kernel_shape": []int{3, 3}, "strides": []int{2, 2}, "pads": []int{1, 1, 1, 1}, "ceil_mode": 1}, x), 0)
	wide := q(g.op("Abs", nil, q(g.conv(x, attributes{"pads": []int{1, 1, 1, 1}, "group": 20}, 20, 1, 3, 3), 128)), 3)
	gate := q(g.conv(q(g.op("GlobalMaxPool", nil, wide), 0), nil, 20, 20, 1, 1), 128)
	sum := q(g.op("Add", nil, q(g.conv(g.rounded(g.op("Mul", nil, wide, gate), activationStep, 128), nil, 20, 20, 1, 1), 100), q(g.conv(x, nil, 20, 20, 1, 1), 140)), 128)
	return g.conv(q(g.op("Concat", attributes{"axis": 1}, sum, x), 128), attributes{"group": 2}, 6, 20, 1, 1)
}

// dynamic rounds its input once for a product and a 1-D convolution. The latter has an int32 bias.
func (g *quantizedGraph) dynamic(x string) string {
	g.Node("DynamicQuantizeLinear", nil, []string{g.Op("Reshape", nil, x, g.Ints(2, 3, -1))}, "codes", "scale", "zero")
	scaled := func(sums string) string {
		return g.op("Mul", nil, g.op("Cast", attributes{"to": onnxbuild.Code(tenon.Float32)}, sums), g.op("Mul", nil, "scale", g.number(1./64)))
	}
	product := g.op("MatMulInteger", nil, "codes", g.Constant(randomIntegers[int8](g, 100, 100)), "zero", g.Constant(onnxbuild.Scalar[int8](9)))
	conv := g.op("ConvInteger", attributes{"pads": []int{2, 2}, "dilations": []int{2}}, "codes", g.Constant(randomIntegers[int8](g, 3, 3, 3)), "zero")
	y := g.op("Relu", nil, g.op("Add", nil, g.Constant(randomIntegers[float32](g, 100)), scaled(product)))
	return g.op("Add", nil, scaled(g.op("Add", nil, conv, g.Constant(randomIntegers[int32](g, 1, 3, 1)))), y)
}

// projections has three layers on one rounding, with a scale and a zero point for each tensor or for each column.
func (g *quantizedGraph) projections(x string) string {
	g.Node("DynamicQuantizeLinear", nil, []string{g.Op("Reshape", nil, x, g.Ints(2, 3, -1))}, "codes", "scale", "zero")
	var heads []string
	for i, width := range []int{16, 8, 24} {
		zero, scales := g.Constant(onnxbuild.Scalar(int8(i))), []string{"scale", g.number(float32(1+i) / 64)}
		if i == 1 {
			zero, scales = g.Constant(randomIntegers[int8](g, width)), []string{g.Constant(randomIntegers[float32](g, width)), "scale"}
		}
		sums := g.op("MatMulInteger", nil, "codes", g.Constant(randomIntegers[int8](g, 100, width)), "zero", zero)
		y := g.op("Mul", nil, g.op("Cast", attributes{"to": onnxbuild.Code(tenon.Float32)}, sums), g.op("Mul", nil, scales...))
		heads = append(heads, g.op("Reshape", nil, g.op("Add", nil, g.Constant(randomIntegers[float32](g, width)), y), g.Ints(2, 3, -1, 4)))
	}
	return g.op("Concat", attributes{"axis": 2}, heads...)
}

func quantizedModel(t *testing.T, dev *tenon.Device, apart bool, layers func(*quantizedGraph, string) string) (*onnx.Model, map[string]tenon.Array) {
	g := &quantizedGraph{random: rand.New(rand.NewPCG(3, 4)), apart: apart}
	g.Output("y", layers(g, g.Input("x", tenon.Float32, 2, 3, 10, 10)), tenon.Float32)
	pixels := tenon.Values[float32](randomIntegers[float32](g, 600))
	for i := range pixels {
		pixels[i] /= 5
	}
	return parse(t, dev, g.Model(21)), map[string]tenon.Array{"x": tenon.NewArray(pixels, 2, 3, 10, 10)}
}

func TestQuantizedLayersFuseAndKeepTheirNumbers(t *testing.T) {
	for name, c := range map[string]struct {
		layers  func(*quantizedGraph, string) string
		kernels int
	}{"vision": {(*quantizedGraph).vision, 6}, "dynamic": {(*quantizedGraph).dynamic, 2}, "projections": {(*quantizedGraph).projections, 1}} {
		t.Run(name, func(t *testing.T) {
			plain, inputs := quantizedModel(t, devicetest.Open(t, "cpu"), true, c.layers)
			want := must(plain.Run(t.Context(), inputs))(t)["y"]
			devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
				model, _ := quantizedModel(t, dev, false, c.layers)
				for range 3 {
					if err := difference(must(model.Run(t.Context(), inputs))(t)["y"], want, 1e-6, 1e-4); err != nil {
						t.Fatal(err)
					}
				}
				families := map[string]int{}
				for _, step := range must(model.Profile(t.Context(), inputs))(t) {
					for _, call := range step.Calls {
						families[call.Family]++
					}
				}
				if families["conv"] > 0 || families["integer-conv"] != c.kernels {
					t.Errorf("it launched %v, but should have %d integer kernels", families, c.kernels)
				}
			})
		})
	}
}

func TestProfileSaysWhyALayerRunsInFloats(t *testing.T) {
	model, inputs := quantizedModel(t, devicetest.Open(t, "cpu"), false, func(g *quantizedGraph, x string) string { return g.conv(x, nil, 4, 3, 1, 1) })
	steps := must(model.Profile(t.Context(), inputs))(t)
	if !slices.ContainsFunc(steps, func(s onnx.Step) bool {
		return strings.Contains(fmt.Sprint(s.Notes), "Conv runs in floats, as only one")
	}) {
		t.Errorf("no step says why: %+v", steps)
	}
}
