package onnx

import (
	"maps"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A pattern is a tree of operators. A leaf is a name for any value, or a number for a constant near it.
// Chains need none, as they fuse when they run; these are the forms that use a value twice.
type pattern struct {
	op     string
	inputs []any
}

func of(op string, inputs ...any) pattern { return pattern{op, inputs} }

// A match holds the slot of each name, and the nodes that were passed.
type match struct {
	slots map[string]*slot
	nodes []*node
}

func (m match) extend(p any, s *slot) (match, bool) {
	if s == nil {
		return m, false
	}
	switch p := p.(type) {
	case string:
		known, seen := m.slots[p]
		m.slots = maps.Clone(m.slots)
		m.slots[p] = s
		return m, !seen || known == s
	case float64:
		v, ok := s.number()
		return m, ok && math.Abs(v-p) <= 1e-6*p
	}
	tree, n := p.(pattern), s.producer
	if n == nil || n.op != tree.op || n.opaque || len(n.in) < len(tree.inputs) {
		return m, false
	}
	orders := [][]*slot{n.in}
	if n.op == "Add" || n.op == "Mul" {
		orders = append(orders, []*slot{n.in[1], n.in[0]})
	}
	for _, inputs := range orders {
		trial, ok := match{m.slots, append(slices.Clip(m.nodes), n)}, true
		for i := 0; ok && i < len(tree.inputs); i++ {
			trial, ok = trial.extend(tree.inputs[i], inputs[i])
		}
		if ok {
			return trial, true
		}
	}
	return m, false
}

// number returns a constant of one element that cannot add axes to a result.
func (s *slot) number() (float64, bool) {
	if s == nil || s.constant == nil || s.constant.array.Len() != 1 || len(s.constant.shape) > 1 {
		return 0, false
	}
	return tenon.Values[float64](*s.constant.array)[0], true
}

// A rule replaces the node at the root of its pattern, unless apply declines.
type rule struct {
	pattern
	apply func(b *builder, n *node, m match) bool
}

func (n *node) become(op string, attributes Attributes, inputs ...*slot) bool {
	n.op, n.operator, n.Attributes, n.in = op, operators[op], attributes, inputs
	return true
}

func rules() (all []rule) {
	unary := func(op string) func(*builder, *node, match) bool {
		return func(_ *builder, n *node, m match) bool { return n.become(op, Attributes{}, m.slots["x"]) }
	}
	for _, scaled := range []pattern{of("Div", "x", math.Sqrt2), of("Mul", "x", math.Sqrt2/2)} {
		gate := of("Add", of("Erf", scaled), 1.0)
		for _, p := range []pattern{of("Mul", of("Mul", "x", gate), 0.5), of("Mul", of("Mul", "x", 0.5), gate), of("Mul", "x", of("Mul", gate, 0.5))} {
			all = append(all, rule{p, unary("Gelu")})
		}
	}
	centred := of("Sub", "x", of("ReduceMean", "x"))
	normal := of("Div", centred, of("Sqrt", of("Add", of("ReduceMean", of("Pow", centred, 2.0)), "epsilon")))
	return append(all,
		rule{of("Mul", "x", of("Sigmoid", "x")), unary("Swish")},
		rule{of("Mul", "x", of("HardSigmoid", "x")), func(b *builder, n *node, m match) bool {
			return math.Abs(6*m.nodes[1].Float("alpha", 0.2)-1) < 1e-6 && m.nodes[1].Float("beta", 0.5) == 0.5 && unary("HardSwish")(b, n, m)
		}},
		rule{of("Where", of("IsNaN", "weights"), 0.0, "weights"), func(_ *builder, n *node, m match) bool {
			from := m.slots["weights"].producer
			return from != nil && from.op == "Softmax" && !from.opaque && n.become(guardedSoftmax, from.Attributes, from.in...)
		}},
		rule{of("Add", of("Mul", normal, "scale"), "shift"), fuseLayerNorm},
		rule{of("BatchNormalization", of("Conv", "x", "filter")), foldBatchNorm})
}

// rewrite leaves the nodes that it has made needless to planLifetimes.
func (b *builder) rewrite(g *graph) {
	all, readers := rules(), map[*slot]int{}
	g.walk(func(_ *graph, n *node) {
		for _, s := range n.in {
			readers[s]++
		}
	})
	g.walk(func(_ *graph, n *node) {
		for _, r := range all {
			if n.op != r.op || len(n.out) != 1 || n.op == "BatchNormalization" && readers[firstOr(n.in, nil)] > 1 {
				continue
			}
			if m, ok := (match{slots: map[string]*slot{}}).extend(r.pattern, n.out[0]); ok && r.apply(b, n, m) {
				return
			}
		}
	})
	b.mergeProjections(g, readers)
}

func fuseLayerNorm(_ *builder, n *node, m match) bool {
	for _, mean := range m.nodes {
		axes := mean.Ints("axes")
		if v, ok := firstOr(mean.in[1:], nil).number(); ok {
			axes = []int{int(v)}
		}
		if mean.op == "ReduceMean" && (!slices.Equal(axes, []int{-1}) || mean.Int("keepdims", 1) == 0) {
			return false
		}
	}
	epsilon, ok := m.slots["epsilon"].number()
	scale, shift := m.slots["scale"], m.slots["shift"]
	return ok && scale.constant != nil && shift.constant != nil &&
		n.become("LayerNormalization", numbers(nil, map[string]float64{"epsilon": epsilon}), m.slots["x"], scale, shift)
}

func foldBatchNorm(b *builder, n *node, m match) bool {
	conv, filter := m.nodes[1], m.slots["filter"].constant
	if filter == nil || filter.dtype != tenon.Float32 || len(filter.shape) < 3 || len(n.in) != 5 || n.Int("training_mode", 0) != 0 {
		return false
	}
	channels := filter.shape[0]
	vectors := [5][]float64{4: make([]float64, channels)} // scale, shift, mean, variance and the old bias
	for i, s := range append(slices.Clone(n.in[1:]), conv.in[2:min(3, len(conv.in))]...) {
		if s != nil && s.constant != nil && slices.Equal(s.constant.shape, []int{channels}) {
			vectors[i] = tenon.Values[float64](*s.constant.array)
		} else if s != nil || i < 4 {
			return false
		}
	}
	weights, bias := tenon.Values[float32](*filter.array), make([]float32, channels)
	for c := range bias {
		gain := vectors[0][c] / math.Sqrt(vectors[3][c]+n.Float("epsilon", 1e-5))
		bias[c] = float32((vectors[4][c]-vectors[2][c])*gain + vectors[1][c])
		for i, size := 0, len(weights)/channels; i < size; i++ {
			weights[c*size+i] = float32(float64(weights[c*size+i]) * gain)
		}
	}
	return n.become("Conv", conv.Attributes, m.slots["x"], b.newConstant(tenon.NewArray(weights, filter.shape...)), b.newConstant(tenon.NewArray(bias)))
}
