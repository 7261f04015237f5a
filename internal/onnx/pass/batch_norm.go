package pass

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// foldBatchNorm moves a batch norm into the filter and the bias of the convolution before it.
func foldBatchNorm(e *editor) {
	e.replace(of("BatchNormalization", of("Conv", "x", "filter")), e.scaleFilter)
}

// scaleFilter declines if a weight or a bias would overflow or underflow, or if a gain is so large or small that the sums could.
func (e *editor) scaleFilter(n *ir.Node, m match) string {
	const outOfRange = "the scaled weights could overflow or underflow"
	conv, filter := m.nodes[1], m.values["filter"].Constant
	switch {
	case e.readers[n.Inputs[0]] > 1:
		return "another node reads the convolution's result"
	case filter == nil || filter.Type != tenon.Float32 || len(filter.Shape) < 3:
		return "the filter is not a float32 constant"
	case len(n.Inputs) != 5 || n.Int("training_mode") != 0:
		return "it is in training mode"
	}
	channels := filter.Shape[0]
	vectors := [5][]float64{4: make([]float64, channels)} // scale, shift, mean, variance and the old bias
	for i, v := range slices.Concat(n.Inputs[1:], conv.Inputs[2:min(3, len(conv.Inputs))]) {
		if v != nil && v.Constant != nil && slices.Equal(v.Constant.Shape, []int{channels}) {
			vectors[i] = tenon.Values[float64](v.Constant.Array)
		} else if v != nil || i < 4 {
			return "its statistics, scale and biases are not constants with one number for each channel"
		}
	}
	weights, bias := tenon.Values[float32](filter.Array), make([]float32, channels)
	for c := range bias {
		gain := vectors[0][c] / math.Sqrt(vectors[3][c]+n.Float("epsilon"))
		bias[c] = float32((vectors[4][c]-vectors[2][c])*gain + vectors[1][c])
		if !(gain == 0 || math.Abs(gain) >= 0x1p-40 && math.Abs(gain) <= 0x1p20) || !(math.Abs(float64(bias[c])) <= math.MaxFloat32) {
			return outOfRange
		}
		for i, size := 0, len(weights)/channels; i < size; i++ {
			old := float64(weights[c*size+i])
			if scaled := math.Abs(old * gain); !(scaled <= math.MaxFloat32) || scaled != 0 && scaled < min(math.Abs(old), 0x1p-126) {
				return outOfRange
			}
			weights[c*size+i] = float32(old * gain)
		}
	}
	become(n, "Conv", conv.Attributes, m.values["x"], newConstant(tenon.NewArray(weights, filter.Shape...)), newConstant(tenon.NewArray(bias)))
	return ""
}
