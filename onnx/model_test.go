package onnx_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/alloctest"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/onnx"
)

func filled(v float32, shape ...int) tenon.Array {
	return tenon.NewArray(slices.Repeat([]float32{v}, tenon.Array{Shape: shape}.Len()), shape...)
}

func noise(shape ...int) tenon.Array {
	random, values := rand.New(rand.NewPCG(1, uint64(len(shape)))), make([]float32, tenon.Array{Shape: shape}.Len())
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	return tenon.NewArray(values, shape...)
}

// mlp takes rows filled with v to one row, filled with relu(width·v + 1), through a shape that it computes.
func mlp(width int) []byte {
	var g graph
	x := g.Input("x", f32, -1, width)
	h := g.Op("Relu", nil, g.Op("Add", nil, g.Op("MatMul", nil, x, g.Constant(filled(1, width, width))), g.Constant(filled(1, width))))
	shape := g.Op("Concat", attributes{"axis": 0}, g.Ints(1), g.Op("Shape", nil, x))
	g.Output("y", g.Op("ReduceMax", attributes{"axes": []int{1}, "keepdims": 0}, g.Op("Reshape", nil, h, shape)), f32, 1, width)
	return g.Model(17)
}

// counter doubles x while it is under a limit, and gives each step.
func counter() []byte {
	g, body := graph{}, graph{Prefix: "body"}
	body.Input("trip", tenon.Int64)
	body.Input("going", tenon.Bool)
	next := body.Op("Add", nil, body.Input("old", f32), "old")
	body.Output("more", body.Op("Less", nil, next, g.Input("limit", f32)), tenon.Bool)
	body.Output("new", next, f32)
	body.Output("step", next, f32)
	g.Node("Loop", attributes{"body": &body}, []string{"", g.Op("Less", nil, g.Input("x", f32), "limit"), "x"}, "last", "steps")
	g.Output("y", "steps", f32, -1)
	return g.Model(17)
}

// vision has one of each thing that fuses with a convolution, and then attention between its channels.
func vision() []byte {
	var g graph
	number := func(v float32) string { return g.Constant(onnxbuild.Scalar(v)) }
	x, vector := g.Input("x", f32, -1, 4, 6, 6), g.Constant(filled(0.5, 4))
	conv := func(x string) string {
		return g.Op("Conv", attributes{"pads": []int{1, 1, 1, 1}}, x, g.Constant(noise(4, 4, 3, 3)))
	}
	h := g.Op("Clip", nil, g.Op("BatchNormalization", nil, conv(x), vector, vector, vector, vector), number(0), number(6))
	h = g.Op("Reshape", nil, g.Op("Relu", nil, g.Op("Add", nil, conv(h), x)), g.Ints(0, 4, 36))
	mean := func(x string) string { return g.Op("ReduceMean", attributes{"axes": []int{-1}}, x) }
	centred := g.Op("Sub", nil, h, mean(h))
	h = g.Op("Div", nil, centred, g.Op("Sqrt", nil, g.Op("Add", nil, mean(g.Op("Pow", nil, centred, number(2))), number(1e-5))))
	h = g.Op("Add", nil, g.Op("Mul", nil, h, g.Constant(noise(36))), g.Constant(noise(36)))
	scores := g.Op("Div", nil, g.Op("MatMul", nil, h, g.Op("Transpose", attributes{"perm": []int{0, 2, 1}}, h)), number(6))
	h = g.Op("MatMul", nil, g.Op("MatMul", nil, g.Op("Softmax", nil, scores), h), g.Constant(noise(36, 8)))
	gate := g.Op("Add", nil, g.Op("Erf", nil, g.Op("Div", nil, h, number(math.Sqrt2))), number(1))
	g.Output("y", g.Op("Mul", nil, g.Op("Mul", nil, h, gate), number(0.5)), f32, -1, 4, 8)
	return g.Model(17)
}

func TestFusion(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var got []string
		for _, step := range must(parse(t, dev, vision()).Profile(t.Context(), arrays{"x": noise(2, 4, 6, 6)}))(t) {
			got = append(got, step.Operator)
		}
		got = slices.DeleteFunc(got, func(name string) bool { return name == "Reshape" })
		if want := "Conv+Clip+Clip Conv+Add+Relu LayerNormalization MatMul+Div+Softmax+MatMul MatMul+Gelu"; strings.Join(got, " ") != want {
			t.Errorf("the steps are %v, want %s", got, want)
		}
	})
}

