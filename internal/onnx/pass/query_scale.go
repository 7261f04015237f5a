package pass

import "github.com/tenon/tenon/internal/onnx/ir"

// delayQueryScales moves a factor from before the views that cut queries into heads to after them.
// There attention takes it in, and the projection can be merged with those of the keys and the values.
func delayQueryScales(e *editor) {
	before := map[*ir.Node][]*ir.Node{}
	e.graph.Walk(func(g *ir.Graph, n *ir.Node) {
		if n.Op != "MatMul" || n.Variant != ir.Scores {
			return
		}
		alone := func(v *ir.Value) bool {
			return v.Producer != nil && !v.Producer.Custom && v.Graph == g && e.elementReaders[v] == 1 && !e.sensitive[v]
		}
		var firstView *ir.Node
		v := n.Inputs[0]
		for alone(v) && (v.Producer.Op == "Reshape" || v.Producer.Op == "Transpose") {
			firstView, v = v.Producer, v.Producer.Inputs[0]
		}
		if firstView == nil || !alone(v) || e.readers[v] != 1 || v.Producer.Op != "Mul" {
			return
		}
		scaling := *v.Producer
		unscaled, factor := scaling.Inputs[0], scaling.Inputs[1]
		if number, ok := numberIn(factor); !ok || len(factor.Constant.Shape) > 0 || !(number >= 1.0/16 && number < 1) {
			return
		}
		e.elementReaders[v], scaling.Inputs = 0, []*ir.Value{n.Inputs[0], factor}
		firstView.Inputs = append([]*ir.Value{unscaled}, firstView.Inputs[1:]...)
		n.Inputs = []*ir.Value{setOutput(g, &scaling), n.Inputs[1]}
		n.Inputs[0].Type, before[n] = v.Type, []*ir.Node{&scaling}
		e.outcome.Applied++
	})
	insertBefore(e.graph, before, map[*ir.Node]bool{})
}
