package pass

import (
	"github.com/tenon/tenon/internal/onnx/ir"
)

// fuseGates finds the product of x and a sigmoid, or a hard sigmoid, of x.
func fuseGates(e *editor) {
	for _, form := range []struct{ gate, activation string }{{"Sigmoid", "Swish"}, {"HardSigmoid", "HardSwish"}} {
		e.replace(of("Mul", "x", of(form.gate, "x")), func(n *ir.Node, m match) string {
			gate := m.nodes[1]
			become(n, form.activation, ir.Attributes{"alpha": floatAttribute(gate.Float("alpha")), "beta": floatAttribute(gate.Float("beta"))}, m.values["x"])
			n.Variant = ir.WrittenOut
			return ""
		})
	}
}
