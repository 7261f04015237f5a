package reduce

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/elementwise"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A weightedCrossEntropy finds each row's peak and total as a crossEntropy does, and then
// sweeps the row once more, with the weights, while it is still in the cache.
type weightedCrossEntropy struct {
	crossEntropy
	weights, rowLosses, labelWeights, weightSum array
	// Forward, sweep gives Σ weight · (peak − logit) and Σ weight. Backward, it writes the gradient.
	sweep *elementwise.Kernel
	// sums has room for the two results of a forward sweep, beside each peak.
	sums array
}

// The operands of a sweep. Its scalars are the peak, and the factors of the exponential and of the weight.
const (
	sweepLogits = iota
	sweepWeights
	sweepResult
	sweepWeightSum
)

func planWeightedCrossEntropy(m *host.Machine, d op.WeightedCrossEntropy) *backend.Plan {
	wide := d.Type.Wide()
	operand := func(position int) array { return array{dtype: wide, operand: position} }
	c := &weightedCrossEntropy{
		crossEntropy: crossEntropy{CrossEntropy: op.CrossEntropy(d), labels: array{dtype: d.LabelType, operand: op.WeightedLabels}},
		weights:      operand(op.WeightedWeights), rowLosses: operand(op.WeightedLosses),
		labelWeights: operand(op.WeightedLabelWeights), weightSum: operand(op.WeightedWeightSum),
	}
	logits := array{dtype: d.Type, operand: op.WeightedLogits}
	c.rowPlan = newRowPlan(&schedule{machine: m}, d.Rows, d.Classes, logits, logits, logits)
	c.sumExponentials(false)

	shifted, weight := expr.Input(sweepLogits).Sub(expr.Scalar(0)), expr.Input(sweepWeights)
	spec := elementwise.Spec{Compute: wide, Types: [op.MaxOperands]op.DType{d.Type, wide, wide, wide}, Cols: [op.MaxOperands]int{1, 1, 1, 1}}
	if d.Backward {
		c.out.operand, c.visit, spec.Types[sweepResult] = op.WeightedLogitsGrad, c.writeGradients, d.Type
		spec.Program = expr.Compile(sweepResult, shifted.Then(expr.OpExp).Mul(expr.Scalar(1)).Sub(weight.Mul(expr.Scalar(2))))
	} else {
		c.visit, c.sums = c.writeLosses, c.reserve(wide, 2*max(m.Threads*mostBlockRows, c.longRowSlots()))
		spec.Program = expr.Compile(sweepResult, weight.Mul(shifted.Then(expr.OpNeg)), weight)
		spec.Folds[sweepResult], spec.Folds[sweepWeightSum] = elementwise.FoldSum, elementwise.FoldSum
	}
	c.sweep = elementwise.Compile(m.ISA, spec)
	c.addPasses()
	return &backend.Plan{Workspace: c.workspace, Run: func(s backend.Stream, call *backend.Call) error {
		if _, err := c.countLabels(call); err != nil {
			return err
		}
		return c.run(s, call)
	}}
}

// longRowSlots is the number of peaks where rows are cut into pieces, and otherwise 0.
func (c *weightedCrossEntropy) longRowSlots() int {
	if c.pieces == 1 {
		return 0
	}
	return c.rows * c.pieces
}

func (a array) load(call *backend.Call, i int) float64 { return a.dtype.Load(a.at(call, i)) }

func (a array) store(call *backend.Call, i int, v float64) { a.dtype.Store(a.at(call, i), v) }

func (c *weightedCrossEntropy) writeLosses(call *backend.Call, _, first, n, at int) {
	smoothing := call.Scalars[0]
	for row := first; row < first+n; row, at = row+1, at+1 {
		var loss, weight float64
		if label := int(c.label(call, row)); label != op.IgnoredLabel {
			logTotal := math.Log(c.totals.load(call, at))
			weight = c.weights.load(call, label)
			if loss = (1 - smoothing) * weight * (logTotal - c.shiftedLogit(call, row*c.Classes+label, at)); smoothing != 0 {
				loss += smoothing / float64(c.Classes) * c.lossOfAllClasses(call, row, at, logTotal)
			}
		}
		c.rowLosses.store(call, row, loss)
		c.labelWeights.store(call, row, weight)
	}
}

// lossOfAllClasses returns a row's −Σ weight · log p. Summing in pieces keeps a long row accurate.
func (c *weightedCrossEntropy) lossOfAllClasses(call *backend.Call, row, at int, logTotal float64) (loss float64) {
	b := elementwise.Block{Rows: 1, Scalars: []float64{c.peaks.load(call, at)}}
	b.Ptr[sweepResult], b.Ptr[sweepWeightSum] = c.sums.at(call, 2*at), c.sums.at(call, 2*at+1)
	for class := 0; class < c.Classes; class += rowPiece {
		b.Cols, b.Ptr[sweepLogits], b.Ptr[sweepWeights] = min(rowPiece, c.Classes-class), c.x.at(call, row*c.Classes+class), c.weights.at(call, class)
		c.sweep.Run(&b)
		loss += c.sums.load(call, 2*at) + logTotal*c.sums.load(call, 2*at+1)
	}
	return loss
}

func (c *weightedCrossEntropy) writeGradients(call *backend.Call, _, first, n, at int) {
	smoothing := call.Scalars[0]
	spread := smoothing / float64(c.Classes)
	for row := first; row < first+n; row, at = row+1, at+1 {
		label, start := int(c.label(call, row)), row*c.Classes
		if label == op.IgnoredLabel {
			clear(unsafe.Slice((*byte)(c.out.at(call, start)), c.Classes*c.Type.Size()))
			continue
		}
		dy, weight := c.rowLosses.load(call, row), c.weights.load(call, label)
		own := (1 - smoothing) * weight
		factor := dy * (own + spread*c.weightSum.load(call, 0)) / c.totals.load(call, at)
		b := elementwise.Block{Rows: 1, Cols: c.Classes, Scalars: []float64{c.peaks.load(call, at), factor, dy * spread}}
		b.Ptr[sweepLogits], b.Ptr[sweepWeights], b.Ptr[sweepResult] = c.x.at(call, start), c.weights.at(call, 0), c.out.at(call, start)
		c.sweep.Run(&b)
		c.out.store(call, start+label, math.Exp(c.shiftedLogit(call, start+label, at))*factor-dy*(own+spread*weight))
	}
}
