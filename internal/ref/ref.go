// Package ref holds the obvious float64 loops that all else is tested against.
// It knows nothing of strides or element types: each operand is the slice of
// its values in row-major order.
package ref

import (
	"fmt"

	"github.com/tenon/tenon/internal/op"
)

var references = map[op.Family]func(desc op.Desc, args [][]float64, scalars []float64) error{}

// define gives a family its reference, which may fail on a bad index. Call it from init.
func define[D op.Desc](run func(d D, args [][]float64, scalars []float64) error) {
	var zero D
	references[zero.Family()] = func(desc op.Desc, args [][]float64, scalars []float64) error { return run(desc.(D), args, scalars) }
}

// defineTotal is define for a reference that cannot fail.
func defineTotal[D op.Desc](run func(d D, args [][]float64, scalars []float64)) {
	define(func(d D, args [][]float64, scalars []float64) error {
		run(d, args, scalars)
		return nil
	})
}

// Run computes the outputs among args, which follow the descriptor's operands.
func Run(desc op.Desc, args [][]float64, scalars []float64) error {
	run := references[desc.Family()]
	if run == nil {
		return fmt.Errorf("no reference for %T", desc)
	}
	return run(desc, args, scalars)
}

// at returns values[i], or 0 for an absent operand.
func at(values []float64, i int) float64 {
	if len(values) == 0 {
		return 0
	}
	return values[i]
}

func init() {
	defineTotal(elementwise)
}

func elementwise(d op.Map, args [][]float64, scalars []float64) {
	inputs, outputs := make([]float64, d.Program.Inputs), make([]float64, len(d.Program.Outputs))
	for i := range d.Len() {
		for j := range inputs {
			inputs[j] = at(args[j], i)
		}
		d.Program.Eval(outputs, inputs, scalars)
		for j, v := range outputs {
			args[len(inputs)+j][i] = v
		}
	}
}

func init() {
	defineTotal(func(d op.Random, args [][]float64, _ []float64) { random(d, args) })
}

func random(d op.Random, args [][]float64) {
	state := args[op.RandomState]
	for i := range d.Len {
		word := op.Philox(uint64(state[0]), uint64(state[1])+uint64(i/4))[i%4]
		args[op.RandomOut][i] = float64(word>>8) / (1 << 24)
	}
	state[1] += float64(op.CeilDiv(d.Len, 4))
}
