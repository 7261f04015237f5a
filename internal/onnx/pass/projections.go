package pass

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A projection is a linear layer whose result is cut into heads, as attention's queries, keys and values are.
type projection struct {
	product, sum  *ir.Node
	weights, bias *ir.Constant
}

// mergeProjections gives the projections of one value a single product, and a slice of its result each. That saves launches.
func mergeProjections(e *editor) {
	type key struct {
		graph *ir.Graph
		x     *ir.Value
		dtype tenon.DType
		rows  int
	}
	var keys []key
	groups := map[key][]projection{}
	e.graph.Walk(func(g *ir.Graph, n *ir.Node) {
		m, ok := of("Reshape", of("Add", of("MatMul", "x", "weights"), "bias")).match(n)
		if !ok {
			return
		}
		p := projection{m.nodes[2], m.nodes[1], m.values["weights"].Constant, m.values["bias"].Constant}
		if reason := e.whyNotMergeable(g, p); reason != "" {
			e.outcome.decline(p.product.Name, reason)
			return
		}
		k := key{g, m.values["x"], p.weights.Type, p.weights.Shape[0]}
		if groups[k] = append(groups[k], p); len(groups[k]) == 2 {
			keys = append(keys, k)
		}
	})
	before := map[*ir.Node][]*ir.Node{} // the merged nodes, by each product that they replace
	for _, k := range keys {
		merged := merge(k.graph, groups[k])
		for _, p := range groups[k] {
			before[p.product] = merged
		}
		e.outcome.Applied++
	}
	insertBefore(e.graph, before, map[*ir.Node]bool{})
}

// whyNotMergeable returns "" if a projection in g may be merged with others.
func (e *editor) whyNotMergeable(g *ir.Graph, p projection) string {
	const mostWeights = 1 << 20
	shared := func(v *ir.Value) bool { return e.readers[v] != 1 || v.Constant == nil && v.Graph != g }
	switch w := p.weights; {
	case w == nil || p.bias == nil:
		return "its weights or its bias are not constant"
	case len(w.Shape) != 2 || w.Len() == 0 || w.Shape[1]%8 != 0 || !w.Type.IsFloat():
		return "its weights are not a matrix of floats whose width is a multiple of 8"
	case w.Len() > mostWeights:
		return "its weights are so large that a launch costs little beside them"
	case p.bias.Type != w.Type || !slices.Equal(p.bias.Shape, w.Shape[1:]):
		return "its bias is not a vector that fits the weights"
	}
	for _, v := range []*ir.Value{p.product.Inputs[1], p.product.Outputs[0], p.sum.Outputs[0]} {
		if shared(v) {
			return "another node reads its weights or its result"
		} else if e.sensitive[v] {
			return roundingMatters
		}
	}
	return ""
}

// insertBefore puts each list of new nodes before the first node that it is listed under.
func insertBefore(g *ir.Graph, before map[*ir.Node][]*ir.Node, inserted map[*ir.Node]bool) {
	nodes := make([]*ir.Node, 0, len(g.Nodes))
	for _, n := range g.Nodes {
		if list := before[n]; list != nil && !inserted[list[0]] {
			nodes, inserted[list[0]] = append(nodes, list...), true
		}
		for _, body := range n.Bodies {
			insertBefore(body, before, inserted)
		}
		nodes = append(nodes, n)
	}
	g.Nodes = nodes
}

// merge returns the product and the sum for all the projections, and turns their own sums into slices of that.
func merge(g *ir.Graph, all []projection) []*ir.Node {
	rows := all[0].weights.Shape[0]
	weights, bias := tenon.Array{Type: all[0].weights.Type}, tenon.Array{Type: all[0].bias.Type}
	for _, p := range all {
		bias.Data = append(bias.Data, p.bias.Data...)
	}
	weights.Data = make([]byte, 0, rows*len(bias.Data))
	for row := range rows {
		for _, p := range all {
			weights.Data = append(weights.Data, p.weights.Data[row*len(p.bias.Data):][:len(p.bias.Data)]...)
		}
	}
	columns := len(bias.Data) / bias.Type.Size()
	weights.Shape, bias.Shape = []int{rows, columns}, []int{columns}

	like := func(old *ir.Node, inputs ...*ir.Value) *ir.Node {
		n := *old
		n.Inputs = inputs
		setOutput(g, &n)
		return &n
	}
	product := like(all[0].product, all[0].product.Inputs[0], newConstant(weights))
	sum := like(all[0].sum, product.Outputs[0], newConstant(bias))

	const boundsAreInputs = 10 // the opset from which Slice's are
	number, start := func(n int) *ir.Value { return newConstant(tenon.NewArray([]int{n})) }, 0
	for _, p := range all {
		end := start + p.bias.Len()
		p.sum.Opset = boundsAreInputs
		become(p.sum, "Slice", nil, sum.Outputs[0], number(start), number(end), number(-1))
		start = end
	}
	return []*ir.Node{product, sum}
}
