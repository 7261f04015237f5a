package onnx

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tenon/tenon"
)

// A pattern is a tree of operators. A leaf is a name for any value, or a number for a constant near it.
// Chains need no pattern, as they fuse when they run. Patterns are for the forms that use a value twice.
type pattern struct {
	op     string
	inputs []any
}

func of(op string, inputs ...any) pattern { return pattern{op, inputs} }

// A match holds the slot of each name, and the nodes and the numbers' constants in the pattern's order.
type match struct {
	slots   map[string]*slot
	nodes   []*node
	numbers []*slot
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
		m.numbers = append(slices.Clip(m.numbers), s)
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
		trial, ok := match{m.slots, append(slices.Clip(m.nodes), n), m.numbers}, true
		for i := 0; ok && i < len(tree.inputs); i++ {
			trial, ok = trial.extend(tree.inputs[i], inputs[i])
		}
		if ok {
			return trial, true
		}
	}
	return m, false
}

// number returns a constant of one element. It has at most one axis, so it adds axes only to a scalar.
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

// becomeFormula makes n one formula of its inputs, under the name of the activation that it writes out.
// The formula has the model's own constants and order of operations, so its result is that of the nodes
// that it replaces. That includes their NaN at −∞, where the activation itself gives 0.
func (n *node) becomeFormula(op string, text func(c *call, t tenon.DType) string, inputs ...*slot) bool {
	n.op, n.Attributes, n.in = op, Attributes{}, inputs
	n.operator = operator{compute: func(c *call) []*value {
		x := c.input(0)
		if builtIn := builtInActivations[op]; builtIn != "" && c.isNarrowed(x.dtype) && len(x.shape) > 0 {
			return []*value{c.formula(x.dtype, builtIn, x)}
		}
		return []*value{c.formula(x.dtype, text(c, x.dtype), c.in...)}
	}}
	return true
}

// builtInActivations take the place of the written-out forms under WithHalf, as more of a GPU's products can fuse them.
var builtInActivations = map[string]string{"Gelu": "gelu($1)", "Swish": "silu($1)"}

func geluRules() (all []rule) {
	for _, scaled := range []pattern{of("Div", "x", math.Sqrt2), of("Mul", "x", math.Sqrt2/2)} {
		// add takes the text with %s for the factor inside erf, and the place of that factor among the pattern's numbers.
		add := func(p pattern, text string, factorAt int) {
			all = append(all, rule{p, func(_ *builder, n *node, m match) bool {
				factor, _ := m.numbers[factorAt].number()
				if scaled.op == "Div" {
					factor = 1 / factor // A division would slow an epilogue, and erf does not magnify the difference.
				}
				spell := func(*call, tenon.DType) string { return fmt.Sprintf(text, literal(factor)) }
				return n.becomeFormula("Gelu", spell, append([]*slot{m.slots["x"]}, m.numbers...)...)
			}})
		}
		gate := of("Add", of("Erf", scaled), 1.0) // No half type holds √2 closely enough to match, so no step needs rounding.
		add(of("Mul", of("Mul", "x", gate), 0.5), "$1 * (erf($1 * %s) + $3) * $4", 0)
		add(of("Mul", of("Mul", "x", 0.5), gate), "$1 * $2 * (erf($1 * %s) + $4)", 1)
		add(of("Mul", "x", of("Mul", gate, 0.5)), "$1 * ((erf($1 * %s) + $3) * $4)", 0)
	}
	return all
}

// gateRule fuses the product of x and a function of x.
func gateRule(gate, activation string) rule {
	return rule{of("Mul", "x", of(gate, "x")), func(_ *builder, n *node, m match) bool {
		text := unaryFunctions[gate].spell(m.nodes[1].float)
		return n.becomeFormula(activation, func(c *call, t tenon.DType) string { return "$1 * " + c.rounded(t, text) }, m.slots["x"])
	}}
}

