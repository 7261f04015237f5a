package onnx_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
)

// These tests have what onnx's reference cannot answer. The random cases are in testdata/cases/single_nodes.py.

func TestCornersOfSingleNodes(t *testing.T) {
	inf, labels := float32(math.Inf(1)), intsOf(0, 1)
	logs := reshapedTo(floatsOf(-inf, -1, -2, -3), 2, 2)
	line, cube := reshapedTo(floatsOf(10, 20, 30, 40), 1, 1, 4), reshapedTo(floatsOf(0, 1, 2, 3, 4, 5, 6, 7), 1, 1, 2, 2, 2)
	checkNodes(t, 29, []nodeCase{
		{"NegativeLogLikelihoodLoss", attributes{"ignore_index": 0}, []any{logs, labels, floatsOf(inf, 2)}, "float32[] [3]"},
		{"NegativeLogLikelihoodLoss", attributes{"ignore_index": 1 << 32, "reduction": "none"}, []any{logs, tenon.NewArray([]int32{1, 0})}, "float32[2] [1 2]"},
		{"SoftmaxCrossEntropyLoss", nil, []any{zerosOf(f32, 0, 3), intsOf()}, "float32[] [NaN]"},
		{"SoftmaxCrossEntropyLoss", attributes{"reduction": "sum"}, []any{zerosOf(f32, 0, 3), intsOf()}, "float32[] [0]"},
		{"LogCumSumExp", nil, []any{floatsOf(-inf, -inf, -1000, 1000, inf, inf)}, "float32[6] [-Inf -Inf -1000 1000 +Inf +Inf]"},
		{"Unique", nil, []any{floatsOf()}, "float32[0] []"},
		{"Unique", attributes{"axis": 0}, []any{zerosOf(f32, 3, 0)}, "float32[1 0] []"},
		{"Col2Im", nil, []any{tenon.NewArray([]bool{true, true, true, false}, 1, 2, 2), intsOf(1, 3), intsOf(1, 2)}, "bool[1 1 1 3] [1 1 0]"},
		{"DeformConv", nil, []any{line, filled(1, 1, 1, 1), reshapedTo(floatsOf(0.5, inf, -2, 0.75), 1, 1, 4)}, "float32[1 1 4] [15 0 10 10]"},
		{"DeformConv", attributes{"strides": []int{2, 2, 2}}, []any{cube, filled(1, 1, 1, 1, 1, 1), reshapedTo(floatsOf(1, 0.5, 0.25), 1, 3, 1, 1, 1)}, "float32[1 1 1 1 1] [5.25]"},
		{"Det", nil, []any{reshapedTo(floatsOf(1, 2, 2, 4, 0, 0, 0, 0, 0, 1, 1, 0), 3, 2, 2)}, "float32[3] [0 0 -1]"},
	})
}

func TestBadLabelsAndGroupsAreIndexErrors(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, index := range []int{-1, tenon.IgnoredLabel, 2} {
			for _, c := range []nodeCase{
				{op: "NegativeLogLikelihoodLoss", attributes: attributes{"ignore_index": 5}, inputs: []any{noise(1, 2), intsOf(index)}},
				{op: "SoftmaxCrossEntropyLoss", inputs: []any{noise(1, 2), intsOf(index)}},
				{op: "GroupedMatMul", inputs: []any{noise(1, 3), noise(2, 3, 4), reshapedTo(intsOf(index), 1, 1)}},
			} {
				data, inputs := c.model(29, false)
				if _, err := parse(t, dev, data).Run(t.Context(), inputs); !errors.Is(err, tenon.ErrIndex) {
					t.Errorf("%s at %d: got %v, want an ErrIndex", c.op, index, err)
				}
			}
		}
	})
}

// The node tests have no singular matrix, no tie and no NaN that is ignored, and use few of the forms of LinearAttention.
func TestGradientsAtCornersOfSingleNodes(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, s := range []sample{
			sampleOf("Det", 29, nil, reshapedTo(floatsOf(0, 1, 2, 0, 3, 5, 0, 4, 1), 3, 3)),
			sampleOf("SoftmaxCrossEntropyLoss", 29, attributes{"ignore_index": 7}, reshapedTo(floatsOf(1, 2, float32(math.NaN()), 0), 2, 2), intsOf(1, 7), floatsOf(2, 3)),
			sampleOf("LogCumSumExp", 29, nil, filled(1, 5)),
			sampleOf("GroupedMatMul", 29, attributes{"transB": 1}, noise(2, 3), noise(3, 2, 3), reshapedTo(intsOf(2, 0, 2, 2), 2, 2), noise(3, 2)),
			sampleOf("LinearAttention", 29, attributes{"q_num_heads": 1, "kv_num_heads": 1, "v_num_heads": 2},
				noise(1, 3, 2), noise(1, 3, 2), noise(1, 3, 2), noise(1, 2, 2, 1), noise(1, 3, 4), noise(1, 3, 1)),
		} {
			p := must(newProbe(t, parse(t, dev, s.data), s.inputs))(t)
			for name, x := range s.inputs {
				if x.Type == f32 && must(p.checkInputs(dev, name))(t) == 0 {
					t.Errorf("%s: no move of %s agrees with its gradient", s.name, name)
				}
			}
		}
	})
}

