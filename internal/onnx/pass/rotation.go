package pass

import "github.com/tenon/tenon/internal/onnx/ir"

// fuseRotations finds the two usual ways to write out a rotary embedding. The fused nodes do the same arithmetic
// in one pass, so they need not know that the halves are slices of x, or that the tables repeat themselves.
func fuseRotations(e *editor) {
	const notHalves = "it joins more than two parts"
	turned := of("Concat", of("Neg", "second"), "first")
	e.replace(of("Add", of("Mul", turned, "sin"), of("Mul", "x", "cos")), func(n *ir.Node, m match) string {
		joined, x, cos := m.nodes[2], m.values["x"], m.values["cos"]
		if len(joined.Inputs) != 2 {
			return notHalves
		} else if cut := m.values["first"].Producer; cut != nil && len(cut.Inputs) > 0 && cut.Inputs[0] == cos {
			x, cos = cos, x
		}
		become(n, ir.Rotation, joined.Attributes, m.values["first"], m.values["second"], cos, m.values["sin"], x)
		return ""
	})
	first := of("Sub", of("Mul", "first", "cos"), of("Mul", "second", "sin"))
	second := of("Add", of("Mul", "second", "cos"), of("Mul", "first", "sin"))
	e.replace(of("Concat", first, second), func(n *ir.Node, m match) string {
		if len(n.Inputs) != 2 {
			return notHalves
		}
		become(n, ir.Rotation, n.Attributes, m.values["first"], m.values["second"], m.values["cos"], m.values["sin"])
		return ""
	})
}
