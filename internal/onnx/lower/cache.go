package lower

import (
	"slices"

	"github.com/tenon/tenon"
)

// A decoder takes its cache as inputs, the pasts, and gives each back with the new tokens as an output, a present.
// This file keeps a step from copying the cache, when Forward is given the presents of the step before.

// pastInputs has the positions of the pasts of each attention operator. They grow along their last axis but one.
var pastInputs = map[string][]int{
	"Attention": {pastKeys, pastValues}, microsoft + "Attention": {4}, microsoft + "QAttention": {8},
	microsoft + "MultiHeadAttention": {6, 7}, microsoft + "GroupQueryAttention": {groupedPastKeys, groupedPastValues},
}

// findCaches notes which inputs are pasts. It also changes how the nodes of a written-out attention are computed that extend and read them.
func (p *Program) findCaches() {
	inputAt, isOutput, fromPresent := map[*slot]int{}, map[*slot]bool{}, map[*slot]bool{}
	for i, s := range p.graph.inputs {
		inputAt[s] = i
	}
	notePast := func(s *slot, axis int) bool {
		i, isInput := inputAt[s]
		if !isInput {
			return false
		}
		if sizes := p.inputs[i].Sizes(); axis >= -len(sizes) && axis < len(sizes) && sizes[(axis+len(sizes))%len(sizes)] >= 0 {
			return false // It could not take the longer present.
		}
		p.pasts = append(p.pasts, i)
		return true
	}
	seen := map[*graph]bool{}
	p.graph.walk(func(g *graph, n *node) {
		if !seen[g] {
			seen[g] = true
			for _, s := range g.outputs {
				isOutput[s] = true
			}
		}
		switch view := cacheViews[n.op]; {
		case n.fromUser:
		case n.op == "Concat" && len(n.in) == 2 && isOutput[n.out[0]] && notePast(n.in[0], n.integer("axis")):
			n.compute, fromPresent[n.out[0]] = concatToPast, true
		case view != nil && fromPresent[n.in[0]]:
			n.compute, fromPresent[n.out[0]] = view.or(n.compute), true
		}
		for _, i := range pastInputs[n.op] {
			if i < len(n.in) && !n.fromUser {
				notePast(n.in[i], -2)
			}
		}
	})
}

// continuesSequence reports whether a run has a past with tokens in it. Such a run is not
// replayed: its shapes change at each step, and a replay would copy the cache in and out.
func (p *Program) continuesSequence(inputs []tenon.Array) bool {
	return slices.ContainsFunc(p.pasts, func(i int) bool { return inputs[i].Len() > 0 })
}

// fresh returns a value for a new tensor, which Forward need not copy.
func fresh(t *tensor) *value {
	v := computed(t)
	v.fresh = true
	return v
}

// extended returns a past, which may be nil, followed by more along an axis.
func (c *call) extended(past *value, more *tensor, axis int) *value {
	if past == nil {
		return computed(more)
	}
	return fresh(c.Append(c.tensor(past), more, axis))
}

func concatToPast(c *call) []*value {
	past, more := c.input(0), c.input(1)
	if past.len() == 0 || more.len() == 0 { // An empty one may have any shape.
		return operators["Concat"].compute(c)
	}
	return []*value{c.extended(past, c.tensor(more), c.integer("axis"))}
}
