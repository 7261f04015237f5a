package onnx_test

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

// fourBits stores int4 codes, two to a byte, and returns their name.
func fourBits(g *graph, name string, rows, columns int) string {
	const int4 = 22
	g.Initializer(message{}.Int(1, rows).Int(1, columns).Int(2, int4).Texts(8, name).Bytes(9, someBytes(rows*columns/2).Data))
	return name
}

// tiedModel looks tokens up in a table of 4-bit rows, adds an adapter's result, and multiplies by the same table.
func tiedModel(rows, width int, nBits bool) []byte {
	var g graph
	ids, scales := g.Input("ids", tenon.Int64, -1), g.Constant(filled(0.01, rows, width/32))
	adapted := func(x string) string {
		return g.Op("Add", nil, x, g.Op("MatMul", nil, x, initializer(&g, "adapter", scaledNoise(0.1, width, width))))
	}
	if nBits {
		codes := g.Constant(someBytes(rows, width/32, 16))
		x := g.Op(microsoft+"GatherBlockQuantized", attributes{"block_size": 32}, g.Op("Reshape", nil, codes, g.Ints(rows, -1)), ids, scales)
		g.Output("y", g.Op(microsoft+"MatMulNBits", attributes{"K": width, "N": rows, "block_size": 32}, adapted(x), codes, scales), f32)
	} else {
		table := g.Op("DequantizeLinear", attributes{"axis": 1, "block_size": 32}, fourBits(&g, "codes", rows, width), scales)
		g.Output("y", g.Op("MatMul", nil, adapted(g.Op("Gather", nil, table, ids)), g.Op("Transpose", nil, table)), f32)
	}
	return g.Model(21)
}

func TestBlockWeightsAreHeldOnce(t *testing.T) {
	const rows, width = 1 << 15, 128
	const stored = rows * width * 5 / 8
	for _, nBits := range []bool{false, true} {
		dev := devicetest.Open(t, "cpu", tenon.WithThreads(1))
		model := parse(t, dev, tiedModel(rows, width, nBits))
		for range 3 {
			must(model.Run(t.Context(), arrays{"ids": tenon.NewArray([]int{-1})}))(t)
		}
		if peak := dev.Memory().Peak; peak > stored*3/2 {
			t.Errorf("weights of %d bytes took %d", stored, peak)
		}
		if must(0, model.Close())(t); dev.Memory().InUse != 0 {
			t.Errorf("%d bytes are still in use", dev.Memory().InUse)
		}
	}
}

func TestAnAdapterTrainsOverBlockWeights(t *testing.T) {
	inputs := arrays{"ids": tenon.NewArray([]int{3, 0, 7})}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, nBits := range []bool{false, true} {
			model, path := parse(t, dev, tiedModel(8, 64, nBits), onnx.WithTraining()), filepath.Join(t.TempDir(), "tuned.onnx")
			if names := parameterNames(model); names != "adapter" {
				t.Fatalf("the parameters are %s", names)
			}
			// The sum of the outputs is linear in the adapter, so the gradient says exactly how a step changes it.
			devicetest.Do(t, dev, func(s *tenon.Scope) {
				sum := func() *tenon.Tensor {
					return s.Sum(model.Forward(s, tensors{"ids": tenon.FromArray(s, inputs["ids"])})["y"])
				}
				before, w := sum(), model.Parameters()["adapter"]
				s.Backward(before)
				want := s.Item(before) + 100*s.Item(s.Sum(s.Mul(s.Grad(w), s.Grad(w))))
				s.Copy(w, s.Detach(s.Add(w, s.Scale(s.Grad(w), 100))))
				devicetest.Near(t, s, "the sum after a step", sum(), []float64{want}, 1e-3)
				must(0, model.Save(s, path))(t)
			})
			want, got := must(model.Run(t.Context(), inputs))(t)["y"], must(loadForTraining(t, dev, path).Run(t.Context(), inputs))(t)["y"]
			must(0, difference(got, want, 0, 0))(t)
		}
	})
}

func TestMicrosoftOperatorsInHalfPrecision(t *testing.T) {
	dev := devicetest.Open(t, "cpu")
	for _, s := range microsoftSamples() {
		want := must(s.decode(t).run(dev))(t)["y"]
		got, err := s.decode(t).run(dev, onnx.WithHalf())
		if errors.Is(err, onnx.ErrUnsupported) && strings.Contains(err.Error(), "quantised") {
			continue
		} else if err == nil {
			err = difference(got["y"], want, 0, 1e-2*largest(want))
		}
		if err != nil {
			t.Errorf("%s: %v", s.name, err)
		}
	}
}

func TestWhatBlockWeightsRefuse(t *testing.T) {
	dev := devicetest.Open(t, "cpu")
	product := func(g *graph, codes tenon.Array, groups string) string {
		stated := attributes{"K": 32, "N": 2, "block_size": 16}
		return g.Op(microsoft+"MatMulNBits", stated, g.Constant(noise(1, 32)), g.Constant(codes), g.Constant(noise(2, 2)), "", groups)
	}
	for phrase, build := range map[string]func(g *graph) string{
		"g_idx": func(g *graph) string {
			return product(g, someBytes(2, 2, 8), g.Constant(tenon.NewArray(slices.Repeat([]int32{0, 1}, 16))))
		},
		"needs 2 rows of 16":   func(g *graph) string { return product(g, someBytes(2, 2, 7), "") },
		"the type int4 in Abs": func(g *graph) string { return g.Op("Abs", nil, fourBits(g, "codes", 2, 2)) },
		"int4[3 3] takes 5 bytes, but the data has 4": func(g *graph) string {
			return g.Op("Cast", castTo(f32), fourBits(g, "codes", 3, 3))
		},
	} {
		var g graph
		g.Output("y", build(&g), f32)
		_, err := sample{data: g.Model(21)}.decode(t).run(dev)
		devicetest.Mentions(t, err, phrase)
	}
}
