package pass

import (
	"maps"
	"math"
	"slices"

	"github.com/tenon/tenon/internal/onnx/ir"
)

// A pattern is a tree of operators. A leaf is a name, which matches any value, or a number, which matches a constant near it.
// A chain of nodes needs no pattern, as it fuses when it runs. Patterns are for the forms that use a value twice.
type pattern struct {
	op     string
	inputs []any
}

func of(op string, inputs ...any) pattern { return pattern{op, inputs} }

// A match has the value of each name in a pattern. It lists the nodes, and the constants for the numbers, in the pattern's order.
type match struct {
	values  map[string]*ir.Value
	nodes   []*ir.Node
	numbers []*ir.Value
}

// match reports whether n is the root of the pattern.
func (p pattern) match(n *ir.Node) (match, bool) {
	if n.Op != p.op {
		return match{}, false
	}
	return match{values: map[string]*ir.Value{}}.extend(p, firstOutput(n))
}

// extend returns m with v matched to p, which is a pattern or a leaf. It does not change m.
func (m match) extend(p any, v *ir.Value) (match, bool) {
	if v == nil {
		return m, false
	}
	switch p := p.(type) {
	case string:
		known, seen := m.values[p]
		m.values = maps.Clone(m.values)
		m.values[p] = v
		return m, !seen || known == v
	case float64:
		number, ok := numberIn(v)
		m.numbers = append(slices.Clip(m.numbers), v)
		return m, ok && math.Abs(number-p) <= 1e-6*p
	}
	tree, n := p.(pattern), v.Producer
	if n == nil || n.Op != tree.op || n.Custom || len(n.Inputs) < len(tree.inputs) {
		return m, false
	}
	orders := [][]*ir.Value{n.Inputs}
	if n.Op == "Add" || n.Op == "Mul" {
		orders = append(orders, []*ir.Value{n.Inputs[1], n.Inputs[0]})
	}
	for _, inputs := range orders {
		trial, ok := match{m.values, append(slices.Clip(m.nodes), n), m.numbers}, true
		for i := 0; ok && i < len(tree.inputs); i++ {
			trial, ok = trial.extend(tree.inputs[i], inputs[i])
		}
		if ok {
			return trial, true
		}
	}
	return m, false
}

// skipped is the reason for leaving a node that is not worth a mention, such as a needless one.
const skipped = "skipped"

// replace calls rewrite for each node that is the root of the pattern, has one output, and is not sensitive.
// rewrite either changes the node and returns "", or returns its reason for leaving it.
func (e *editor) replace(p pattern, rewrite func(n *ir.Node, m match) (reason string)) {
	e.graph.Walk(func(_ *ir.Graph, n *ir.Node) {
		switch m, ok := p.match(n); {
		case !ok:
		case len(n.Outputs) != 1:
			e.outcome.decline(n.Name, "it has several outputs")
		case e.sensitive[n.Outputs[0]]:
			e.outcome.decline(n.Name, roundingMatters)
		default:
			if reason := rewrite(n, m); reason == "" {
				e.outcome.Applied++
			} else if reason != skipped {
				e.outcome.decline(n.Name, reason)
			}
		}
	})
}
