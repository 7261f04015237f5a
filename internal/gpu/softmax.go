package gpu

import "github.com/tenon/tenon/internal/op"

func init() {
	register(algorithm("rows", planSoftmax), algorithm("rows", planCrossEntropy), algorithm("rows", planWeightedCrossEntropy))
}

const (
	rowThreads     = 256
	mostRowThreads = 1024
)

// A rowGroups shares rows out among groups of threads, as row.cuh does.
type rowGroups struct {
	defines
	rows, lanes int
	held        int // elements, by a lane at one time
}

// newRowGroups gives a row enough lanes to hold it in registers, if a block has that many.
func newRowGroups(t op.DType, rows, length int, misaligned op.OperandSet) rowGroups {
	vec := vectorLength(t, length, misaligned)
	held := min(64/(vec*t.Wide().Size()), 8)
	return rowGroups{
		defines{"T": t, "VEC": vec, "HELD": held, "MOST_THREADS": mostRowThreads},
		rows, min(1<<ceilLog2(op.CeilDiv(length, vec*held)), mostRowThreads), vec * held,
	}
}

func (r rowGroups) grid() grid { return blocksOf(max(r.lanes, rowThreads), r.rows*r.lanes) }

func planSoftmax(b *builder, d op.Softmax) error {
	r := newRowGroups(d.Type, d.Rows, d.Length, d.Misaligned)
	k, args := kernel{file: "softmax.cu", name: "softmax", defines: r.defines}, []any{operand(op.SoftmaxX), operand(op.SoftmaxY)}
	if d.Backward {
		k.name, args = "softmax_grad", append(args, operand(op.SoftmaxYGrad))
	}
	b.launch(k, r.grid(), append(args, d.Rows, d.Length, r.lanes, cFlag(d.Log))...)
	return nil
}

func planCrossEntropy(b *builder, d op.CrossEntropy) error {
	const (
		inVectors  = 1<<op.CrossEntropyLogits | 1<<op.CrossEntropyLogitsGrad
		tallyBytes = 16
		mostBlocks = 1 << 14
	)
	r := newRowGroups(d.Type, d.Rows, d.Classes, d.Misaligned&inVectors)
	r.defines["IGNORED_LABEL"] = op.IgnoredLabel
	named := func(name string) kernel { return kernel{file: "cross_entropy.cu", name: name, defines: r.defines} }
	logits, labels, wide := operand(op.CrossEntropyLogits), operand(op.CrossEntropyLabels), cFlag(d.LabelType == op.Int64)
	loss, count := operand(op.CrossEntropyLoss), operand(op.CrossEntropyCount)
	g := r.grid()
	if d.Backward {
		b.launch(named("cross_entropy_grad"), g,
			logits, labels, loss, count, operand(op.CrossEntropyLogitsGrad), faultFlag, d.Rows, d.Classes, r.lanes, wide)
		return nil
	}
	if threads := d.Rows * r.lanes; threads <= mostRowThreads {
		g = blocksOf(max(1<<ceilLog2(threads), 32), threads) // One block needs no second launch.
	}
	turns := g.blocks[0]
	g.blocks[0] = min(turns, mostBlocks)
	var shares ref
	if turns > 1 {
		shares = b.scratch(g.blocks[0] * tallyBytes)
	}
	b.launch(named("cross_entropy"), g, logits, labels, loss, count, shares, faultFlag, d.Rows, d.Classes, r.lanes, wide, turns)
	if turns > 1 {
		b.launch(named("cross_entropy_conclude"), blocksOf(mostRowThreads, 1), shares, loss, count, g.blocks[0])
	}
	return nil
}

func planWeightedCrossEntropy(b *builder, d op.WeightedCrossEntropy) error {
	const inVectors = 1<<op.WeightedLogits | 1<<op.WeightedLogitsGrad
	r := newRowGroups(d.Type, d.Rows, d.Classes, d.Misaligned&inVectors)
	r.defines["IGNORED_LABEL"] = op.IgnoredLabel
	k := kernel{file: "cross_entropy.cu", name: "weighted_cross_entropy", defines: r.defines}
	args := []any{operand(op.WeightedLogits), operand(op.WeightedLabels), operand(op.WeightedWeights), operand(op.WeightedLosses)}
	if d.Backward {
		k.name, args = "weighted_cross_entropy_grad", append(args, operand(op.WeightedWeightSum), operand(op.WeightedLogitsGrad))
	} else {
		args = append(args, operand(op.WeightedLabelWeights))
	}
	b.launch(k, r.grid(), append(args, faultFlag, scalar{0, d.Type.Wide()}, d.Rows, d.Classes, r.lanes, cFlag(d.LabelType == op.Int64))...)
	return nil
}
