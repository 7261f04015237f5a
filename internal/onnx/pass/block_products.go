package pass

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// mergeBlockProducts gives three block products of one value, such as attention's projections, a single product and a slice of its result each.
// The input is then read, and rounded, only once.
func mergeBlockProducts(e *editor) {
	type key struct {
		graph   *ir.Graph
		x       *ir.Value
		columns int
		rounded bool
	}
	var keys []key
	groups, sums := map[key][]*ir.Node{}, map[*ir.Value]*ir.Node{}
	e.graph.Walk(func(g *ir.Graph, n *ir.Node) {
		if n.Op == ir.BlockProduct && len(n.Blocks) == 1 && !e.sensitive[n.Outputs[0]] {
			k := key{g, n.Inputs[0], n.Blocks[0].Columns, n.Attributes.Has("rounded")}
			if groups[k] = append(groups[k], n); len(groups[k]) == 3 {
				keys = append(keys, k)
			}
		} else if m, ok := of("Add", of(ir.BlockProduct), "bias").match(n); ok && n.Outputs[0].Graph == m.nodes[1].Outputs[0].Graph {
			product, bias := m.nodes[1], m.values["bias"].Constant
			if bias != nil && slices.Equal(bias.Shape, []int{product.Blocks[0].Rows}) && e.readers[product.Outputs[0]] == 1 {
				sums[product.Outputs[0]] = n
			}
		}
	})
	before := map[*ir.Node][]*ir.Node{}
	for _, k := range keys {
		products := groups[k][:3]
		before[products[0]] = joinBlockProducts(k.graph, products, sums)
		e.outcome.Applied++
	}
	insertBefore(e.graph, before, map[*ir.Node]bool{})
}

// joinBlockProducts returns the nodes that compute all the products, and turns those into slices.
// If sums has a node that adds a constant bias for each of them, those nodes become the slices.
func joinBlockProducts(g *ir.Graph, products []*ir.Node, sums map[*ir.Value]*ir.Node) []*ir.Node {
	whole := *products[0]
	whole.Blocks = nil
	setOutput(g, &whole).Type = products[0].Outputs[0].Type
	var bias tenon.Array
	var biased []*ir.Node
	for _, n := range products {
		if whole.Blocks = append(whole.Blocks, n.Blocks...); sums[n.Outputs[0]] != nil {
			sum := sums[n.Outputs[0]]
			own := sum.Inputs[1-slices.Index(sum.Inputs, n.Outputs[0])].Constant
			bias.Type, bias.Data, biased = own.Type, append(bias.Data, own.Data...), append(biased, sum)
		}
	}
	nodes := []*ir.Node{&whole}
	if len(biased) == len(products) {
		bias.Shape = []int{len(bias.Data) / bias.Type.Size()}
		sum := *biased[0]
		sum.Inputs = []*ir.Value{whole.Outputs[0], newConstant(bias)}
		setOutput(g, &sum).Type = whole.Outputs[0].Type
		nodes, products = append(nodes, &sum), biased
	}
	const boundsAreInputs = 10 // the opset from which Slice's are
	number, start := func(n int) *ir.Value { return newConstant(tenon.NewArray([]int{n})) }, 0
	for i, n := range products {
		end := start + whole.Blocks[i].Rows
		n.Opset, n.Blocks, n.Variant = boundsAreInputs, nil, ir.Usual
		become(n, "Slice", nil, nodes[len(nodes)-1].Outputs[0], number(start), number(end), number(-1))
		start = end
	}
	return nodes
}
