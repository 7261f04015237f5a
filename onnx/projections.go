package onnx

import (
	"slices"

	"github.com/tenon/tenon"
)

// A projection is a linear layer whose result is cut into heads, as attention's queries, keys and values are.
type projection struct {
	product, sum  *node
	weights, bias *tenon.Array
}

// mergeProjections gives the projections of one value a single product, and a slice of its result each.
// That saves launches, which are nothing beside large weights, so those are not copied.
func (b *builder) mergeProjections(top *graph, readers map[*slot]int, sensitive slotSet) {
	const mostWeights = 1 << 20
	type key struct {
		*graph
		x     *slot
		dtype tenon.DType
		rows  int
	}
	var keys []key
	groups := map[key][]projection{}
	top.walk(func(g *graph, n *node) {
		m, ok := (match{slots: map[string]*slot{}}).extend(of("Reshape", of("Add", of("MatMul", "x", "weights"), "bias")), firstOr(n.out, nil))
		if !ok || m.slots["weights"].constant == nil || m.slots["bias"].constant == nil {
			return
		}
		p := projection{m.nodes[2], m.nodes[1], m.slots["weights"].constant.array, m.slots["bias"].constant.array}
		shared := func(s *slot) bool { return readers[s] != 1 || sensitive[s] || s.constant == nil && s.graph != g }
		if w := p.weights; len(w.Shape) != 2 || w.Len() == 0 || w.Len() > mostWeights || w.Shape[1]%8 != 0 || !w.Type.IsFloat() ||
			p.bias.Type != w.Type || !slices.Equal(p.bias.Shape, w.Shape[1:]) || len(p.product.out) != 1 || len(p.sum.out) != 1 ||
			slices.ContainsFunc([]*slot{m.slots["weights"], p.product.out[0], p.sum.out[0]}, shared) {
			return
		}
		k := key{g, m.slots["x"], p.weights.Type, p.weights.Shape[0]}
		if groups[k] = append(groups[k], p); len(groups[k]) == 2 {
			keys = append(keys, k)
		}
	})
	before := map[*node][]*node{} // the merged nodes, by each product that they replace
	for _, k := range keys {
		merged := b.merge(k.graph, groups[k])
		for _, p := range groups[k] {
			before[p.product] = merged
		}
	}
	insertBefore(top, before, map[*node]bool{})
}

// insertBefore puts each list of new nodes before the first node that it is listed under.
func insertBefore(g *graph, before map[*node][]*node, inserted map[*node]bool) {
	nodes := make([]*node, 0, len(g.nodes))
	for _, n := range g.nodes {
		if list := before[n]; list != nil && !inserted[list[0]] {
			nodes, inserted[list[0]] = append(nodes, list...), true
		}
		for _, body := range n.bodies {
			insertBefore(body, before, inserted)
		}
		nodes = append(nodes, n)
	}
	g.nodes = nodes
}

// merge returns the product and the sum for all the projections, and turns their own sums into slices of that.
func (b *builder) merge(g *graph, all []projection) []*node {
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

	like := func(old *node, inputs ...*slot) *node {
		n := *old
		n.in, n.out = inputs, []*slot{b.newSlot(g)}
		n.out[0].producer = &n
		return &n
	}
	product := like(all[0].product, all[0].product.in[0], b.newConstant(weights))
	sum := like(all[0].sum, product.out[0], b.newConstant(bias))

	const boundsAreInputs = 10 // the opset from which Slice's are
	number, start := func(n int) *slot { return b.newConstant(tenon.NewArray([]int{n})) }, 0
	for _, p := range all {
		end := start + p.bias.Len()
		p.sum.opset = boundsAreInputs
		p.sum.become("Slice", Attributes{}, sum.out[0], number(start), number(end), number(-1))
		start = end
	}
	return []*node{product, sum}
}
