package onnx_test

import (
	"strings"
	"testing"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/devicetest"
)

func TestProfileShowsFusionsAndWhyNot(t *testing.T) {
	attention := func(axis int) func(*trial) known {
		return func(r *trial) known {
			x, half := r.floats([]int{2, 2, 2, 2}, 1, 2, 3), r.scalar(0.5)
			keys := r.reshape(r.op("Transpose", attributes{"perm": []int{0, 2, 1}}, r.reshape(x, 4, 2, 2)), 2, 2, 2, 2)
			scores := r.op("MatMul", nil, r.op("Mul", nil, x, half), r.op("Mul", nil, keys, half))
			scores = r.op("Add", nil, r.op("Add", nil, scores, x), r.floats([]int{2, 2}, 0, -1))
			weights := r.op("Softmax", attributes{"axis": axis}, scores)
			return r.op("MatMul", nil, r.op("Where", nil, r.op("IsNaN", nil, weights), r.scalar(0), weights), x)
		}
	}
	for _, c := range []struct {
		name     string
		build    func(*trial) known
		launches int
		note     string
	}{
		{"attention with a relative bias", attention(-1), 2, ""},
		{"a softmax over queries", attention(-2), 0, "not over the last axis"},
		{"an RMS norm", func(r *trial) known {
			x := r.floats([]int{2, 2}, 1, 2, 3)
			mean := r.op("ReduceMean", nil, r.op("Pow", nil, x, r.scalar(2)), r.list(-1))
			normal := r.op("Mul", nil, x, r.op("Reciprocal", nil, r.op("Sqrt", nil, r.op("Add", nil, mean, r.scalar(1e-5)))))
			return r.op("Mul", nil, r.constant(tenon.NewArray([]float32{2, 3})), normal)
		}, 1, ""},
		{"a rotary embedding", func(r *trial) known {
			x, table := r.floats([]int{3, 4}, 1, 2, 3), r.floats([]int{4}, 0.5, 2)
			half := func(start int) known { return r.op("Slice", nil, x, r.list(start), r.list(start+2), r.list(1)) }
			turned := r.op("Concat", attributes{"axis": -1}, r.op("Neg", nil, half(2)), half(0))
			return r.op("Add", nil, r.op("Mul", nil, x, table), r.op("Mul", nil, turned, table))
		}, 1, ""},
		{"a gated layer", func(r *trial) known {
			x := r.floats([]int{2, 2}, 1, 2, 3)
			gate := r.op("MatMul", nil, x, x)
			return r.op("Mul", nil, r.op("Mul", nil, gate, r.op("Sigmoid", nil, gate)), r.op("MatMul", nil, x, x))
		}, 2, ""},
		{"a product with two readers", func(r *trial) known {
			x := r.floats([]int{2, 2}, 1, 2, 3)
			y := r.op("MatMul", nil, x, x)
			return r.op("Add", nil, y, r.op("Relu", nil, y))
		}, 2, "several readers"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newTrial(t, devicetest.Open(t, "cpu"), 0)
			y := c.build(r)
			r.tolerance = 1e-6
			must(0, r.check(y))(t)
			r.graph.Output("y", y.name, f32, y.Shape...)
			launches, notes := 0, ""
			for _, step := range must(parse(t, r.dev, r.graph.Model(trialOpset)).Profile(t.Context(), r.inputs))(t) {
				launches, notes = launches+len(step.Calls), notes+strings.Join(step.Notes, ";")
			}
			if c.launches > 0 && launches != c.launches || !strings.Contains(notes, c.note) {
				t.Errorf("got %d launches and the notes %q, want %d and %q", launches, notes, c.launches, c.note)
			}
		})
	}
}
