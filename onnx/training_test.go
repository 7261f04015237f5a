package onnx_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/internal/onnx/file/onnxbuild"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/onnx"
)

type tensors = map[string]*tenon.Tensor

// initializer adds a stored tensor with a name.
func initializer(g *graph, name string, a tenon.Array) string {
	g.Initializer(onnxbuild.Header(name, a.Type, a.Shape...).Bytes(9, a.Data))
	return name
}

const vocabulary, tokens, width = 300, 4, 16

// languageModel has the things that fuse or fold, as exporters write them, and its last layer is tied to its embedding.
func languageModel(t tenon.DType) []byte {
	var g graph
	random := rand.New(rand.NewPCG(1, 2))
	weight := func(name string, centre float64, shape ...int) string {
		values := make([]float64, tenon.Array{Shape: shape}.Len())
		for i := range values {
			values[i] = centre + random.NormFloat64()/4
		}
		return initializer(&g, name, arrayOf(t, shape, values...))
	}
	number := func(v float64) string { return g.Constant(arrayOf(t, nil, v)) }
	turn := func(x string, order ...int) string { return g.Op("Transpose", attributes{"perm": order}, x) }
	linear := func(name, x string) string {
		return g.Op("Add", nil, weight(name+".bias", 0, width), g.Op("MatMul", nil, x, weight(name+".weight", 0, width, width)))
	}
	heads := func(name, x string, order ...int) string {
		return turn(g.Op("Reshape", nil, linear(name, x), g.Ints(0, 0, 2, -1)), order...)
	}
	mean := func(x string) string { return g.Op("ReduceMean", attributes{"axes": []int{-1}}, x) }

	x := g.Op("Gather", nil, weight("words", 0, vocabulary, width), g.Input("ids", tenon.Int64, -1, tokens))
	x = g.Op("Conv", attributes{"pads": []int{1, 1}}, turn(x, 0, 2, 1), weight("filter", 0, width, width, 3))
	x = turn(g.Op("BatchNormalization", nil, x, weight("gain", 1, width), weight("offset", 0, width), weight("mean", 0, width), weight("variance", 2, width)), 0, 2, 1)
	centred := g.Op("Sub", nil, x, mean(x))
	x = g.Op("Div", nil, centred, g.Op("Sqrt", nil, g.Op("Add", nil, mean(g.Op("Pow", nil, centred, number(2))), number(1e-5))))
	x = g.Op("Add", nil, g.Op("Mul", nil, x, weight("norm.weight", 1, width)), weight("norm.bias", 0, width))
	scores := g.Op("Div", nil, g.Op("MatMul", nil, heads("q", x, 0, 2, 1, 3), heads("k", x, 0, 2, 3, 1)), number(3))
	mask := initializer(&g, "mask", arrayOf(t, []int{tokens, tokens}, 0, 0, -1e9, 0, 0))
	mixed := g.Op("MatMul", nil, g.Op("Softmax", nil, g.Op("Add", nil, scores, mask)), heads("v", x, 0, 2, 1, 3))
	x = g.Op("Add", nil, linear("mix", g.Op("Reshape", nil, turn(mixed, 0, 2, 1, 3), g.Ints(0, 0, -1))), x)
	h := linear("up", x)
	h = g.Op("Mul", nil, g.Op("Mul", nil, h, g.Op("Add", nil, g.Op("Erf", nil, g.Op("Div", nil, h, number(math.Sqrt2))), number(1))), number(0.5))
	g.Output("y", g.Op("MatMul", nil, linear("down", h), turn("words", 1, 0)), t, -1, tokens, vocabulary)
	return g.Model(17)
}

var sentences = tenon.NewArray([]int{3, 1, 4, 1, 5, 9, 2, 6}, 2, tokens)

// copyingLoss is low once the model repeats its input.
func copyingLoss(s *tenon.Scope, model *onnx.Model) *tenon.Tensor {
	ids := tenon.FromArray(s, sentences)
	return s.CrossEntropy(s.Reshape(model.Forward(s, tensors{"ids": ids})["y"], -1, vocabulary), s.Reshape(ids, -1))
}

