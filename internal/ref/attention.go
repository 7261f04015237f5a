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
	defineTotal(func(d op.Attention, args [][]float64, scalars []float64) { attention(d, args, scalars) })
}

// dropoutFactor is what dropout multiplies a pair's weight by. Pairs are numbered in row-major order.
func dropoutFactor(d *op.Attention, state, scalars []float64, pair int) float64 {
	if !d.Dropout {
		return 1
	}
	if word := op.Philox(uint64(state[0]), uint64(state[1])+uint64(pair/4))[pair%4]; float64(word>>8)/(1<<24) < scalars[1] {
		return 0
	}
	return scalars[2]
}

// biasGradRow returns the row of the bias's gradient to which a query adds.
func biasGradRow(d *op.Attention, query int) int {
	b := d.BiasGrad
	return (query/d.Queries/d.Heads%b[0]*b[1]+query/d.Queries%d.Heads%b[1])*b[2] + query%d.Queries%b[2]
}

// correction returns what makes up for the rounding of a query's log-sum-exp to the type t.
func correction(t op.DType, scores []float64, lse float64) float64 {
	if math.IsInf(lse, -1) {
		return 1
	}
	if t == op.Float32 {
		lse = float64(float32(lse))
	}
	total := 0.0
	for _, score := range scores {
		total += math.Exp(score - lse)
	}
	return 1 / total
}

func attention(d op.Attention, args [][]float64, scalars []float64) {
	scale := scalars[0]
	narrow := func(position, row int) []float64 { return args[position][row*d.Dim:][:d.Dim] }
	wide := func(position, row int) []float64 { return args[position][row*d.ValueDim:][:d.ValueDim] }
	for position, o := range d.Operands() {
		if o.Role == op.Out {
			clear(args[position])
		}
	}
	if d.ScalesQueries {
		scale *= scalars[1]
	}
	scores := make([]float64, d.Keys)
	for query := range d.Batch * d.Heads * d.Queries {
		firstKey := query / d.Queries / d.Group() * d.Keys
		for j := range scores {
			mask := at(args[op.AttentionMask], query*d.Keys+j)
			bias := at(args[op.AttentionBias], query*d.Keys+j)
			if j >= d.Visible(query%d.Queries) || d.MaskType == op.Bool && mask == 0 || !d.Plain && math.IsInf(mask, -1) {
				scores[j] = math.Inf(-1)
				continue
			}
			if scores[j] = bias; !math.IsInf(bias, -1) {
				scores[j] += scale * inner(narrow(op.AttentionQ, query), narrow(op.AttentionK, firstKey+j))
			}
			if d.MaskType != op.Bool {
				scores[j] += mask
			}
		}
		lse := logSumExp(scores)
		if d.Backward {
			lse = args[op.AttentionLSE][query]
		} else if d.SaveLSE {
			args[op.AttentionLSE][query] = lse
		}
		if d.SaveCorrection {
			args[op.AttentionCorrection][query] = correction(d.Type.Wide(), scores, lse)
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
		if d.Guarded && math.IsNaN(total) {
			probabilities, total = make([]float64, d.Keys), 1
		}
		for j, score := range scores {
			if !d.Plain && math.IsInf(score, -1) {
				continue
			}
			key, p, m := firstKey+j, math.Exp(score-lse), dropoutFactor(&d, args[op.AttentionState], scalars, query*d.Keys+j)
			if !d.Backward {
				addScaled(out, m*probabilities[j]/total, wide(op.AttentionV, key))
				continue
			}
			dout := wide(op.AttentionOutGrad, query)
			ds := p * (m*inner(dout, wide(op.AttentionV, key)) - inner(dout, out))
			if d.HasBiasGrad() {
				args[op.AttentionBiasGrad][biasGradRow(&d, query)*d.Keys+j] += ds
			}
			addScaled(narrow(op.AttentionQGrad, query), scale*ds, narrow(op.AttentionK, key))
			addScaled(narrow(op.AttentionKGrad, key), scale*ds, narrow(op.AttentionQ, query))
			addScaled(wide(op.AttentionVGrad, key), m*p, dout)
		}
	}
}