func TestHalf(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		inputs := arrays{"x": noise(2, 4, 6, 6)}
		want, half := must(parse(t, dev, vision()).Run(t.Context(), inputs))(t)["y"], parse(t, dev, vision(), onnx.WithHalf())
		must(0, difference(must(half.Run(t.Context(), inputs))(t)["y"], want, 0, 5e-3*largest(want)))(t)
		if steps := must(half.Profile(t.Context(), inputs))(t); !strings.Contains(steps[0].Calls[0].Problem, "float16") {
			t.Errorf("the first call is %s", steps[0].Calls[0].Problem)
		}

		var g graph // A mask's huge number must not become infinite, which 0 would turn into NaN.
		huge := g.Op("Mul", nil, g.Input("x", f32, 2), g.Constant(onnxbuild.Scalar[float32](-math.MaxFloat32)))
		g.Output("y", g.Op("Softmax", nil, huge), f32, 2)
		masking := parse(t, dev, g.Model(17), onnx.WithHalf())
		gives(t, masking, arrays{"x": tenon.NewArray([]float32{0, 1})}, "float32[2] [1 0]")
		gives(t, masking, arrays{"x": filled(1, 2)}, "float32[2] [0.5 0.5]")
	})
}

func TestValuesThatSteerAreNeverReplayed(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model := parse(t, dev, counter())
		for limit, want := range map[float32]string{0: "float32[0] []", 2: "float32[1] [2]", 9: "float32[4] [2 4 8 16]"} {
			gives(t, model, arrays{"x": onnxbuild.Scalar[float32](1), "limit": onnxbuild.Scalar(limit)}, want)
		}
		var g graph
		x := g.Op("Reshape", nil, g.Op("Relu", nil, g.Input("x", f32, 1, 3)), g.Input("shape", tenon.Int64, -1))
		g.Output("y", g.Op("Neg", nil, g.Op("NonZero", nil, x)), tenon.Int64, -1, -1)
		model = parse(t, dev, g.Model(17))
		gives(t, model, arrays{"x": tenon.NewArray([]float32{-1, 1, 1}, 1, 3), "shape": tenon.NewArray([]int{3, 1})}, "int64[2 2] [-1 -2 0 0]")
		gives(t, model, arrays{"x": tenon.NewArray([]float32{-1, -1, 1}, 1, 3), "shape": tenon.NewArray([]int{3, 1})}, "int64[2 1] [-2 0]")
		gives(t, model, arrays{"x": tenon.NewArray([]float32{-1, -1, 1}, 1, 3), "shape": tenon.NewArray([]int{1, 3})}, "int64[2 1] [0 -2]")
	})
}

func TestSequences(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var g graph
		parts := g.Op("SplitToSequence", nil, g.Input("x", f32, 3))
		last := g.Op("Neg", nil, g.Op("SequenceAt", nil, parts, g.Constant(onnxbuild.Scalar(-1))))
		moved := g.Op("SequenceInsert", nil, g.Op("SequenceErase", nil, parts), last, g.Constant(onnxbuild.Scalar(0)))
		g.Output("y", g.Op("ConcatFromSequence", attributes{"axis": 0}, moved), f32, 3)
		gives(t, parse(t, dev, g.Model(17)), arrays{"x": tenon.NewArray([]float32{1, 2, 3})}, "float32[3] [-3 1 2]")
	})
}

func TestIntegersKeepEveryDigit(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		const big = 1<<62 + 3
		for op, want := range map[string]int{"Add": big + 2, "Sub": big - 2, "Div": big / 2, "Mod": 1, "Max": big, "BitwiseXor": big - 2} {
			var g graph
			g.Output("y", g.Op(op, nil, g.Input("x", tenon.Int64, 1), g.Ints(2)), tenon.Int64, 1)
			if y := must(parse(t, dev, g.Model(18)).Run(t.Context(), arrays{"x": tenon.NewArray([]int{big})}))(t)["y"]; tenon.Values[int](y)[0] != want {
				t.Errorf("%s gave %d, want %d", op, tenon.Values[int](y)[0], want)
			}
		}
	})
}

func TestErrorsLeaveTheModelWorking(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var g graph
		g.Node("Gather", nil, []string{g.Constant(tenon.NewArray([]float32{5, 6})), g.Input("i", tenon.Int64, -1, 1)}, "picked")
		g.Output("y", "picked", f32, -1, 1)
		model, good := parse(t, dev, g.Model(17)), arrays{"i": tenon.NewArray([]int{-1, 0}, 2, 1)}
		for phrase, inputs := range map[string]arrays{
			"i int64[n 1] is missing":        nil,
			"i int64[n 1], not float32[1 1]": {"i": filled(0, 1, 1)},
			"i int64[n 1], not int64[2]":     {"i": tenon.NewArray([]int{0, 0})},
			"takes 16 bytes":                 {"i": tenon.NewArray([]int{0}, 2, 1)},
			`given ["j"]`:                    {"j": good["i"]},
		} {
			_, err := model.Run(t.Context(), inputs)
			if devicetest.Mentions(t, err, phrase); !errors.Is(err, onnx.ErrInput) {
				t.Errorf("%v is no ErrInput", err)
			}
		}
		for range 2 { // before and after it is recorded
			if _, err := model.Run(t.Context(), arrays{"i": tenon.NewArray([]int{0, 2}, 2, 1)}); !errors.Is(err, tenon.ErrIndex) {
				t.Errorf("an index out of range gave %v", err)
			}
			gives(t, model, good, "float32[2 1] [6 5]")
		}
		must(0, model.Close())(t)
		if _, err := model.Run(t.Context(), good); !errors.Is(err, tenon.ErrFreed) {
			t.Errorf("a closed model gave %v", err)
		}
	})
}

