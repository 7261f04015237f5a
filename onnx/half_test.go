package onnx_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
	"github.com/tenon/tenon/onnx"
)

func (r *trial) floats(shape []int, values ...float64) known {
	return r.input(arrayOf(f32, shape, values...))
}

func (r *trial) scalar(v float64) known { return r.constant(arrayOf(f32, nil, v)) }

// times multiplies the rows of x by a diagonal matrix, which WithHalf does in float16.
func (r *trial) times(x known, factor float64) known {
	width := x.Shape[len(x.Shape)-1]
	return r.op("MatMul", nil, x, r.constant(arrayOf(f32, []int{width, width}, append([]float64{factor}, make([]float64, width)...)...)))
}

func (r *trial) lastAxis(name string, x known) known {
	return r.op(name, nil, x, r.constant(tenon.NewArray([]int{-1})))
}

func (r *trial) positions(list ...int) known {
	return r.op("Cast", castTo(f32), r.input(tenon.NewArray(list, len(list), 1)))
}

// masked is attention in which the first query sees one key, and the second sees none.
func (r *trial) masked(hidden float64, guarded bool) known {
	x := r.floats([]int{1, 2, 2}, 1, 2, 3, -1)
	scores := r.op("Div", nil, r.op("MatMul", nil, x, x), r.scalar(3))
	weights := r.op("Softmax", nil, r.op("Add", nil, scores, r.floats([]int{2, 2}, 0, hidden, hidden, hidden)))
	if guarded {
		weights = r.op("Where", nil, r.op("IsNaN", nil, weights), r.scalar(0), weights)
	}
	return r.op("MatMul", nil, weights, x)
}

func TestHalfKeepsFloat32WhereItMatters(t *testing.T) {
	row := func(r *trial, values ...float64) known { return r.times(r.floats([]int{1, len(values)}, values...), 1) }
	rms := func(r *trial, x, square known, epsilon float64) known {
		return r.times(r.op("Div", nil, x, r.op("Sqrt", nil, r.op("Add", nil, r.lastAxis("ReduceMean", square), r.scalar(epsilon)))), 1)
	}
	cases := map[string]func(r *trial) known{
		"RMS norm with Pow": func(r *trial) known {
			x := row(r, 300, 1, 2, 3)
			return rms(r, x, r.op("Pow", nil, x, r.scalar(2)), 1e-6)
		},
		"RMS norm with Mul": func(r *trial) known { x := row(r, 300, 1, 2, 3); return rms(r, x, r.op("Mul", nil, x, x), 1e-6) },
		"tiny epsilon":      func(r *trial) known { x := row(r, 0, 0); return rms(r, x, r.op("Mul", nil, x, x), 1e-12) },
		"tiny term":         func(r *trial) known { return r.op("Log", nil, r.op("Add", nil, row(r, 0, 0), r.scalar(1e-12))) },
		"sine of positions": func(r *trial) known { return r.op("Sin", nil, r.positions(2049, 5001, 70001)) },
		"rotary angles":     func(r *trial) known { return r.times(r.op("Cos", nil, r.times(r.positions(2049, 5001), 0.7)), 1) },
		"product of counts": func(r *trial) known { return r.times(r.positions(70001), 0.5) },
		"Floor": func(r *trial) known {
			return r.op("Floor", nil, r.op("Mul", nil, row(r, 0.9999, 2.0001), r.scalar(1000)))
		},
		"Exp": func(r *trial) known { return r.op("Exp", nil, row(r, 20, 21)) },
		"sum": func(r *trial) known { return r.lastAxis("ReduceSum", row(r, 60000, 60000)) },
		"running sum": func(r *trial) known {
			return r.op("CumSum", nil, row(r, 60000, 60000), r.constant(arrayOf(tenon.Int64, nil, 1)))
		},
		"wide logits": func(r *trial) known {
			return r.op("MatMul", nil, row(r, 60000), r.constant(arrayOf(f32, []int{1, 16}, 2, 3)))
		},
		"a row of a huge table": func(r *trial) known {
			return r.op("Add", nil, row(r, 1, 2), r.op("Gather", nil, r.constant(arrayOf(f32, []int{2, 2}, 1e9, 1)), r.input(tenon.NewArray([]int{1}))))
		},
		"huge weights":        func(r *trial) known { return r.times(row(r, 1, 2), 1e6) },
		"tiny weights":        func(r *trial) known { return r.times(row(r, 1, 2), 1e-9) },
		"huge factor":         func(r *trial) known { return r.op("Mul", nil, row(r, 1, 2), r.scalar(1e9)) },
		"huge input":          func(r *trial) known { return r.op("Relu", nil, r.floats([]int{2}, 1e9, -1)) },
		"log of 0":            func(r *trial) known { return r.op("Log", nil, row(r, 0, 3)) },
		"division by 0":       func(r *trial) known { return r.op("Div", nil, row(r, 1, -1), r.scalar(0)) },
		"infinite input":      func(r *trial) known { return r.op("Tanh", nil, r.times(r.floats([]int{4, 1}, inf, -inf, nan, 1), 2)) },
		"mask of −3.4e38":     func(r *trial) known { return r.masked(-math.MaxFloat32, false) },
		"mask of −1e9":        func(r *trial) known { return r.masked(-1e9, false) },
		"row of −Inf":         func(r *trial) known { return r.masked(-inf, false) },
		"guarded row of −Inf": func(r *trial) known { return r.masked(-inf, true) },
		"Resize": func(r *trial) known {
			x := r.op("Conv", nil, r.floats([]int{1, 1, 3}, 1, 2, 3), r.constant(arrayOf(f32, []int{1, 1, 1}, 1)))
			return r.op("Resize", nil, x, r.constant(arrayOf(f32, []int{0}, 0)), r.floats([]int{3}, 1, 1, 1.9999))
		},
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, build := range cases {
			t.Run(name, func(t *testing.T) {
				r := newTrial(t, dev, 0)
				y := build(r)
				for _, got := range must(r.run(&r.graph, y.name, r.inputs, 3, onnx.WithHalf()))(t) {
					must(0, difference(got, y.Array, 2e-3, 0))(t)
				}
			})
		}
	})
}

