package pass

import (
	"math"

	"github.com/tenon/tenon/internal/onnx/ir"
)

// fuseRMSNorm finds an RMS norm as exporters write it before opset 23, with a stored scale or with none.
func fuseRMSNorm(e *editor) {
	for _, square := range []pattern{of("Pow", "x", 2.0), of("Mul", "x", "x")} {
		root := of("Sqrt", of("Add", of("ReduceMean", square), "epsilon"))
		// The root comes first in a product, so that it is what names x.
		for _, normal := range []pattern{of("Mul", of("Reciprocal", root), "x"), of("Mul", of("Div", 1.0, root), "x"), of("Div", "x", root)} {
			e.replace(normal, becomeRMSNorm)
		}
	}
	e.graph.Walk(func(_ *ir.Graph, n *ir.Node) {
		if !n.Custom && n.Op == "Mul" && !e.sensitive[firstOutput(n)] {
			e.takeScale(n)
		}
	})
}

func becomeRMSNorm(n *ir.Node, m match) string {
	for _, mean := range m.nodes {
		if axis, ok := reducedAxis(mean); mean.Op == "ReduceMean" && (!ok || axis != -1) {
			return "its mean is not over axis −1 alone"
		}
	}
	epsilon, ok := numberIn(m.values["epsilon"])
	if !ok || !(epsilon > 0) || math.IsInf(epsilon, 1) || !isWeight(m.values["epsilon"]) {
		return "its epsilon is not a positive constant"
	}
	const firstOpset = 23
	n.Opset, n.Variant = firstOpset, ir.Unscaled
	become(n, "RMSNormalization", ir.Attributes{"epsilon": floatAttribute(epsilon)}, m.values["x"])
	return ""
}

// takeScale turns the product of an unscaled norm and a weight into a norm with that scale.
func (e *editor) takeScale(product *ir.Node) {
	for i, v := range product.Inputs {
		norm, scale := v.Producer, product.Inputs[1-i]
		if norm != nil && norm.Op == "Cast" && !norm.Custom && v.Element != 0 && v.Element == norm.Inputs[0].Element {
			norm = norm.Inputs[0].Producer // Older exporters keep a cast that does nothing.
		}
		if norm != nil && norm.Variant == ir.Unscaled && isWeight(scale) && e.readers[v] == 1 {
			product.Opset = norm.Opset
			become(product, norm.Op, norm.Attributes, norm.Inputs[0], scale)
			return
		}
	}
}
