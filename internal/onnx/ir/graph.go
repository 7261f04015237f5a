package ir

import (
	"fmt"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnxfile"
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

// A Graph has its functions written out, and each node after those that it needs.
type Graph struct {
	// Inputs must be given. Defaults are the inputs that have a stored value, in the main graph only.
	Inputs, Defaults, Outputs []Port
	Nodes                     []*Node
	Stored                    []*onnxfile.Tensor
}

// A Port is an input or an output as the file declares it, with its value.
type Port struct {
	onnxfile.Port
	Value *Value
}

// A Value is a graph's input, a stored tensor or a node's output.
type Value struct {
	Type
	Stored *onnxfile.Tensor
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
	Schema   *Schema  // nil for a user's own operator
	Inputs   []*Value // nil where one is left out
	Outputs  []*Value // likewise
	// Attributes are those that the file states. A function's references are replaced by what its caller gave.
	Attributes map[string]*onnxfile.Attribute
	Bodies     map[string]*Graph // by attribute
}

func (n *Node) String() string { return fmt.Sprintf("%s %q", n.Op, n.Name) }

// attribute returns what the node states, or the default, or nil.
func (n *Node) attribute(name string) *onnxfile.Attribute {
	if a := n.Attributes[name]; a != nil {
		return a
	}
	return n.Schema.Default(name)
}