// share returns how many of an array's elements equal v, as a part of all.
func share(a tenon.Array, v float64) float64 {
	return float64(len(slices.DeleteFunc(tenon.Values[float64](a), func(x float64) bool { return x != v }))) / float64(a.Len())
}

func TestDropoutInTraining(t *testing.T) {
	const count = 4000
	var g graph
	inputs := []string{g.Input("x", f32, count), g.Constant(onnxbuild.Scalar[float32](0.75)), g.Constant(onnxbuild.Scalar(true))}
	g.Node("Dropout", attributes{"seed": 3}, inputs, "dropped", "kept")
	g.Output("y", "dropped", f32, count)
	g.Output("mask", "kept", tenon.Bool, count)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model, twin, x := parse(t, dev, g.Model(22)), parse(t, dev, g.Model(22)), arrays{"x": filled(2, count)}
		var last []byte
		for range 4 {
			got := must(model.Run(t.Context(), x))(t)
			if kept := share(got["y"], 8); math.Abs(kept-0.25) > 0.03 || math.Abs(kept+share(got["y"], 0)-1) > 1e-9 {
				t.Errorf("%v of the elements are 8, want about a quarter, and 0 for the others", kept)
			} else if !slices.Equal(tenon.Values[bool](got["y"]), tenon.Values[bool](got["mask"])) {
				t.Error("the mask is not that of the result")
			} else if slices.Equal(got["mask"].Data, last) {
				t.Error("two runs drew the same mask")
			} else if last = got["mask"].Data; !slices.Equal(must(twin.Run(t.Context(), x))(t)["mask"].Data, last) {
				t.Error("the same seed gave another series of masks")
			}
		}
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			inputs, free := asInputs(s, arrays{"x": filled(1, count)})
			defer free()
			y := model.Forward(s, inputs)["y"]
			want := devicetest.Values(s, y)
			if s.Backward(s.Sum(y)); !slices.Equal(devicetest.Values(s, s.Grad(inputs["x"])), want) {
				t.Error("the gradient is not the scaled mask")
			}
		})
	})
}

func TestBernoulliFollowsItsProbability(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for p, allowed := range map[float64]float64{0: 0, 0.25: 0.03, 1: 0} {
			data, inputs := nodeCase{op: "Bernoulli", attributes: attributes{"seed": 1.0}, inputs: []any{arrayOf(f32, []int{4000}, p)}}.model(22, false)
			if got := share(must(parse(t, dev, data).Run(t.Context(), inputs))(t)["y"], 1); math.Abs(got-p) > allowed {
				t.Errorf("%v of the draws are 1, want %v", got, p)
			}
		}
	})
}

// phasesOf runs PyTorch's export of the angles of an STFT, on one frame.
func phasesOf(t *testing.T, dev *tenon.Device, signal []float32) []float64 {
	var g graph
	length := len(signal)
	number := func(v float32) string { return g.Constant(onnxbuild.Scalar(v)) }
	bins := g.Op("STFT", nil, g.Input("x", f32, 1, length, 1), g.Constant(onnxbuild.Scalar(length)))
	part := func(i int) string {
		return g.Op("Gather", attributes{"axis": 3}, bins, g.Constant(onnxbuild.Scalar(i)))
	}
	re, im := part(0), part(1)
	angle := g.Op("Atan", nil, g.Op("Div", nil, im, re))
	turned := g.Op("Where", nil, g.Op("Greater", nil, im, number(0)), g.Op("Add", nil, angle, number(math.Pi)), g.Op("Sub", nil, angle, number(math.Pi)))
	g.Output("y", g.Op("Where", nil, g.Op("Less", nil, re, number(0)), turned, angle), f32, 1, 1, length/2+1)
	return tenon.Values[float64](must(parse(t, dev, g.Model(17)).Run(t.Context(), arrays{"x": tenon.NewArray(signal, 1, length, 1)}))(t)["y"])
}

func TestPhasesOfNegativeRealBins(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for length, first := range map[int]float64{20: math.Pi, 16: -math.Pi} {
			got := phasesOf(t, dev, slices.Repeat([]float32{-0.3, -0.1}, length/2))
			if math.Abs(got[0]-first) > 1e-6 || math.Abs(got[length/2]+math.Pi) > 1e-6 {
				t.Errorf("%d samples: the first and the middle bin have the phases %v and %v, want %v and −π", length, got[0], got[length/2], first)
			}
		}
	})
}

// One NaN among a voice's phases spreads to all of its sound.
func TestARealBinOfZeroHasAPhase(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for bin, start := range map[int][]float32{0: {1, 0, 0, -1}, 10: {1, 0, 0, 1}} {
			if got := phasesOf(t, dev, append(start, make([]float32, 16)...))[bin]; !(math.Abs(math.Abs(got)-math.Pi/2) < 1e-6) {
				t.Errorf("bin %d has the phase %v, want ±π/2", bin, got)
			}
		}
	})
}
