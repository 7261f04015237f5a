package onnx_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/onnx"
)

// withDefault stores an array and, if listed, also declares it as an input whose sizes may vary.
func withDefault(g *graph, name string, a tenon.Array, listed bool) string {
	if g.Initializer(onnxbuild.Header(name, a.Type, a.Shape...).Bytes(9, a.Data)); listed {
		g.Input(name, a.Type, slices.Repeat([]int{-1}, len(a.Shape))...)
	}
	return name
}

// scaledAndShaped gives reshape(x·(−gain) + shift, shape), and ignores its input named unused.
func scaledAndShaped() []byte {
	var g graph
	gain := g.Op("Neg", nil, withDefault(&g, "gain", onnxbuild.Scalar[float32](2), true))
	sum := g.Op("Add", nil, g.Op("Mul", nil, g.Input("x", f32, 2), gain), withDefault(&g, "shift", onnxbuild.Scalar[float32](10), true))
	g.Output("y", g.Op("Reshape", nil, sum, withDefault(&g, "shape", tenon.NewArray([]int{1, 2}), true)), f32, -1, -1)
	withDefault(&g, "unused", filled(0, 3), true)
	return g.Model(17)
}

func TestFeedingADefault(t *testing.T) {
	x, five := tenon.NewArray([]float32{1, 2}), onnxbuild.Scalar[float32](5)
	cases := map[string]arrays{
		"float32[1 2] [8 6]":   {"x": x},
		"float32[1 2] [5 0]":   {"x": x, "gain": five},
		"float32[1 2] [3 1]":   {"x": x, "shift": five},
		"float32[1 2] [0 -5]":  {"x": x, "gain": five, "shift": five, "unused": x},
		"float32[1 2] [10 10]": {"x": x, "gain": onnxbuild.Scalar[float32](0)},
		"float32[2 1] [8 6]":   {"x": x, "shape": tenon.NewArray([]int{2, 1})},
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, options := range [][]onnx.Option{nil, {onnx.WithHalf()}} {
			model := parse(t, dev, scaledAndShaped(), options...)
			if info := model.Info(); fmt.Sprint(info.Inputs, info.Defaults) != "[x float32[2]] [gain float32[] shift float32[] shape int64[n] unused float32[n]]" {
				t.Errorf("it has the inputs %v, and the defaults %v", info.Inputs, info.Defaults)
			}
			var all sync.WaitGroup
			for want, inputs := range cases {
				all.Go(func() {
					for range 4 {
						outputs, err := model.Run(t.Context(), inputs)
						if err != nil || fmt.Sprint(outputs["y"], tenon.Values[float64](outputs["y"])) != want {
							t.Errorf("got %v and %v, want %s", outputs, err, want)
						}
					}
				})
			}
			all.Wait()
			for want, inputs := range cases {
				devicetest.Do(t, dev, func(s *tenon.Scope) {
					tensors := map[string]*tenon.Tensor{}
					for name, a := range inputs {
						tensors[name] = tenon.FromArray(s, a)
					}
					if y := tenon.ToArray(s, model.Forward(s, tensors)["y"]); fmt.Sprint(y, tenon.Values[float64](y)) != want {
						t.Errorf("Forward gave %v, want %s", tenon.Values[float64](y), want)
					}
				})
			}
			for phrase, inputs := range map[string]arrays{
				"x float32[2] is missing":        {"gain": five},
				"gain float32[], not float32[2]": {"x": x, "gain": x},
				`given ["other" "x"]`:            {"x": x, "other": x},
			} {
				_, err := model.Run(t.Context(), inputs)
				if devicetest.Mentions(t, err, phrase); !errors.Is(err, onnx.ErrInput) {
					t.Errorf("%v is no ErrInput", err)
				}
			}
			must(0, model.Close())(t)
		}
		if used := dev.Memory().InUse; used != 0 {
			t.Errorf("%d bytes are in use after Close", used)
		}
	})
}

// foldedWeights gives max(x·(−w))·gain + max(x·(−100)). The load folds both negations.
func foldedWeights(length int, w float32, listed bool) []byte {
	var g graph
	x := g.Input("x", f32, 1)
	term := func(weights string) string {
		return g.Op("ReduceMax", nil, g.Op("Mul", nil, x, g.Op("Neg", nil, weights)))
	}
	scaled := g.Op("Mul", nil, term(withDefault(&g, "w", filled(w, length), listed)), withDefault(&g, "gain", filled(1, 1), listed))
	g.Output("y", g.Op("Add", nil, scaled, term(g.Constant(filled(100, 1<<16)))), f32, 1)
	return g.Model(17)
}

func TestDefaultsCostNothingUntilOneIsFed(t *testing.T) {
	const length = 1 << 12
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var costs []string
		var model *onnx.Model
		for _, listed := range []bool{false, true} {
			before := dev.Memory().InUse
			model = parse(t, dev, foldedWeights(length, 2, listed), onnx.WithReplayLimit(0))
			steps := must(model.Profile(t.Context(), arrays{"x": filled(1, 1)}))(t)
			costs = append(costs, fmt.Sprint(len(steps), " steps and ", dev.Memory().InUse-before, " bytes"))
		}
		if costs[0] != costs[1] {
			t.Errorf("with defaults it takes %s, and without %s", costs[1], costs[0])
		}
		before := dev.Memory().InUse
		gives(t, model, arrays{"x": filled(1, 1), "gain": filled(3, 1)}, "float32[1] [-106]")
		if grown := dev.Memory().InUse - before; grown > 2*4*length {
			t.Errorf("feeding took %d bytes more, but only w, of %d, is new", grown, 4*length)
		}
	})
}

func TestLargeFoldedDefaultsStayInTheFile(t *testing.T) {
	const length = 5 << 20
	dev, path := devicetest.Open(t, "cpu"), saved(t, foldedWeights(length, 2, true))
	first, second := must(onnx.Load(dev, path))(t), must(onnx.Load(dev, path))(t)
	defer func() { must(0, errors.Join(first.Close(), second.Close()))(t) }()
	fed := arrays{"x": filled(1, 1), "gain": filled(3, 1)}
	gives(t, first, fed, "float32[1] [-106]")

	must(0, os.WriteFile(path, foldedWeights(length, 7, true), 0o600))(t)
	gives(t, first, fed, "float32[1] [-106]")
	gives(t, second, arrays{"x": filled(1, 1)}, "float32[1] [-102]")
	_, err := second.Run(t.Context(), fed)
	devicetest.Mentions(t, err, "has changed since")
}
