package pass

import (
	"github.com/tenon/tenon/internal/onnx/ir"
)

// markScores gives the nodes between a product and a softmax the variant [ir.Scores], so that they can run as attention.
// It notes in maskedScores the results of those that add a mask for a softmax with no guard.
func markScores(e *editor) {
	needed := neededNodes(e.graph)
	e.graph.Walk(func(_ *ir.Graph, n *ir.Node) {
		switch {
		case !needed[n] || n.Custom || n.Op != "Softmax" && n.Op != ir.GuardedSoftmax:
		case e.markBackFrom(n.Inputs[0], 1, n.Op == ir.GuardedSoftmax):
			e.outcome.Applied++
		default:
			e.outcome.decline(n.Name, "its input is not a MatMul with only a scale and a mask")
		}
	})
}

// markBackFrom marks the producer of a value that lies at a distance before a softmax, and its own producers. It reports whether it reached a product.
func (e *editor) markBackFrom(v *ir.Value, distance int, guarded bool) (reached bool) {
	const farthest = 4
	n := v.Producer
	if n == nil || n.Custom || e.sensitive[v] || distance > farthest {
		return false
	}
	switch n.Op {
	case "MatMul":
		n.Variant = ir.Scores
		return true
	case "Add":
		n.Variant, e.maskedScores[v] = ir.Scores, !guarded
	case "Mul", "Div":
		n.Variant = ir.Scores
	case "Cast":
	default:
		return false
	}
	for _, input := range n.Inputs {
		reached = e.markBackFrom(input, distance+1, guarded) || reached
	}
	return reached
}
