package ref

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

func inner(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func addScaled(sum []float64, factor float64, x []float64) {
	for i := range sum {
		sum[i] += factor * x[i]
	}
}

func logSumExp(x []float64) float64 {
	largest, sum := slices.Max(x), 0.0
	if math.IsInf(largest, -1) {
		return largest
	}
	for _, v := range x {
		sum += math.Exp(v - largest)
	}
	return largest + math.Log(sum)
}

func init() {
	defineTotal(func(d op.Attention, args [][]float64, scalars []float64) { attention(d, args, scalars[0]) })
}

func attention(d op.Attention, args [][]float64, scale float64) {
	narrow := func(position, row int) []float64 { return args[position][row*d.Dim:][:d.Dim] }
	wide := func(position, row int) []float64 { return args[position][row*d.ValueDim:][:d.ValueDim] }
	for position, o := range d.Operands() {
		if o.Role == op.Out {
			clear(args[position])
		}
	}
	scores := make([]float64, d.Keys)
	for query := range d.Batch * d.Heads * d.Queries {
		firstKey := query / d.Queries / d.Group() * d.Keys
		for j := range scores {
			mask := at(args[op.AttentionMask], query*d.Keys+j)
			if j >= d.Visible(query%d.Queries) || d.MaskType == op.Bool && mask == 0 || !d.Plain && math.IsInf(mask, -1) {
				scores[j] = math.Inf(-1)
				continue
			}
			if scores[j] = scale * inner(narrow(op.AttentionQ, query), narrow(op.AttentionK, firstKey+j)); d.MaskType != op.Bool {
				scores[j] += mask
			}
		}
		lse := logSumExp(scores)
		if d.Backward {
			lse = args[op.AttentionLSE][query]
		} else if d.SaveLSE {
			args[op.AttentionLSE][query] = lse
		}
		if !d.Plain && math.IsInf(lse, -1) {
			continue
		}
		out, probabilities := wide(op.AttentionOut, query), make([]float64, d.Keys)
		largest, total := slices.Max(scores), 0.0
		for j, score := range scores { // The lse of huge scores has lost the logarithm of their number.
			probabilities[j] = math.Exp(score - largest)
			total += probabilities[j]
		}
		for j, score := range scores {
			if !d.Plain && math.IsInf(score, -1) {
				continue
			}
			key, p := firstKey+j, math.Exp(score-lse)
			if !d.Backward {
				addScaled(out, probabilities[j]/total, wide(op.AttentionV, key))
				continue
			}
			dout := wide(op.AttentionOutGrad, query)
			ds := p * (inner(dout, wide(op.AttentionV, key)) - inner(dout, out))
			addScaled(narrow(op.AttentionQGrad, query), scale*ds, narrow(op.AttentionK, key))
			addScaled(narrow(op.AttentionKGrad, key), scale*ds, narrow(op.AttentionQ, query))
			addScaled(wide(op.AttentionVGrad, key), p, dout)
		}
	}
}