func TestHalfReportsOverflow(t *testing.T) {
	cases := map[string]func(r *trial, x known) known{
		"in a product": func(r *trial, x known) known { return r.times(x, 300) },
		"in a cast":    func(r *trial, x known) known { return r.times(r.op("Mul", nil, x, x), 0.5) },
		"in a factor": func(r *trial, x known) known {
			return r.times(r.op("Mul", nil, r.op("Transpose", nil, r.times(x, 1)), r.scalar(300)), 1)
		},
		"before a sigmoid": func(r *trial, x known) known {
			return r.times(r.op("Sigmoid", nil, r.times(r.times(x, 300), 1e-4)), 1)
		},
		"before a guard": func(r *trial, x known) known {
			q := r.reshape(r.times(x, 300), 1, 2, 1)
			weights := r.op("Softmax", nil, r.op("MatMul", nil, q, r.constant(arrayOf(f32, []int{1, 1, 2}, 0.01, 0.02))))
			return r.op("MatMul", nil, r.op("Where", nil, r.op("IsNaN", nil, weights), r.scalar(0), weights), r.constant(arrayOf(f32, []int{1, 2, 1}, 1, 2)))
		},
		"before wide logits": func(r *trial, x known) known {
			return r.op("MatMul", nil, r.times(x, 300), r.constant(arrayOf(f32, []int{1, 16}, 0.5)))
		},
		"before an argmax": func(r *trial, x known) known { return r.op("ArgMax", nil, r.times(x, 300)) },
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for name, build := range cases {
			t.Run(name, func(t *testing.T) {
				r := newTrial(t, dev, 0)
				y := build(r, r.floats([]int{2, 1}, 1, 2))
				r.graph.Output("y", y.name, y.Type, y.Shape...)
				model := parse(t, dev, r.graph.Model(trialOpset), onnx.WithHalf())
				for range 3 { // before and after it is recorded
					must(model.Run(t.Context(), arrays{"x0": arrayOf(f32, []int{2, 1}, nan)}))(t) // This excuses no later run.
					_, err := model.Run(t.Context(), arrays{"x0": arrayOf(f32, []int{2, 1}, 1, 400)})
					if devicetest.Mentions(t, err, "65504", "WithHalf"); !errors.Is(err, tenon.ErrOverflow) {
						t.Fatalf("%v is no ErrOverflow", err)
					}
					must(0, difference(must(model.Run(t.Context(), r.inputs))(t)["y"], y.Array, 2e-3, 0))(t)
				}
				devicetest.Fails(t, dev, tenon.ErrOverflow, func(s *tenon.Scope) {
					model.Forward(s, map[string]*tenon.Tensor{"x0": s.Full(f32, 400, 2, 1)})
				})
			})
		}
	})
}

func TestHalfFusesAttentionWithAFloat32Mask(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		r := newTrial(t, dev, 0)
		y := r.masked(-1e9, false)
		r.graph.Output("y", y.name, y.Type, y.Shape...)
		var problems []string
		for _, step := range must(parse(t, dev, r.graph.Model(trialOpset), onnx.WithHalf()).Profile(t.Context(), r.inputs))(t) {
			for _, call := range step.Calls {
				if call.Family == "attention" || call.Family == "matmul" {
					problems = append(problems, call.Problem)
				}
			}
		}
		if got, want := fmt.Sprint(problems), "[float16[1 1 2 2] over [1 2 2] float32 mask"; len(problems) != 1 || !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s]", got, want)
		}
	})
}

