package pass

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// foldBatchNorm moves a batch norm into the filter and the bias of the convolution before it.
func foldBatchNorm(e *editor) {
	e.replace(of("BatchNormalization", of("Conv", "x", "filter")), e.foldStatistics)
}

// foldChannelScales does the same for a frozen batch norm that is written out: a product with a constant for each
// channel, and then perhaps a sum with another. A sum that is left alone becomes a bias or a residual when it runs.
func foldChannelScales(e *editor) {
	folded := map[*ir.Node]bool{}
	e.graph.Walk(func(_ *ir.Graph, n *ir.Node) {
		if n.Op != "Mul" && n.Op != "Add" {
			return
		}
		m, ok := of(n.Op, of("Conv", "x", "filter"), "constant").match(n)
		if !ok || n.Op == "Add" && !folded[m.nodes[1]] {
			return
		}
		conv := m.nodes[1]
		numbers := perChannel(m.values["constant"].Constant, m.values["filter"].Constant)
		if numbers == nil {
			return
		}
		gains, shifts := numbers, make([]float64, len(numbers))
		if n.Op == "Add" {
			gains, shifts = slices.Repeat([]float64{1}, len(numbers)), numbers
		}
		reason := roundingMatters
		if !e.sensitive[n.Outputs[0]] {
			reason = e.scaleFilter(n, conv, make([]float64, len(numbers)), gains, shifts)
		}
		if folded[n] = reason == ""; folded[n] {
			e.outcome.Applied++
		} else {
			e.outcome.decline(n.Name, reason)
		}
	})
}

// perChannel returns the elements of c if it has one for each channel of a filter's result, and broadcasts along the other axes. Either may be nil.
func perChannel(c, filter *ir.Constant) []float64 {
	if c == nil || filter == nil || len(filter.Shape) < 3 || c.Type != filter.Type {
		return nil
	}
	axis := len(c.Shape) - len(filter.Shape) + 1
	if axis < 0 || axis > 1 || c.Shape[axis] != filter.Shape[0] || c.Len() != filter.Shape[0] || c.Len() == 0 {
		return nil
	}
	return tenon.Values[float64](c.Array)
}

const notPerChannel = "its statistics, scale and biases are not constants with one number for each channel"

func (e *editor) foldStatistics(n *ir.Node, m match) string {
	if len(n.Inputs) != 5 || n.Int("training_mode") != 0 {
		return "it is in training mode"
	}
	var vectors [4][]float64 // scale, shift, mean and variance
	for i, v := range n.Inputs[1:] {
		if v == nil || v.Constant == nil || len(v.Constant.Shape) != 1 || i > 0 && v.Constant.Len() != len(vectors[0]) {
			return notPerChannel
		}
		vectors[i] = tenon.Values[float64](v.Constant.Array)
	}
	for c, variance := range vectors[3] {
		vectors[0][c] /= math.Sqrt(variance + n.Float("epsilon"))
	}
	return e.scaleFilter(n, m.nodes[1], vectors[2], vectors[0], vectors[1])
}

// scaleFilter makes n a convolution that gives (conv − mean)·gain + shift. It declines if a weight
// or a bias would overflow or underflow, or if a gain is so large or small that the sums could.
func (e *editor) scaleFilter(n, conv *ir.Node, means, gains, shifts []float64) string {
	const outOfRange = "the scaled weights could overflow or underflow"
	filter, channels := conv.Inputs[1].Constant, len(gains)
	switch {
	case e.readers[conv.Outputs[0]] > 1:
		return "another node reads the convolution's result"
	case filter == nil || filter.Type != tenon.Float32 || len(filter.Shape) < 3:
		return "the filter is not a float32 constant"
	case filter.Shape[0] != channels:
		return notPerChannel
	}
	bias := make([]float32, channels)
	if len(conv.Inputs) > 2 && conv.Inputs[2] != nil {
		old := conv.Inputs[2].Constant
		if old == nil || !slices.Equal(old.Shape, []int{channels}) {
			return notPerChannel
		}
		bias = tenon.Values[float32](old.Array)
	}
	weights := tenon.Values[float32](filter.Array)
	for c, gain := range gains {
		bias[c] = float32((float64(bias[c])-means[c])*gain + shifts[c])
		if !(gain == 0 || math.Abs(gain) >= 0x1p-40 && math.Abs(gain) <= 0x1p20) || !(math.Abs(float64(bias[c])) <= math.MaxFloat32) {
			return outOfRange
		}
		for i, size := 0, len(weights)/channels; i < size && gain != 1; i++ {
			old := float64(weights[c*size+i])
			if scaled := math.Abs(old * gain); !(scaled <= math.MaxFloat32) || scaled != 0 && scaled < min(math.Abs(old), 0x1p-126) {
				return outOfRange
			}
			weights[c*size+i] = float32(old * gain)
		}
	}
	become(n, "Conv", conv.Attributes, conv.Inputs[0], newConstant(tenon.NewArray(weights, filter.Shape...)), newConstant(tenon.NewArray(bias)))
	return ""
}
