package ref

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

func logSoftmax(x []float64) []float64 {
	largest, sum := slices.Max(x), 0.0
	for _, v := range x {
		sum += math.Exp(v - largest)
	}
	y := make([]float64, len(x))
	for i, v := range x {
		y[i] = v - largest - math.Log(sum)
	}
	return y
}

func init() {
	defineTotal(func(d op.Softmax, args [][]float64, _ []float64) { softmax(d, args) })
}

func softmax(d op.Softmax, args [][]float64) {
	for row := range d.Rows {
		x, y := args[op.SoftmaxX][row*d.Length:][:d.Length], args[op.SoftmaxY][row*d.Length:][:d.Length]
		if d.Backward {
			softmaxGrad(d.Log, x, y, args[op.SoftmaxYGrad][row*d.Length:][:d.Length])
			continue
		}
		for i, v := range logSoftmax(x) {
			if y[i] = v; !d.Log {
				y[i] = math.Exp(v)
			}
		}
	}
}

func softmaxGrad(log bool, dx, y, dy []float64) {
	sum, dot := 0.0, 0.0
	for i := range y {
		sum += dy[i]
		dot += dy[i] * y[i]
	}
	for i := range dx {
		if log {
			dx[i] = dy[i] - math.Exp(y[i])*sum
		} else {
			dx[i] = y[i] * (dy[i] - dot)
		}
	}
}

func init() {
	define(func(d op.CrossEntropy, args [][]float64, _ []float64) error { return crossEntropy(d, args) })
}

func crossEntropy(d op.CrossEntropy, args [][]float64) error {
	loss, count, grad := args[op.CrossEntropyLoss], args[op.CrossEntropyCount], args[op.CrossEntropyLogitsGrad]
	clear(grad)
	sum, rows := 0.0, 0.0
	for row, label := range args[op.CrossEntropyLabels] {
		if label == op.IgnoredLabel {
			continue
		}
		if label < 0 || int(label) >= d.Classes {
			return &op.IndexError{Family: op.FamilyCrossEntropy, Index: int64(label), Length: int64(d.Classes)}
		}
		logs := logSoftmax(args[op.CrossEntropyLogits][row*d.Classes:][:d.Classes])
		sum, rows = sum-logs[int(label)], rows+1
		if !d.Backward {
			continue
		}
		for class, v := range logs {
			p := math.Exp(v)
			if class == int(label) {
				p--
			}
			grad[row*d.Classes+class] = p * loss[0] / count[0]
		}
	}
	if !d.Backward {
		loss[0], count[0] = sum/rows, rows
	}
	return nil
}
