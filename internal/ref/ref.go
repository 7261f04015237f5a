// Package ref holds the obvious float64 loops that all else is tested against.
// It knows nothing of strides or element types: each operand is the slice of
// its values in row-major order.
package ref

import (
	"fmt"

	"github.com/tenon/tenon/internal/op"
)

// Run computes the outputs among args, which follow the descriptor's operands.
func Run(desc op.Desc, args [][]float64, scalars []float64) error {
	switch d := desc.(type) {
	case op.Map:
		elementwise(d, args, scalars)
	case op.MatMul:
		matmul(d, args, scalars)
	case op.Conv:
		conv(d, args, scalars)
	case op.QuantizedConv:
		quantizedConv(d, args, scalars)
	case op.Pool:
		pool(d, args)
	case op.Gather:
		return gather(d, args)
	case op.Reduce:
		reduce(d, args)
	case op.Softmax:
		softmax(d, args)
	case op.CrossEntropy:
		return crossEntropy(d, args)
	case op.Norm:
		norm(d, args, scalars[0])
	case op.Attention:
		attention(d, args, scalars[0])
	case op.Random:
		random(d, args)
	default:
		return fmt.Errorf("no reference for %T", desc)
	}
	return nil
}

// at returns values[i], or 0 for an absent operand.
func at(values []float64, i int) float64 {
	if len(values) == 0 {
		return 0
	}
	return values[i]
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

func random(d op.Random, args [][]float64) {
	state := args[op.RandomState]
	for i := range d.Len {
		word := op.Philox(uint64(state[0]), uint64(state[1])+uint64(i/4))[i%4]
		args[op.RandomOut][i] = float64(word>>8) / (1 << 24)
	}
	state[1] += float64(op.CeilDiv(d.Len, 4))
}