func parameterNames(model *onnx.Model) string {
	return strings.Join(slices.Sorted(maps.Keys(model.Parameters())), " ")
}

func TestWeightGradientsAgainstFiniteDifferences(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model := parse(t, dev, languageModel(tenon.Float64), onnx.WithTraining())
		const names = "down.bias down.weight filter gain k.bias k.weight mix.bias mix.weight norm.bias norm.weight offset q.bias q.weight up.bias up.weight v.bias v.weight words"
		if got := parameterNames(model); got != names {
			t.Fatalf("the parameters are %s", got)
		}
		devicetest.Do(t, dev, func(s *tenon.Scope) { s.Backward(copyingLoss(s, model)) })
		for name, w := range model.Parameters() {
			const step = 1e-6
			// Each loss comes from a scope of its own, so that all but the first two are replays.
			lossAfter := func(move float64) (loss, slope float64) {
				devicetest.Do(t, dev, func(s *tenon.Scope) {
					direction := s.Cast(devicetest.Random(s, 1, w.Shape()...), tenon.Float64)
					s.Copy(w, s.Add(s.Detach(w), s.Scale(direction, move)))
					slope = s.Item(s.Sum(s.Mul(s.Grad(w), direction)))
				})
				devicetest.Do(t, dev, func(s *tenon.Scope) { s.Infer(func(s *tenon.Scope) { loss = s.Item(copyingLoss(s, model)) }) })
				return loss, slope
			}
			ahead, got := lossAfter(step)
			behind, _ := lossAfter(-2 * step)
			if lossAfter(step); !(math.Abs(got-(ahead-behind)/(2*step)) <= 1e-7+1e-6*math.Abs(got)) {
				t.Errorf("the slope along %s is %v, want %v", name, got, (ahead-behind)/(2*step))
			}
		}
	})
}

func TestAReplayedStepTrainsAsADirectOneDoes(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		inputs := arrays{"ids": sentences}
		train := func(captured bool) (*onnx.Model, nn.Optimizer, tenon.Array) {
			model, optimizer := parse(t, dev, languageModel(f32), onnx.WithTraining()), nn.Optimizer(nil)
			for range 3 { // This packs the weights and records a run, which training must not leave stale.
				must(model.Run(t.Context(), inputs))(t)
			}
			devicetest.Do(t, dev, func(s *tenon.Scope) {
				optimizer = nn.NewAdamW(s, model, 0.02)
				step := func(s *tenon.Scope, _ ...*tenon.Tensor) []*tenon.Tensor {
					s.Backward(copyingLoss(s, model))
					optimizer.Step(s)
					return nil
				}
				recorded := s.Capture(step)
				defer recorded.Free()
				for range 30 {
					if captured {
						s.Replay(recorded)
					} else {
						step(s)
					}
				}
				if loss := s.Item(copyingLoss(s, model)); !(loss < 0.1) {
					t.Errorf("the loss is still %v", loss)
				}
			})
			return model, optimizer, must(model.Run(t.Context(), inputs))(t)["y"]
		}
		_, _, want := train(false)
		model, optimizer, got := train(true)
		must(0, difference(got, want, 0, 1e-3*largest(want)))(t)

		fresh, path := parse(t, dev, languageModel(f32), onnx.WithTraining()), filepath.Join(t.TempDir(), "checkpoint")
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			must(0, nn.Save(s, path, model, optimizer))(t)
			must(0, nn.Load(s, path, fresh, nil))(t)
		})
		must(0, difference(must(fresh.Run(t.Context(), inputs))(t)["y"], got, 0, 1e-5*largest(got)))(t)
	})
}

func gradientsOf(t *testing.T, dev *tenon.Device, model *onnx.Model) arrays {
	gradients := arrays{}
	devicetest.Do(t, dev, func(s *tenon.Scope) {
		s.Backward(copyingLoss(s, model))
		for name, w := range model.Parameters() {
			if s.Grad(w) != nil {
				gradients[name] = tenon.ToArray(s, s.Grad(w))
			}
		}
	})
	return gradients
}

