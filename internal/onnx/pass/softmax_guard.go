package pass

import (
	"math"

	"github.com/tenon/tenon/internal/onnx/ir"
)

// fuseSoftmaxGuard finds a Softmax whose NaNs are replaced by zeros. PyTorch exports that for rows of attention in which every key is masked.
func fuseSoftmaxGuard(e *editor) {
	e.replace(of("Where", of("IsNaN", "weights"), 0.0, "weights"), func(n *ir.Node, m match) string {
		softmax := m.values["weights"].Producer
		if softmax == nil || softmax.Op != "Softmax" || softmax.Custom {
			return "what it guards is not a Softmax"
		} else if zero, _ := numberIn(m.numbers[0]); math.Signbit(zero) {
			return "it replaces NaN by −0"
		}
		n.Opset = softmax.Opset // It gives the axis its meaning, and can differ inside a function.
		become(n, ir.GuardedSoftmax, softmax.Attributes, softmax.Inputs...)
		return ""
	})
}