func rules() []rule {
	centred := of("Sub", "x", of("ReduceMean", "x"))
	normal := of("Div", centred, of("Sqrt", of("Add", of("ReduceMean", of("Pow", centred, 2.0)), "epsilon")))
	return append(geluRules(),
		gateRule("Sigmoid", "Swish"),
		gateRule("HardSigmoid", "HardSwish"),
		rule{of("Where", of("IsNaN", "weights"), 0.0, "weights"), fuseGuard},
		rule{of("Add", of("Mul", normal, "scale"), "shift"), fuseLayerNorm},
		logSoftmaxRule(),
		rule{of("BatchNormalization", of("Conv", "x", "filter")), foldBatchNorm})
}

// rewrite runs the passes over a graph. It leaves the nodes that it has made needless to planLifetimes.
func (b *builder) rewrite(g *graph) {
	all, readers, sensitive := rules(), map[*slot]int{}, findSensitive(g)
	keepRounding(g, sensitive)
	g.walk(func(_ *graph, n *node) {
		for _, s := range n.in {
			readers[s]++
		}
	})
	g.walk(func(_ *graph, n *node) {
		for _, r := range all {
			if n.op != r.op || len(n.out) != 1 || sensitive[n.out[0]] || n.op == "BatchNormalization" && readers[firstOr(n.in, nil)] > 1 {
				continue
			}
			if m, ok := (match{slots: map[string]*slot{}}).extend(r.pattern, n.out[0]); ok && r.apply(b, n, m) {
				return
			}
		}
	})
	b.mergeProjections(g, readers, sensitive)
	b.useHalf(g, sensitive, markScores(g, sensitive))
}

func fuseGuard(_ *builder, n *node, m match) bool {
	from := m.slots["weights"].producer
	if zero, _ := m.numbers[0].number(); from == nil || from.op != "Softmax" || from.opaque || math.Signbit(zero) {
		return false
	}
	n.opset = from.opset // It gives the axis its meaning, and can differ inside a function.
	return n.become(guardedSoftmax, from.Attributes, from.in...)
}

func fuseLayerNorm(_ *builder, n *node, m match) bool {
	for _, mean := range m.nodes {
		axes := mean.Ints("axes")
		if v, ok := firstOr(mean.in[1:], nil).number(); ok {
			axes = []int{int(v)}
		}
		if mean.op == "ReduceMean" && (!slices.Equal(axes, []int{-1}) || mean.integer("keepdims") == 0) {
			return false
		}
	}
	epsilon, ok := m.slots["epsilon"].number()
	scale, shift := m.slots["scale"], m.slots["shift"]
	return ok && epsilon > 0 && !math.IsInf(epsilon, 1) && scale.constant != nil && scale.constant.dtype.IsFloat() && shift.constant != nil &&
		n.become("LayerNormalization", numbers(nil, map[string]float64{"epsilon": epsilon}), m.slots["x"], scale, shift)
}

// foldBatchNorm scales the filter of the convolution before a batch norm. It declines if a weight
// or a bias would overflow or underflow, or if a gain is so large or small that the sums could.
func foldBatchNorm(b *builder, n *node, m match) bool {
	conv, filter := m.nodes[1], m.slots["filter"].constant
	if filter == nil || filter.dtype != tenon.Float32 || len(filter.shape) < 3 || len(n.in) != 5 || n.integer("training_mode") != 0 {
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
		gain := vectors[0][c] / math.Sqrt(vectors[3][c]+n.float("epsilon"))
		bias[c] = float32((vectors[4][c]-vectors[2][c])*gain + vectors[1][c])
		if !(gain == 0 || math.Abs(gain) >= 0x1p-40 && math.Abs(gain) <= 0x1p20) || !(math.Abs(float64(bias[c])) <= math.MaxFloat32) {
			return false
		}
		for i, size := 0, len(weights)/channels; i < size; i++ {
			old := float64(weights[c*size+i])
			if scaled := math.Abs(old * gain); !(scaled <= math.MaxFloat32) || scaled != 0 && scaled < min(math.Abs(old), 0x1p-126) {
				return false
			}
			weights[c*size+i] = float32(old * gain)
		}
	}
	return n.become("Conv", conv.Attributes, m.slots["x"], b.newConstant(tenon.NewArray(weights, filter.shape...)), b.newConstant(tenon.NewArray(bias)))
}