func TestTrainingInHalfPrecision(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		want := gradientsOf(t, dev, parse(t, dev, languageModel(f32), onnx.WithTraining()))
		for half, option := range map[tenon.DType]onnx.Option{tenon.Float16: onnx.WithHalf(), tenon.BFloat16: onnx.WithBFloat16()} {
			model := parse(t, dev, languageModel(f32), onnx.WithTraining(), option)
			got := gradientsOf(t, dev, model)
			for name := range want {
				if off := relativeError(got[name], want[name], 0.01); got[name].Type != f32 || !(off <= roundings[half]) {
					t.Errorf("in %v, the gradient of %s is %v with an error of %.2g", half, name, got[name], off)
				}
			}
			devicetest.Do(t, dev, func(s *tenon.Scope) {
				for _, call := range s.Trace(func() { s.Backward(copyingLoss(s, model)) }) {
					if (call.Family == "matmul" || call.Family == "attention") && !strings.Contains(call.Problem, half.String()) {
						t.Errorf("%s does not run in %v", call.Problem, half)
					}
				}
			})
		}
	})
}

func TestFrozenWeightsGetNoGradient(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		want, model := gradientsOf(t, dev, parse(t, dev, languageModel(f32), onnx.WithTraining())), parse(t, dev, languageModel(f32), onnx.WithTraining())
		others := model.Parameters()
		delete(others, "v.weight")
		devicetest.Do(t, dev, func(s *tenon.Scope) { s.Freeze(slices.Collect(maps.Values(others))...) })
		if got := gradientsOf(t, dev, model); len(got) != 1 || !(relativeError(got["v.weight"], want["v.weight"], 0) < 1e-5) {
			t.Errorf("the gradients are %v", got)
		}
	})
}

func TestWhichInitializersAreParameters(t *testing.T) {
	var g graph
	x := g.Input("x", f32, 2, 2)
	named := func(name string, shape []int, values ...float64) string {
		return initializer(&g, name, arrayOf(f32, shape, values...))
	}
	square := []int{2, 2}
	positions := g.Op("Cast", castTo(f32), g.Input("positions", tenon.Int64, 2, 1))
	g.Output("y", g.Op("Sum", nil,
		g.Op("Add", nil, g.Op("MatMul", nil, x, named("identity", square, 1, 0, 0, 1)), named("bias", []int{1}, 2)),
		g.Op("Mul", nil, x, named("ones", []int{2}, 1)), g.Op("Add", nil, x, named("zeros", square, 0)),
		g.Op("PRelu", nil, x, g.Op("Unsqueeze", nil, named("slope", []int{1}, 0.25), g.Ints(0))),
		g.Op("Mul", nil, x, named("scalar", nil, 3)), g.Op("Mul", nil, x, named("one number", []int{1}, 3)),
		g.Op("Mul", nil, x, named("triangle", square, 1, 0, 1, 1)),
		g.Op("Softmax", nil, g.Op("Add", nil, x, named("causal", square, 0, -inf, 0, 0))),
		g.Op("Softmax", nil, g.Op("Add", nil, x, named("open", square, 0))),
		g.Op("Sub", nil, x, named("norm.running_mean", []int{2}, 0.3, 0.4)),
		g.Op("Cos", nil, g.Op("Mul", nil, positions, named("frequencies", []int{2}, 1, 0.01))),
		g.Op("Mul", nil, x, named("cosines", square, 1, 1, 0.54, 0.99)),
		g.Op("LayerNormalization", nil, x, named("val_7", []int{2}, 1)),
		g.Op("Resize", nil, x, "", named("scales", []int{2}, 1)),
	), f32, 2, 2)
	g.Op("Neg", nil, named("unused", square, 1, 2))
	dev := devicetest.Open(t, "cpu")
	if got := parameterNames(parse(t, dev, g.Model(17), onnx.WithTraining())); got != "bias identity ones slope zeros" {
		t.Errorf("the parameters are %s", got)
	}
	if got := parameterNames(parse(t, dev, g.Model(17), onnx.WithTraining("scalar"))); got != "bias identity ones scalar slope zeros" {
		t.Errorf("with a scalar named, the parameters are %s", got)
	}
	if got := parse(t, dev, g.Model(17)).Parameters(); got != nil {
		t.Errorf("without training, the parameters are %v", got)
	}
	_, err := onnx.Parse(dev, g.Model(17), onnx.WithTraining("absent"))
	devicetest.Mentions(t, err, `"absent"`)
}

