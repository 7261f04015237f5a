package ref

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	defineTotal(blockProduct)
	define(blockGather)
}

// widenBlocks returns the rows of a matrix, from the values of its bytes.
func widenBlocks(w op.BlockMatrix, bytes []float64) (rows [][]float32) {
	for _, part := range w.Used() {
		data := make([]byte, part.Format.RowBytes(w.Columns))
		for range part.Rows {
			for i := range data {
				data[i] = byte(bytes[i])
			}
			row := make([]float32, w.Columns)
			part.Format.Widen(row, data)
			rows, bytes = append(rows, row), bytes[len(data):]
		}
	}
	return rows
}

func blockProduct(d op.BlockProduct, args [][]float64, scalars []float64) {
	weights, columns := widenBlocks(d.W, args[op.BlockW]), d.N()
	for row := range d.M {
		a := args[op.BlockA][row*d.W.Columns:][:d.W.Columns]
		if d.Normed {
			a = rmsNormed(a, args[op.BlockNorm], float64(d.Epsilon))
		}
		dot := func(n int) (sum float64) {
			for k, w := range weights[n] {
				sum += a[k] * float64(w)
			}
			return sum
		}
		for n := range columns {
			i, v := row*columns+n, dot(n)
			if d.Scaled {
				v *= scalars[0]
			}
			v, _ = Activate(d.Activation, withResidual(d.Epilogue, v+at(args[op.BlockBias], n), at(args[op.BlockResidual], i), scalars))
			if d.Gated {
				v *= dot(columns + n)
			}
			if d.Accumulate {
				v += args[op.BlockC][i]
			}
			args[op.BlockC][i] = v
		}
	}
}

func rmsNormed(x, weight []float64, epsilon float64) []float64 {
	var squares float64
	for _, v := range x {
		squares += v * v
	}
	y := make([]float64, len(x))
	for i, v := range x {
		y[i] = v / math.Sqrt(squares/float64(len(x))+epsilon) * weight[i]
	}
	return y
}

func blockGather(d op.BlockGather, args [][]float64, _ []float64) error {
	weights := widenBlocks(d.W, args[op.GatherData])
	for i, index := range args[op.GatherIndex] {
		if index < 0 || index >= float64(len(weights)) {
			return &op.IndexError{Family: op.FamilyGather, Index: int64(index), Length: int64(len(weights))}
		}
		for k, w := range weights[int(index)] {
			args[op.GatherOut][i*d.W.Columns+k] = float64(w)
		}
	}
	return nil
}
