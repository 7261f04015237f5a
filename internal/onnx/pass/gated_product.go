package pass

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// mostFusedWeights is the largest matrix that is copied to save a launch in half precision. Beside a larger one, a launch costs little.
const mostFusedWeights = 1 << 22

// mergeGatedProducts turns the two products of a gated feed-forward layer, and the gate, into one node. It is for half precision.
func mergeGatedProducts(e *editor) {
	if e.Half == 0 || e.hasHalf {
		return
	}
	e.countReaders()
	for _, activation := range []string{"Swish", "Gelu", "Relu"} {
		e.replace(of("Mul", of(activation, of("MatMul", "x", "gate")), of("MatMul", "x", "up")), func(n *ir.Node, m match) string {
			gate, up, function := m.values["gate"].Constant, m.values["up"].Constant, m.nodes[1]
			chosen, builtIn := builtInActivation(function)
			switch {
			case !isFusibleMatrix(gate) || !isFusibleMatrix(up) || !slices.Equal(gate.Shape, up.Shape):
				return "its weights are not two constant matrices of float32, of one shape and a moderate size"
			case !builtIn:
				return "its activation is not one that a product has"
			case slices.ContainsFunc(m.nodes[1:], func(part *ir.Node) bool { return e.elementReaders[part.Outputs[0]] != 1 }):
				return "another node reads one of its parts"
			}
			n.Variant = ir.Usual
			become(n, ir.GatedProduct, ir.Attributes{"activation": intAttribute(int(chosen))}, m.values["x"], newConstant(sideBySide(gate, up)))
			return ""
		})
	}
}

func isFusibleMatrix(c *ir.Constant) bool {
	return c != nil && c.Type == tenon.Float32 && len(c.Shape) == 2 && c.Len() > 0 && c.Len() <= mostFusedWeights
}

func builtInActivation(n *ir.Node) (a tenon.Activation, ok bool) {
	switch n.Op {
	case "Relu":
		return tenon.ReLU, true
	case "Swish":
		return tenon.SiLU, n.Variant == ir.WrittenOut || n.Float("alpha") == 1
	}
	a, ok = map[string]tenon.Activation{"none": tenon.GELU, "tanh": tenon.GELUTanh}[n.Attributes.Text("approximate", "none")]
	return a, ok
}
