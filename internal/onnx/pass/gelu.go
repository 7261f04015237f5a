package pass

import (
	"math"

	"github.com/tenon/tenon/internal/onnx/ir"
)

// fuseGelu finds x · (1 + erf(x / √2)) / 2, in each order in which exporters write it.
func fuseGelu(e *editor) {
	for _, scaled := range []pattern{of("Div", "x", math.Sqrt2), of("Mul", "x", math.Sqrt2/2)} {
		gate := of("Add", of("Erf", scaled), 1.0) // No half type holds √2 closely enough to match, so no step needs rounding.
		for halved, p := range []pattern{
			ir.HalvedProduct: of("Mul", of("Mul", "x", gate), 0.5),
			ir.HalvedInput:   of("Mul", of("Mul", "x", 0.5), gate),
			ir.HalvedGate:    of("Mul", "x", of("Mul", gate, 0.5)),
		} {
			e.replace(p, func(n *ir.Node, m match) string {
				factor, _ := numberIn(m.numbers[0])
				if halved == ir.HalvedInput {
					factor, _ = numberIn(m.numbers[1])
				}
				if scaled.op == "Div" {
					factor = 1 / factor // A division would slow an epilogue, and erf does not magnify the difference.
				}
				attributes := ir.Attributes{"factor": floatAttribute(factor), "halved": intAttribute(halved)}
				become(n, "Gelu", attributes, append([]*ir.Value{m.values["x"]}, m.numbers...)...)
				n.Variant = ir.WrittenOut
				return ""
			})
		}
	}
}
