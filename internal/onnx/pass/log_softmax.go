package pass

import (
	"github.com/tenon/tenon/internal/onnx/ir"
)

// fuseLogSoftmax finds the form in which the specification writes LogSoftmax out before opset 29.
func fuseLogSoftmax(e *editor) {
	shifted := of("Sub", "x", of("ReduceMax", "x"))
	e.replace(of("Sub", shifted, of("Log", of("ReduceSum", of("Exp", shifted)))), func(n *ir.Node, m match) string {
		var axes []int
		for _, reduction := range m.nodes {
			if reduction.Op != "ReduceMax" && reduction.Op != "ReduceSum" {
				continue
			}
			axis, ok := reducedAxis(reduction)
			if axes = append(axes, axis); !ok || axis != axes[0] {
				return "its reductions are not all over the same single axis"
			}
		}
		n.Opset = max(n.Opset, 13) // Earlier, the axis stood for all axes from it on.
		become(n, "LogSoftmax", ir.Attributes{"axis": intAttribute(axes[0])}, m.values["x"])
		return ""
	})
}