func TestAParameterThatIsAlsoAnInput(t *testing.T) {
	var g graph
	w := g.Input(initializer(&g, "w", filled(2, 2)), f32, 2)
	g.Output("y", g.Op("Mul", nil, g.Op("Mul", nil, g.Input("x", f32, 2), w), g.Input(initializer(&g, "factor", onnxbuild.Scalar[float32](3)), f32)), f32, 2)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		model := parse(t, dev, g.Model(17), onnx.WithTraining())
		devicetest.Do(t, dev, func(s *tenon.Scope) {
			s.Backward(s.Sum(model.Forward(s, tensors{"x": s.Full(f32, 5, 2), "factor": s.Full(f32, 7)})["y"]))
			devicetest.Equal(t, s, s.Grad(model.Parameters()["w"]), 35, 35)
			s.Copy(model.Parameters()["w"], s.Full(f32, 4))
		})
		gives(t, model, arrays{"x": filled(1, 2)}, "float32[2] [12 12]")
		gives(t, model, arrays{"x": filled(1, 2), "factor": onnxbuild.Scalar[float32](1)}, "float32[2] [4 4]")
	})
}

func TestGradientsFlowThroughLoopsAndUsersOperators(t *testing.T) {
	var g graph
	g.Output("y", g.Op("Relu", nil, g.Input("x", f32)), f32)
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		var gain *tenon.Tensor
		loop, own := parse(t, dev, counter()), parse(t, dev, g.Model(17), onnx.WithOperator("", "Relu", func(s *tenon.Scope, _ onnx.Attributes, x []*tenon.Tensor) []*tenon.Tensor {
			return []*tenon.Tensor{s.Mul(x[0], gain)}
		}))
		for range 3 { // Untracked runs would be replays by the end.
			devicetest.Do(t, dev, func(s *tenon.Scope) {
				gain = s.Parameter(s.Full(f32, 1.5))
				s.Backward(s.Sum(loop.Forward(s, tensors{"x": gain, "limit": s.Full(f32, 10)})["y"]))
				devicetest.Equal(t, s, s.Grad(gain), 2+4+8)
				s.Backward(own.Forward(s, tensors{"x": s.Full(f32, 100)})["y"])
				devicetest.Equal(t, s, s.Grad(gain), 114)
			})
		}
	})
}

