package ir

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/tenon/tenon/internal/onnx/file"
)

// The limits of a model once its functions are written out.
const (
	maxNodes    = 1 << 20
	maxOperands = 1 << 23 // inputs, outputs, attributes and stored tensors
)

// mostFaults bounds the faults that are listed, as one mistake in an exporter often repeats in every layer.
const mostFaults = 10

// A builder makes the checked graph. It goes on after a fault, so that all that a model needs can be listed.
type builder struct {
	model           *Model
	isCustom        func(op string) bool
	functions       map[[3]string]*file.Function // by domain, name and overload
	counted         map[*file.Node]bool
	nodes, operands int
	waiting         int  // nodes that wait for a subgraph or a function
	stopped         bool // A limit was passed.
}

// Check checks every node of a file. isCustom says which operators the user supplies: those may have any inputs and attributes.
func Check(decoded *file.Model, isCustom func(op string) bool) *Model {
	b := &builder{
		model: &Model{Uses: map[string]int{}, unsupported: map[string]string{}}, isCustom: isCustom,
		functions: map[[3]string]*file.Function{}, counted: map[*file.Node]bool{},
	}
	for _, fn := range decoded.Functions {
		b.functions[[3]string{fn.Domain, fn.Name, fn.Overload}] = fn
	}
	g := b.graph(decoded.Graph, &scope{opset: decoded.Opsets[""]}, nil)
	for _, p := range slices.Concat(g.Inputs, g.Outputs) {
		if p.Kind != "" {
			b.lack("%s as an input or an output", p.Kind)
		} else if p.Value.Kind == Sequence {
			b.fault("the output %q is declared as a tensor, but is a sequence", p.Name)
		}
	}
	const firstWithDefaults = 4 // Before this IR version, every stored tensor had to be listed as an input.
	if decoded.IRVersion < firstWithDefaults {
		g.Defaults = nil
	}
	b.model.Graph, b.model.Unsupported = g, slices.Sorted(maps.Values(b.model.unsupported))
	return b.model
}

func (b *builder) lack(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	b.model.unsupported[message] = message
}

// lackOnce keeps only the first message about a subject, such as an operator.
func (b *builder) lackOnce(subject, format string, args ...any) {
	if b.model.unsupported[subject] == "" {
		b.model.unsupported[subject] = fmt.Sprintf(format, args...)
	}
}

func (b *builder) fault(format string, args ...any) {
	if len(b.model.Faults) < mostFaults && !b.stopped {
		b.model.Faults = append(b.model.Faults, fmt.Sprintf(format, args...))
	}
}

// within stops the building unless count is at most limit. The message has a verb for the limit.
func (b *builder) within(count, limit int, message string) bool {
	if count > limit && !b.stopped {
		b.model.Faults, b.stopped = append(b.model.Faults, fmt.Sprintf(message, limit)), true
	}
	return !b.stopped
}

func (b *builder) countOperands(more int) bool {
	b.operands += more
	return b.within(b.operands, maxOperands, "its nodes have more than %d inputs, outputs and attributes")
}

// tensorOf returns the type of a tensor, and notes an element type that tenon lacks.
func (b *builder) tensorOf(t file.ElementType) Type {
	if t != 0 && t.DType() == 0 {
		b.lack("the type %v", t)
	}
	return Type{Tensor, t.DType()}
}

// graph builds the main graph or a subgraph. A subgraph's inputs have the given types, as far as that list goes.
func (b *builder) graph(from *file.Graph, outer *scope, given []Type) *Graph {
	g := &Graph{Stored: from.Initializers}
	if !b.countOperands(len(from.Initializers) + len(from.Inputs) + len(from.Outputs)) {
		return g
	}
	sc := &scope{outer: outer, graph: g, values: map[string]*Value{}, opset: outer.opset, call: outer.call, depth: outer.depth + 1}
	for _, t := range from.Initializers {
		sc.values[t.Name] = &Value{Type: b.tensorOf(t.Type), Stored: t, Narrow: narrowType(t.Type)}
	}
	for _, p := range from.Inputs {
		declared := b.tensorOf(p.Type)
		if v := sc.values[p.Name]; v != nil && v.Stored == nil {
			b.fault("two inputs have the name %q", p.Name)
		} else if v != nil {
			p.Type = v.Stored.Type
			g.Defaults = append(g.Defaults, Port{p, v})
			continue
		}
		if len(g.Inputs) < len(given) {
			declared = given[len(g.Inputs)]
		} else if p.Kind != "" {
			declared = Type{}
		}
		sc.values[p.Name] = &Value{Type: declared, Narrow: narrowType(p.Type)}
		g.Inputs = append(g.Inputs, Port{p, sc.values[p.Name]})
	}
	b.addAll(sc, from.Nodes)
	for _, p := range from.Outputs {
		b.tensorOf(p.Type)
		v, _ := b.find(sc, p.Name)
		if v == nil {
			b.fault("nothing computes the output %q", p.Name)
			v = &Value{}
		} else if v.Narrow != 0 && outer.depth > 0 {
			b.lack("the type %v as the output of a subgraph", v.Narrow)
		}
		g.Outputs = append(g.Outputs, Port{p, v})
	}
	return g
}

