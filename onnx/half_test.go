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