func TestCancellingEndsALoop(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model := parse(t, dev, counter())
		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		if _, err := model.Run(ctx, arrays{"x": onnxbuild.Scalar[float32](0), "limit": onnxbuild.Scalar[float32](1)}); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestOwnOperator(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var g graph
		g.Output("y", g.Op("mine.Times", attributes{"factor": 3.0}, g.Input("x", f32, 1)), f32, 1)
		for _, times := range []onnx.Operator{
			func(s *tenon.Scope, a onnx.Attributes, in []*tenon.Tensor) []*tenon.Tensor {
				return []*tenon.Tensor{s.Scale(in[0], a.Float("factor", 1))}
			},
			func(s *tenon.Scope, a onnx.Attributes, in []*tenon.Tensor) []*tenon.Tensor { // This one cannot be recorded.
				return []*tenon.Tensor{s.Full(f32, s.Item(in[0])*a.Float("factor", 1), 1)}
			},
		} {
			model := parse(t, dev, g.Model(17), onnx.WithOperator("mine", "Times", times))
			gives(t, model, arrays{"x": filled(2, 1)}, "float32[1] [6]")
			gives(t, model, arrays{"x": filled(5, 1)}, "float32[1] [15]")
		}
	})
}

func TestForward(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model := parse(t, dev, mlp(2))
		twice := func(s *tenon.Scope, in ...*tenon.Tensor) []*tenon.Tensor {
			y := model.Forward(s, map[string]*tenon.Tensor{"x": in[0]})["y"]
			return []*tenon.Tensor{model.Forward(s, map[string]*tenon.Tensor{"x": y})["y"]}
		}
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			for range 3 {
				devicetest.Equal(t, s, twice(s, s.Full(f32, 1, 3, 2))[0], 7, 7)
			}
			recorded := s.Capture(twice, s.Zeros(f32, 3, 2))
			defer recorded.Free()
			devicetest.Equal(t, s, s.Replay(recorded, s.Full(f32, 2, 3, 2))[0], 11, 11)
		})
		devicetest.Fails(t, dev, onnx.ErrInput, func(s *tenon.Scope) { twice(s, s.Zeros(f32, 3)) }, "x float32[n 2], not float32[3]")
	})
}

func TestManyGoroutinesAndShapesInBoundedMemory(t *testing.T) {
	const width, limit, goroutines, shapes = 64, 1 << 20, 8, 60
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model := parse(t, dev, mlp(width), onnx.WithReplayLimit(limit))
		var all sync.WaitGroup
		for worker := range goroutines {
			all.Go(func() {
				for run := range 3 * shapes {
					outputs, err := model.Run(t.Context(), arrays{"x": filled(float32(worker), 1+run/3, width)})
					if err := errors.Join(err, difference(outputs["y"], filled(float32(width*worker+1), 1, width), 0, 0)); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		all.Wait()
		if used := dev.Memory().InUse; used > limit {
			t.Errorf("%d bytes are in use, over the limit of %d", used, limit)
		}
		must(0, model.Close())(t)
		if used := dev.Memory().InUse; used != 0 {
			t.Errorf("%d bytes are in use after Close", used)
		}
	})
}

func TestAWarmRunTakesNoMemory(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model, inputs := parse(t, dev, vision()), arrays{"x": noise(2, 4, 6, 6)}
		run := func() { must(model.Run(t.Context(), inputs))(t) }
		for range 3 {
			run()
		}
		before := dev.Memory()
		if objects := alloctest.PerRun(20, run); objects > 40 || dev.Memory() != before {
			t.Errorf("a run makes %v objects, and took the device's memory from %+v to %+v", objects, before, dev.Memory())
		}
	})
}

func Example() {
	dev, err := tenon.Open("auto")
	if err != nil {
		panic(err)
	}
	defer func() { _ = dev.Close() }()
	model, err := onnx.Parse(dev, mlp(2)) // or onnx.Load(dev, "model.onnx")
	if err != nil {
		panic(err)
	}
	defer func() { _ = model.Close() }()
	outputs, err := model.Run(context.Background(), map[string]tenon.Array{"x": tenon.NewArray([]float32{1, 2}, 1, 2)})
	fmt.Println(model.Info().Inputs, tenon.Values[float32](outputs["y"]), err)
	// Output: [x float32[n 2]] [4 4] <nil>
}