// add appends a node to its scope's graph. The nodes of that scope which compute its inputs are there already.
func (b *builder) add(sc *scope, from *file.Node) {
	b.nodes++
	if !b.within(b.nodes, maxNodes, "it has more than %d nodes") || !b.countOperands(len(from.Inputs)+len(from.Outputs)+len(from.Attributes)) {
		return
	}
	n := &Node{Name: from.Name, Op: Qualified(from.Domain, from.Op), Opset: sc.opset, Attributes: map[string]*file.Attribute{}}
	for _, name := range from.Outputs {
		n.Name = cmp.Or(n.Name, name)
	}
	for _, name := range from.Inputs {
		v, found := b.find(sc, name)
		if !found && name != "" {
			b.fault("%v needs %q, which nothing before it computes", n, name)
			v = &Value{}
		}
		n.Inputs = append(n.Inputs, v)
	}
	attributes := sc.resolve(from.Attributes)
	if fn := b.functions[[3]string{from.Domain, from.Op, from.Overload}]; fn != nil && !b.isCustom(n.Op) {
		b.inline(sc, n, len(from.Outputs), &call{fn, attributes})
	} else {
		b.addOperator(sc, n, from, attributes)
	}
	for i, name := range from.Outputs {
		if name != "" {
			sc.values[name] = n.Outputs[i]
		}
	}
}

// inline writes a function's nodes out in place of the node that calls it, and sets that node's outputs.
func (b *builder) inline(outer *scope, n *Node, outputs int, c *call) {
	fn := c.function
	if len(n.Inputs) > len(fn.Inputs) || outputs > len(fn.Outputs) {
		b.fault("%v has %d inputs and %d outputs, but its function has %d and %d", n, len(n.Inputs), outputs, len(fn.Inputs), len(fn.Outputs))
	}
	sc := &scope{graph: outer.graph, values: map[string]*Value{}, opset: cmp.Or(fn.Opsets[""], outer.opset), call: c, depth: outer.depth + 1}
	if b.countOperands(len(fn.Inputs)) {
		for i, name := range fn.Inputs {
			if sc.values[name] = nil; i < len(n.Inputs) {
				sc.values[name] = n.Inputs[i]
			}
		}
		b.addAll(sc, fn.Nodes)
	}
	for i := range outputs {
		var v *Value
		if i < len(fn.Outputs) {
			if v = sc.values[fn.Outputs[i]]; v == nil {
				b.fault("nothing computes the output %q of the function %s", fn.Outputs[i], n.Op)
			}
		}
		n.Outputs = append(n.Outputs, cmp.Or(v, &Value{}))
	}
}

func (b *builder) addOperator(sc *scope, n *Node, from *file.Node, attributes map[string]scopedAttribute) {
	if sc.call == nil || !b.counted[from] {
		if b.model.Uses[n.Op]++; sc.call != nil {
			b.counted[from] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		a := attributes[name]
		if n.Attributes[name] = a.Attribute; a.Tensor != nil {
			b.tensorOf(a.Tensor.Type)
		} else if a.Graph != nil {
			if n.Bodies == nil {
				n.Bodies = map[string]*Graph{}
			}
			visible := &scope{outer: a.scope, opset: a.scope.opset, call: a.scope.call, depth: sc.depth}
			n.Bodies[name] = b.graph(a.Graph, visible, bodyInputs(n))
		}
	}
	n.Outputs = make([]*Value, len(from.Outputs))
	for i, name := range from.Outputs {
		if name != "" {
			n.Outputs[i] = &Value{}
		}
	}
	if n.Custom = b.isCustom(n.Op); n.Custom {
		b.checkCustom(n)
	} else if n.Schema = b.schemaOf(n, from.Domain); n.Schema != nil && !b.stopped {
		if err := b.checkNode(n); err != nil {
			b.fault("%v: %v", n, err)
		} else {
			b.followNarrow(n)
		}
	}
	sc.graph.Nodes = append(sc.graph.Nodes, n)
}

// schemaOf returns the schema to check a node by. If there is none at its opset, it notes why.
func (b *builder) schemaOf(n *Node, domain string) *Schema {
	opsets, known := Opsets(n.Op)
	if !known {
		b.lackOnce(n.Op, "the operator %s", n.Op)
	}
	switch {
	case known && (domain != "" || opsets.Has(n.Opset)):
		return Lookup(n.Op, n.Opset)
	case domain != "":
	case n.Opset == 0:
		b.fault("%v belongs to the standard domain, for which the file names no opset", n)
	case n.Opset < OldestOpset || n.Opset > NewestOpset:
		b.lack("opset %d, as only %d to %d are known", n.Opset, OldestOpset, NewestOpset)
		if n.Opset > NewestOpset { // The newest schema still shows what else the model needs.
			return Lookup(n.Op, n.Opset)
		}
	case known:
		b.lackOnce(n.Op, "%v at opset %d, as the operator is known at opsets %v", n, n.Opset, opsets)
	}
	return nil
}
