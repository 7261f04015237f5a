package pass

import (
	"math"

	"github.com/tenon/tenon/internal/onnx/ir"
)

// fuseLayerNorm finds a layer norm as exporters write it before opset 17.
func fuseLayerNorm(e *editor) {
	centred := of("Sub", "x", of("ReduceMean", "x"))
	normal := of("Div", centred, of("Sqrt", of("Add", of("ReduceMean", of("Pow", centred, 2.0)), "epsilon")))
	e.replace(of("Add", of("Mul", normal, "scale"), "shift"), func(n *ir.Node, m match) string {
		for _, mean := range m.nodes {
			if axis, ok := reducedAxis(mean); mean.Op == "ReduceMean" && (!ok || axis != -1) {
				return "its means are not over axis −1 alone"
			}
		}
		scale, shift := m.values["scale"], m.values["shift"]
		epsilon, ok := numberIn(m.values["epsilon"])
		if !ok || !(epsilon > 0) || math.IsInf(epsilon, 1) {
			return "its epsilon is not a positive constant"
		} else if !isWeight(scale) || !isWeight(shift) {
			return "its scale or its shift is not a stored tensor of floats"
		}
		become(n, "LayerNormalization", ir.Attributes{"epsilon": floatAttribute(epsilon)}, m.values["x"], scale, shift)
		return ""
	})
}

func isWeight(v *ir.Value) bool {
	return v.Parameter != nil || v.Constant != nil && v.Constant.Type.IsFloat()
}
