package pass

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

var integerProjection = of("Reshape",
	of("Add", of("Mul", of("Cast", of("MatMulInteger", "x", "weights", "x zero", "zero")), of("Mul", "x scale", "scale")), "bias"))

// The nodes of that pattern, after the Reshape.
const (
	integerBias = 1 + iota
	integerScaling
	integerCast
	integerProduct
	integerScales
)

// mergeIntegerProjections is mergeProjections for the layers that dynamic quantisation writes. The merged layer has a scale and a zero point for each column.
func mergeIntegerProjections(e *editor) {
	type key struct {
		graph     *ir.Graph
		quantizer *ir.Node
		dtype     tenon.DType
		rows      int
	}
	var keys []key
	groups := map[key][]match{}
	e.graph.Walk(func(g *ir.Graph, n *ir.Node) {
		m, ok := integerProjection.match(n)
		if !ok {
			return
		}
		if m.values["x scale"].Constant != nil { // The pattern takes the two scales in either order.
			m.values["x scale"], m.values["scale"] = m.values["scale"], m.values["x scale"]
		}
		if reason := e.whyNotMergeableIntegers(g, m); reason != "" {
			e.outcome.decline(m.nodes[integerProduct].Name, reason)
			return
		}
		weights := m.values["weights"].Constant
		k := key{g, m.values["x"].Producer, weights.Type, weights.Shape[0]}
		if groups[k] = append(groups[k], m); len(groups[k]) == 2 {
			keys = append(keys, k)
		}
	})
	before := map[*ir.Node][]*ir.Node{}
	for _, k := range keys {
		merged := mergeIntegers(k.graph, groups[k])
		for _, m := range groups[k] {
			before[m.nodes[integerProduct]] = merged
		}
		e.outcome.Applied++
	}
	insertBefore(e.graph, before, map[*ir.Node]bool{})
}

// whyNotMergeableIntegers returns "" if a match in g may be merged with others.
func (e *editor) whyNotMergeableIntegers(g *ir.Graph, m match) string {
	quantizer, weights := m.values["x"].Producer, m.values["weights"].Constant
	switch {
	case quantizer == nil || quantizer.Op != "DynamicQuantizeLinear" || quantizer.Custom ||
		!slices.Equal(quantizer.Outputs, []*ir.Value{m.values["x"], m.values["x scale"], m.values["x zero"]}):
		return "its input, scale and zero point do not come from one DynamicQuantizeLinear"
	case weights == nil || len(weights.Shape) != 2 || weights.Len() == 0 || weights.Shape[1]%8 != 0:
		return "its weights are not a constant matrix whose width is a multiple of 8"
	case weights.Len() > mostMergedWeights:
		return tooLargeToMerge
	}
	for name, t := range map[string]tenon.DType{"zero": weights.Type, "scale": tenon.Float32, "bias": tenon.Float32} {
		if c := m.values[name].Constant; c == nil || c.Type != t || len(c.Shape) > 1 || c.Len() != weights.Shape[1] && (c.Len() != 1 || name == "bias") {
			return "its zero point, its scale or its bias is not a constant that fits the weights"
		}
	}
	private := []*ir.Value{m.values["weights"]}
	for _, n := range m.nodes[integerBias:integerScales] {
		private = append(private, n.Outputs[0])
	}
	return e.whyNotPrivate(g, private...)
}

// mergeIntegers returns the nodes of one layer for all the matches, and turns their own last nodes into slices of that.
func mergeIntegers(g *ir.Graph, all []match) (nodes []*ir.Node) {
	var lasts []*ir.Node
	var matrices []*ir.Constant
	for _, m := range all {
		lasts, matrices = append(lasts, m.nodes[integerBias]), append(matrices, m.values["weights"].Constant)
	}
	first, weights := all[0], sideBySide(matrices...)
	byColumn := func(name string) *ir.Value {
		joined := tenon.Array{Type: first.values[name].Constant.Type, Shape: weights.Shape[1:]}
		for i, m := range all {
			part := m.values[name].Constant
			joined.Data = append(joined.Data, slices.Repeat(part.Data, matrices[i].Shape[1]/part.Len())...)
		}
		return newConstant(joined)
	}
	like := func(node int, inputs ...*ir.Value) *ir.Value {
		nodes = append(nodes, copyNode(g, first.nodes[node], inputs...))
		return nodes[len(nodes)-1].Outputs[0]
	}
	sums := like(integerCast, like(integerProduct, first.values["x"], newConstant(weights), first.values["x zero"], byColumn("zero")))
	scaled := like(integerScaling, sums, like(integerScales, first.values["x scale"], byColumn("scale")))
	becomeSlices(lasts, like(integerBias, scaled, byColumn("bias")), matrices)
	return nodes
}