// encoderLayer is the first half of a layer as exporters write it, with a scale before the heads are cut, keys
// without a bias, and a mask that is spread over all pairs of tokens.
func (r *trial) encoderLayer(x known) known {
	const tokens, heads, dim = 5, 2, 8
	weights := func(shape ...int) known {
		return r.constant(r.fill(f32, shape, func() float64 { return r.small() / 8 }))
	}
	linear := func(x known) known {
		return r.op("Add", nil, r.op("MatMul", nil, x, weights(heads*dim, heads*dim)), weights(heads*dim))
	}
	turned := func(x known, order ...int) known { return r.op("Transpose", attributes{"perm": order}, x) }
	cut := func(x known, order ...int) known { return turned(r.reshape(x, 1, tokens, heads, dim), order...) }
	q, k := cut(r.op("Mul", nil, linear(x), r.scalar(0.35)), 0, 2, 1, 3), cut(r.op("MatMul", nil, x, weights(heads*dim, heads*dim)), 0, 2, 3, 1)
	seen := r.op("And", nil, r.constant(arrayOf(tenon.Bool, []int{tokens, 1}, 1)), r.input(arrayOf(tenon.Bool, []int{tokens}, 1, 1, 0)))
	shares := r.op("Softmax", nil, r.op("Add", nil, r.op("MatMul", nil, q, k), r.op("Where", nil, seen, r.scalar(0), r.scalar(-inf))))
	mixed := r.op("MatMul", nil, r.op("Where", nil, r.op("IsNaN", nil, shares), r.scalar(0), shares), cut(linear(x), 0, 2, 1, 3))
	sum := r.op("Add", nil, linear(r.reshape(turned(mixed, 0, 2, 1, 3), x.Shape...)), x)
	return r.op("LayerNormalization", nil, sum, weights(heads*dim), weights(heads*dim))
}

// checkHalfSteps compares the graph with its nodes, in float32 and under WithHalf, which must take the given steps.
func (r *trial) checkHalfSteps(y known, want string) {
	t := r.t
	r.tolerance = roundings[f32]
	must(0, r.check(y))(t)
	r.graph.Output("y", y.name, y.Type, y.Shape...)
	model := parse(t, r.dev, r.graph.Model(trialOpset), onnx.WithHalf())
	must(0, difference(must(model.Run(t.Context(), r.inputs))(t)["y"], y.Array, 0, 4e-3*largestFinite(y.Array)))(t)
	var steps []string
	for _, step := range must(model.Profile(t.Context(), r.inputs))(t) {
		if len(step.Calls) > 0 {
			steps = append(steps, step.Operator)
		}
	}
	if got := strings.Join(steps, " "); got != want {
		t.Errorf("the steps are %s, want %s", got, want)
	}
}

func TestHalfAddsNoPassToAnEncoderLayer(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		r := newTrial(t, dev, 0)
		r.checkHalfSteps(r.encoderLayer(r.input(r.fill(f32, []int{1, 5, 16}, r.small))),
			"ToHalf MatMul+Add Where MatMul+ToFloat32+Add+Softmax+MatMul MatMul+Add+Add LayerNormalization ToFloat32")
	})
}

// decoderParts has the RMS norms, the rotated queries and keys, and the gated layer of a decoder. The tables have a head for each of the keys'.
func (r *trial) decoderParts(keyHeads int) known {
	const tokens, dim, width = 5, 8, 16
	weights := func(shape ...int) known {
		return r.constant(r.fill(f32, shape, func() float64 { return r.small() / 4 }))
	}
	norm := func(x known) known { return r.op("RMSNormalization", nil, x, weights(width)) }
	x := r.op("MatMul", nil, r.input(r.fill(f32, []int{2, tokens, width}, r.small)), weights(width, width))
	normal, cos, sin := norm(x), weights(keyHeads, tokens, dim), weights(keyHeads, tokens, dim)
	rotated := func(heads int) known {
		y := r.reshape(r.op("MatMul", nil, normal, weights(width, heads*dim)), 2, tokens, heads, dim)
		y = r.op("Transpose", attributes{"perm": []int{0, 2, 1, 3}}, y)
		first, second := r.op("Slice", nil, y, r.list(0), r.list(dim/2), r.list(3)), r.op("Slice", nil, y, r.list(dim/2), r.list(math.MaxInt64), r.list(3))
		return r.op("Add", nil, r.op("Mul", nil, y, cos), r.op("Mul", nil, r.op("Concat", attributes{"axis": -1}, r.op("Neg", nil, second), first), sin))
	}
	heads := r.op("Concat", attributes{"axis": 1}, rotated(2), rotated(keyHeads))
	normal = norm(r.reshape(heads, -1, width))
	gate := r.op("MatMul", nil, normal, weights(width, 24))
	return r.op("Mul", nil, r.op("Mul", nil, gate, r.op("Sigmoid", nil, gate)), r.op("MatMul", nil, normal, weights(width, 24)))
}

func TestHalfFusesADecodersNormsRotationsAndGate(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for heads, rotations := range map[int]string{1: "Rotations", 2: "Rotations Rotations"} {
			r := newTrial(t, dev, 0)
			r.checkHalfSteps(r.decoderParts(heads), "ToHalf MatMul RMSNormalization+MatMul "+rotations+" Concat Reshape GatedProduct ToFloat32")
		}
	})
}