func TestANodeWithoutADerivativeIsNamed(t *testing.T) {
	for op, build := range map[string]func(g *graph, x string){
		"Range": func(g *graph, x string) { // The host reads x.
			g.Node("Range", nil, []string{g.Op("ReduceMax", attributes{"keepdims": 0}, x), g.Constant(onnxbuild.Scalar[float32](3)), g.Constant(onnxbuild.Scalar[float32](1))}, "culprit")
			g.Node("Identity", nil, []string{"culprit"}, "result")
		},
		"QuantizeLinear": func(g *graph, x string) { // Its codes pass through another node.
			scale := g.Constant(onnxbuild.Scalar[float32](0.1))
			g.Node("QuantizeLinear", nil, []string{x, scale}, "culprit")
			g.Node("DequantizeLinear", nil, []string{g.Op("Flatten", nil, "culprit"), scale}, "result")
		},
		"Resize": func(g *graph, x string) { // It has a derivative, but not for its scales.
			g.Node("Resize", attributes{"mode": "linear"}, []string{x, "", g.Op("Reshape", nil, x, g.Ints(4))}, "culprit")
			g.Node("Identity", nil, []string{"culprit"}, "result")
		},
	} {
		var g graph
		build(&g, g.Input("x", f32, 1, 1, 2, 2))
		g.Output("y", g.Op("Add", nil, g.Op("ReduceSum", nil, "result"), "x"), f32, 1, 1, 2, 2)
		g.Output("other", g.Op("Neg", nil, "x"), f32, 1, 1, 2, 2)
		devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
			model := parse(t, dev, g.Model(17))
			var x *tenon.Tensor
			devicetest.Fails(t, dev, tenon.ErrGradient, func(s *tenon.Scope) {
				x = s.Parameter(s.Full(f32, 1, 1, 1, 2, 2))
				s.Backward(s.Sum(model.Forward(s, tensors{"x": x})["y"]))
			}, op+` "culprit"`)
			devicetest.Do(t, dev, func(s *tenon.Scope) { // The failure left no part of a gradient, and other outputs have theirs.
				s.Backward(s.Sum(model.Forward(s, tensors{"x": x})["other"]))
				devicetest.Equal(t, s, s.Grad(x), -1, -1, -1, -1)
			})
		})
	}
}

func ExampleWithTraining() {
	var g graph // This stands for a file whose model is y = x·w.
	g.Output("y", g.Op("MatMul", nil, g.Input("x", f32, 1, 2), initializer(&g, "w", filled(0, 2, 1))), f32, 1, 1)

	dev, _ := tenon.Open("cpu")
	defer func() { _ = dev.Close() }()
	model, _ := onnx.Parse(dev, g.Model(17), onnx.WithTraining())
	defer func() { _ = model.Close() }()
	err := dev.Do(context.Background(), func(s *tenon.Scope) error {
		optimizer, x := nn.NewSGD(s, model, 0.1, 0), tenon.FromSlice(s, []float32{1, 2}, 1, 2)
		for range 10 {
			miss := s.AddScalar(model.Forward(s, map[string]*tenon.Tensor{"x": x})["y"], -5)
			s.Backward(s.Mul(miss, miss))
			optimizer.Step(s)
		}
		fmt.Printf("%.2f\n", tenon.ToSlice[float32](s, model.Parameters()["w"]))
		return nil
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: [1.00 2.00]
}

func TestGradientsStayFiniteWhereABranchIsNotTaken(t *testing.T) {
	for name, build := range map[string]func(g *graph, x string) string{
		"a guarded softmax of −∞": func(g *graph, x string) string {
			weights := g.Op("Softmax", nil, g.Op("Add", nil, x, g.Constant(arrayOf(f32, nil, -inf))))
			return g.Op("Where", nil, g.Op("IsNaN", nil, weights), g.Constant(arrayOf(f32, nil, 0)), weights)
		},
		"a norm of zeros": func(g *graph, x string) string { return g.Op("ReduceL2", nil, g.Op("Sub", nil, x, x)) },
		"large inputs": func(g *graph, x string) string {
			return g.Op("Sum", nil, g.Op("Elu", nil, x), g.Op("Selu", nil, x), g.Op("Celu", nil, x), g.Op("Softplus", nil, x), g.Op("Mish", nil, x), g.Op("LogSoftmax", nil, x))
		},
	} {
		var g graph
		g.Output("y", build(&g, g.Input("x", f32, 1, 2)), f32, 1, -1)
		devicetest.EachScope(t, func(t *testing.T, s *tenon.Scope) {
			x := s.Parameter(tenon.FromSlice(s, []float32{200, -200}, 1, 2))
			s.Backward(s.Sum(parse(t, s.Device(), g.Model(18)).Forward(s, tensors{"x": x})["y"]))
			if sum := s.Item(s.Sum(s.Grad(x))); sum-sum != 0 {
				t.Errorf("%s: the gradient is %v", name, s.Grad(x))
			}
		})
	}
}
