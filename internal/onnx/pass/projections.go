package pass

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// A projection is a linear layer whose result is cut into heads, as attention's queries, keys and values are.
type projection struct {
	product, sum  *ir.Node // The sum is nil if there is no bias.
	weights, bias *ir.Constant
}

func (p projection) last() *ir.Node { return cmp.Or(p.sum, p.product) }

// projectionIn returns the projection that a node cuts into heads, if it does.
func projectionIn(n *ir.Node) (p projection, x *ir.Value, ok bool) {
	product := of("MatMul", "x", "weights")
	if m, ok := of("Reshape", of("Add", product, "bias")).match(n); ok {
		return projection{m.nodes[2], m.nodes[1], m.values["weights"].Constant, m.values["bias"].Constant}, m.values["x"], true
	} else if m, ok := of("Reshape", product).match(n); ok && m.values["weights"].Constant != nil {
		return projection{product: m.nodes[1], weights: m.values["weights"].Constant}, m.values["x"], true
	}
	return projection{}, nil, false
}

const (
	mostMergedWeights = 1 << 20
	tooLargeToMerge   = "its weights are so large that a launch costs little beside them"
)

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
		p, x, ok := projectionIn(n)
		if !ok {
			return
		}
		if reason := e.whyNotMergeable(g, p); reason != "" {
			e.outcome.decline(p.product.Name, reason)
			return
		}
		k := key{g, x, p.weights.Type, p.weights.Shape[0]}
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
	switch w := p.weights; {
	case w == nil || p.sum != nil && p.bias == nil:
		return "its weights or its bias are not constant"
	case len(w.Shape) != 2 || w.Len() == 0 || w.Shape[1]%8 != 0 || !w.Type.IsFloat():
		return "its weights are not a matrix of floats whose width is a multiple of 8"
	case w.Len() > mostMergedWeights:
		return tooLargeToMerge
	case p.sum != nil && (p.bias.Type != w.Type || !slices.Equal(p.bias.Shape, w.Shape[1:])):
		return "its bias is not a vector that fits the weights"
	}
	return e.whyNotPrivate(g, p.product.Inputs[1], p.product.Outputs[0], p.last().Outputs[0])
}

// whyNotPrivate returns "" if each of a projection's values has one reader, is a constant or belongs to g, and is not sensitive.
func (e *editor) whyNotPrivate(g *ir.Graph, values ...*ir.Value) string {
	for _, v := range values {
		if e.elementReaders[v] != 1 || v.Constant == nil && v.Graph != g {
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

// merge returns the product for all the projections, and their sum if any has a bias. It turns their own last nodes into slices of that.
func merge(g *ir.Graph, all []projection) []*ir.Node {
	t := all[0].weights.Type
	bias := tenon.Array{Type: t}
	negativeZero := append(make([]byte, t.Size()-1), 0x80) // Adding it changes no number.
	var firstSum *ir.Node
	var matrices []*ir.Constant
	var lasts []*ir.Node
	for _, p := range all {
		matrices, lasts = append(matrices, p.weights), append(lasts, p.last())
		if firstSum = cmp.Or(firstSum, p.sum); p.sum != nil {
			bias.Data = append(bias.Data, p.bias.Data...)
		} else {
			bias.Data = append(bias.Data, bytes.Repeat(negativeZero, p.weights.Shape[1])...)
		}
	}
	weights := sideBySide(matrices...)
	bias.Shape = weights.Shape[1:]

	nodes := []*ir.Node{copyNode(g, all[0].product, all[0].product.Inputs[0], newConstant(weights))}
	if firstSum != nil {
		nodes = append(nodes, copyNode(g, firstSum, nodes[0].Outputs[0], newConstant(bias)))
	}
	becomeSlices(lasts, nodes[len(nodes)-1].Outputs[0], matrices)
	return nodes
}

// copyNode returns a new node of g that is like an old one, with other inputs.
func copyNode(g *ir.Graph, old *ir.Node, inputs ...*ir.Value) *ir.Node {
	n := *old
	n.Inputs = inputs
	setOutput(g, &n)
	return &n
}

// becomeSlices turns nodes into consecutive slices of a value's last axis, each as wide as its matrix.
func becomeSlices(nodes []*ir.Node, whole *ir.Value, matrices []*ir.Constant) {
	const boundsAreInputs = 10 // the opset from which Slice's are
	number, start := func(n int) *ir.Value { return newConstant(tenon.NewArray([]int{n})) }, 0
	for i, n := range nodes {
		end := start + matrices[i].Shape[1]
		n.Opset, n.Variant = boundsAreInputs, ir.Usual
		become(n, "Slice", nil, whole, number(start), number(end), number(-1))
		start = end
	}
}

// sideBySide joins matrices of one type and height.
func sideBySide(matrices ...*ir.Constant) tenon.Array {
	rows, columns := matrices[0].Shape[0], 0
	for _, m := range matrices {
		columns += m.Shape[1]
	}
	joined := tenon.Array{Type: matrices[0].Type, Shape: []int{rows, columns}}
	joined.Data = make([]byte, 0, rows*columns*joined.Type.Size())
	for row := range rows {
		for _, m := range matrices {
			rowBytes := m.Shape[1] * m.Type.Size()
			joined.Data = append(joined.Data, m.Data[row*rowBytes:][:rowBytes]...)
		}
	}
	return joined
}
