package onnx_test

import (
	"math"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

// Each graph must give the stated values, both whole and node by node.
func TestValuesThatFusionsCouldChange(t *testing.T) {
	one := []int{1, 1}
	typed := func(r *trial, t tenon.DType, v float64) known { return r.constant(arrayOf(t, nil, v)) }
	atInfinities := func(name string, a attributes) func(*trial) known {
		return func(r *trial) known { return r.op(name, a, r.floats([]int{3}, -inf, inf, nan)) }
	}
	cases := []struct {
		name  string
		build func(r *trial) known
		want  []float64
	}{
		{"a cast to float64 last", func(r *trial) known {
			return r.op("Cast", castTo(tenon.Float64), r.op("Floor", nil, r.op("Div", nil, r.floats([]int{3}, 1, 2, 3), r.scalar(0.1))))
		}, []float64{10, 20, 30}},
		{"a cast from float64 first", func(r *trial) known {
			return r.op("Floor", nil, r.op("Div", nil, r.op("Cast", castTo(f32), r.input(tenon.NewArray([]float64{1, 2, 3}))), r.scalar(0.1)))
		}, []float64{10, 20, 30}},
		{"float16 between nodes", func(r *trial) known {
			return r.op("Floor", nil, r.op("Mul", nil, r.input(arrayOf(tenon.Float16, nil, 0.1)), typed(r, tenon.Float16, 10)))
		}, []float64{1}},
		{"a product and then a sum", func(r *trial) known {
			return r.op("Sub", nil, r.op("Mul", nil, r.floats(nil, 0.1), r.scalar(10)), r.scalar(1))
		}, []float64{0}},
		{"a division after a product", func(r *trial) known { return r.op("Div", nil, r.times(r.floats(one, 41), 1), r.scalar(41)) }, []float64{1}},
		{"a scale before a product", func(r *trial) known {
			return r.times(r.op("Mul", nil, r.floats(one, 0x1p120), r.scalar(0x1p-19)), 0x1p20)
		}, []float64{0x1p121}},
		{"a guard", func(r *trial) known {
			weights := r.op("Softmax", nil, r.op("MatMul", nil, r.floats([]int{1, 2, 1}, inf, 1), r.floats([]int{1, 1, 1}, 1)))
			return r.op("MatMul", nil, r.op("Where", nil, r.op("IsNaN", nil, weights), r.scalar(0), weights), r.floats([]int{1, 1, 1}, 5))
		}, []float64{0, 5}},
		{"a row of −Inf", func(r *trial) known { return r.masked(-inf, false) }, []float64{1, 2, nan, nan}},
		{"a written-out SiLU", func(r *trial) known {
			x := r.floats([]int{2}, -inf, inf)
			return r.op("Mul", nil, x, r.op("Sigmoid", nil, x))
		}, []float64{nan, inf}},
		{"a GELU whose constants have an axis", func(r *trial) known {
			x, number := r.floats(nil, 30), func(v float64) known { return r.constant(arrayOf(f32, []int{1}, v)) }
			gate := r.op("Add", nil, r.op("Erf", nil, r.op("Div", nil, x, number(math.Sqrt2))), number(1))
			return r.op("Mul", nil, r.op("Mul", nil, x, gate), number(0.5))
		}, []float64{30}},
		{"Sign", atInfinities("Sign", nil), []float64{-1, 1, nan}},
		{"Softsign", atInfinities("Softsign", nil), []float64{-1, 1, nan}},
		{"Swish", atInfinities("Swish", nil), []float64{0, inf, nan}},
		{"Swish with alpha", atInfinities("Swish", attributes{"alpha": 1.7}), []float64{0, inf, nan}},
		{"HardSwish", atInfinities("HardSwish", nil), []float64{0, inf, nan}},
		{"Mish", atInfinities("Mish", nil), []float64{0, inf, nan}},
		{"Gelu", atInfinities("Gelu", nil), []float64{0, inf, nan}},
		{"Gelu with tanh", atInfinities("Gelu", attributes{"approximate": "tanh"}), []float64{0, inf, nan}},
	}
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				r := newTrial(t, dev, 0)
				y := c.build(r)
				must(0, difference(y.Array, arrayOf(y.Type, y.Shape, c.want...), 0, 0))(t)
				must(0, r.check(y))(t)
			})
		}
	})
}

func TestEmptyInputs(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, dev *tenon.Device) {
		for _, shape := range [][]int{{0, 2, 2, 2}, {2, 0, 2, 2}, {2, 2, 2, 0}} {
			r := newTrial(t, dev, 0)
			x, channels, row := r.floats(shape, 1), r.floats(shape[1:2], 1), r.floats(shape[3:], 1)
			for _, y := range []known{
				r.op("Softmax", nil, x), r.op("LogSoftmax", nil, x), r.op("Hardmax", nil, x), r.op("PRelu", nil, x, row), r.op("Mean", nil, x, x),
				r.op("LpNormalization", nil, x), r.op("MeanVarianceNormalization", nil, x), r.op("LayerNormalization", nil, x, row, row),
				r.op("RMSNormalization", nil, x, row), r.op("InstanceNormalization", nil, x, channels, channels),
				r.op("GroupNormalization", attributes{"num_groups": 2}, x, channels, channels),
				r.op("BatchNormalization", nil, x, channels, channels, channels, channels),
			} {
				if y.String() != x.String() {
					t.Errorf("%s is %v%s", y.name, y.Array, &r.log)
				}
			}
		}
	})
}
