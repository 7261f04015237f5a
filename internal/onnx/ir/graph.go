package ir

import (
	"cmp"
	"fmt"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/file"
)

// A Model is a file once it has been checked. Its graph may be run only if Unsupported and Faults are both empty.
type Model struct {
	Graph *Graph
	// Uses counts the file's nodes by operator. Those of a function count once, however often it is called.
	Uses map[string]int
	// Unsupported names the operators, attributes, types and opsets that tenon lacks, in sorted order.
	Unsupported []string
	// Faults says where the file breaks the rules of ONNX.
	Faults []string

	unsupported map[string]string // The messages of Unsupported, by their subject.
}

// Lacks reports whether the file uses an operator that tenon lacks, altogether or at that opset.
func (m *Model) Lacks(op string) bool { return m.unsupported[op] != "" }

// A Graph lists each node after those that it needs. Each call of a function is replaced by that function's nodes.
type Graph struct {
	// Inputs must be given. Defaults are the inputs that have a stored value, in the main graph only.
	Inputs, Defaults, Outputs []Port
	Nodes                     []*Node
	Stored                    []*file.Tensor
}

// A Port is an input or an output as the file declares it, with its value.
type Port struct {
	file.Port
	Value *Value
}

// String spells a port as in "input float32[batch 3 224 224]".
func (p Port) String() string { return SpellPort(p.Name, p.Type.DType(), p.Sizes(), p.Axes) }

// Sizes returns the declared shape, with −1 for a size that may vary. It is nil only if the rank may vary.
func (p Port) Sizes() []int {
	if p.Shaped && p.Shape == nil {
		return []int{}
	}
	return p.Shape
}

// SpellPort is [Port.String] for the parts of a port.
func SpellPort(name string, t tenon.DType, shape []int, axes []string) string {
	sizes := []string{"..."}
	if shape != nil {
		sizes = nil
	}
	for i, size := range shape {
		if sizes = append(sizes, fmt.Sprint(size)); size < 0 {
			sizes[i] = cmp.Or(axes[i], "?")
		}
	}
	if t == 0 {
		return fmt.Sprint(name, " ", sizes)
	}
	return fmt.Sprintf("%s %v%v", name, t, sizes)
}

// A Value is a graph's input, a stored tensor or a node's output.
type Value struct {
	Type
	Stored *file.Tensor
	Narrow file.ElementType // the type in the file, if that is narrower than a byte; otherwise 0

	// Package pass sets these in its copy of the graph.
	Constant  *Constant // nil unless the elements are known at load
	Parameter *Constant // the first values of a weight that training changes, which is no constant; otherwise nil
	Producer  *Node     // nil for an input, a constant or a parameter
	Graph     *Graph    // that it belongs to; nil for a constant or a parameter
}

// A Type is what the load knows of a value.
type Type struct {
	Kind    Kind
	Element tenon.DType // 0 if it is not known
}

func (t Type) String() string {
	if t.Element == 0 {
		return t.Kind.String()
	}
	return fmt.Sprintf("%v of %v", t.Kind, t.Element)
}

// A Node applies an operator.
type Node struct {
	Name, Op string
	Opset    int      // of the standard domain, where the node stands
	Schema   *Schema  // nil for a user's own operator, and for one that only a pass makes
	Custom   bool     // the user supplies the operator
	Inputs   []*Value // nil where one is left out
	Outputs  []*Value // likewise
	// Attributes are those that the file states. A function's references are replaced by what its caller gave.
	Attributes Attributes
	Bodies     map[string]*Graph // by attribute

	// Package pass sets these in its copy of the graph.
	Arrays  map[string]tenon.Array // the attributes that are tensors
	Variant Variant
	Blocks  []*BlockWeights // of a [BlockProduct] or a [BlockGather], one above the other
}

func (n *Node) String() string { return fmt.Sprintf("%s %q", n.Op, n.Name) }

// ReadsOnlyShape reports whether the node needs its input's shape, but none of its elements.
func (n *Node) ReadsOnlyShape() bool { return !n.Custom && (n.Op == "Shape" || n.Op == "Size") }

// Walk visits every node in order, and those of its subgraphs after it.
func (g *Graph) Walk(visit func(*Graph, *Node)) {
	for _, n := range g.Nodes {
		visit(g, n)
		for _, body := range n.Bodies {
			body.Walk(visit)
		}
	}
}
