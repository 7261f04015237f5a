package ref

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

func logSoftmax(x []float64) []float64 {
	largest, others := slices.Max(x), 0.0
	peak := slices.Index(x, largest)
	for i, v := range x {
		if i != peak {
			others += math.Exp(v - largest)
		}
	}
	if math.IsInf(largest, 0) {
		others = math.NaN()
	}
	y := make([]float64, len(x))
	for i, v := range x {
		y[i] = v - largest - math.Log1p(others)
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

func init() { define(weightedCrossEntropy) }

func weightedCrossEntropy(d op.WeightedCrossEntropy, args [][]float64, scalars []float64) error {
	weights, losses, grad := args[op.WeightedWeights], args[op.WeightedLosses], args[op.WeightedLogitsGrad]
	labelWeights, spread := args[op.WeightedLabelWeights], scalars[0]/float64(d.Classes)
	clear(grad)
	if clear(labelWeights); !d.Backward {
		clear(losses)
	}
	for row, value := range args[op.WeightedLabels] {
		label := int(value)
		if label == op.IgnoredLabel {
			continue
		}
		if label < 0 || label >= d.Classes {
			return &op.IndexError{Family: op.FamilyCrossEntropy, Index: int64(label), Length: int64(d.Classes)}
		}
		own := (1 - scalars[0]) * weights[label]
		for class, log := range logSoftmax(args[op.WeightedLogits][row*d.Classes:][:d.Classes]) {
			target := spread * weights[class]
			if class == label {
				target += own
			}
			if d.Backward {
				grad[row*d.Classes+class] = losses[row] * (math.Exp(log)*(own+spread*args[op.WeightedWeightSum][0]) - target)
			} else if class == label || spread != 0 {
				losses[row], labelWeights[row] = losses[row]-target*log, weights[label]
			}
		}
	}
	return nil
}
