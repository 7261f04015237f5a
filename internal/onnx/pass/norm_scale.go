package pass

import (
	"math"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// foldNormScales moves the scale of an RMS norm into the weights of the one product that reads it, which can then
// take in the rest of the norm. It is for half precision.
func foldNormScales(e *editor) {
	if e.Half == 0 || e.hasHalf {
		return
	}
	e.countReaders()
	needed := neededNodes(e.graph)
	for _, product := range []string{"MatMul", ir.GatedProduct} {
		e.replace(of(product, of("RMSNormalization", "x", "scale"), "weights"), func(n *ir.Node, m match) string {
			norm, scale, weights := m.nodes[1], m.values["scale"].Constant, m.values["weights"].Constant
			switch {
			case !needed[n] || !mayBeFloat32(m.values["x"]):
				return skipped
			case e.elementReaders[norm.Outputs[0]] != 1:
				return "another node reads the norm's result"
			case !isFusibleMatrix(weights):
				return "the weights are not a constant matrix of float32, of a moderate size"
			case scale == nil || scale.Type != tenon.Float32 || !slices.Equal(scale.Shape, weights.Shape[:1]) || norm.Attributes.Int("axis", -1) != -1:
				return "the scale is not a constant vector along the last axis"
			}
			scaled, ok := scaleRows(weights, scale)
			if !ok {
				return "half precision would spoil the scaled weights"
			}
			norm.Inputs, norm.Variant, n.Inputs = norm.Inputs[:1], ir.Unscaled, []*ir.Value{n.Inputs[0], newConstant(scaled)}
			return ""
		})
	}
}

// scaleRows multiplies each row of a matrix by its factor. It reports whether the results lie well within float16's range.
func scaleRows(matrix, factors *ir.Constant) (tenon.Array, bool) {
	const leastMean, mostMean = 0x1p-12, 0x1p4
	values, total := tenon.Values[float32](matrix.Array), 0.0
	for row, factor := range tenon.Values[float32](factors.Array) {
		line := values[row*matrix.Shape[1]:][:matrix.Shape[1]]
		for i := range line {
			line[i] *= factor
			total += math.Abs(float64(line[i]))
		}
	}
	mean := total / float64(len(values))
	return tenon.NewArray(values, matrix.Shape...), mean >= leastMean && mean <= mostMean
}
