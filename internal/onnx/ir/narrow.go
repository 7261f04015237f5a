package ir

import (
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/onnx/file"
)

// Integers of 2 and 4 bits are held as int8 or uint8. This file follows them through the graph, so that the nodes which depend on their width know it.

// CodeBits is an attribute that the check adds to a node that takes or gives such integers. It is their width in the
// node's result or, if that has another type, in its first input.
const CodeBits = "__bits"

// takeNarrow lists the operators that may take or give them.
var takeNarrow = strings.Fields(`Cast CastLike QuantizeLinear DequantizeLinear Constant ConstantOfShape Identity
	Flatten Pad Reshape Shape Size Squeeze Transpose Unsqueeze
	com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear com.microsoft.GatherBlockQuantized`)

// narrowType returns t if it is narrower than a byte, and otherwise 0.
func narrowType(t file.ElementType) file.ElementType {
	if t.PackedBits() == 0 {
		return 0
	}
	return t
}

// narrowOutput returns the type of a node's output if it is narrower than a byte, and otherwise 0.
func narrowOutput(n *Node, o *Operand) file.ElementType {
	if n.Op == "Identity" {
		return n.Inputs[0].Narrow
	}
	for _, source := range o.sources {
		for i, v := range n.Inputs {
			if v != nil && operandAt(n.Schema.Inputs, i).Variable == source {
				return v.Narrow
			}
		}
		if name, ok := strings.CutPrefix(source, "$"); ok && elementIn(name, n.attribute(name)) != 0 {
			return narrowType(elementIn(name, n.attribute(name)))
		}
	}
	return 0
}

// followNarrow runs for each node that fits its schema.
func (b *builder) followNarrow(n *Node) {
	for i, v := range n.Outputs {
		if v != nil {
			v.Narrow = narrowOutput(n, operandAt(n.Schema.Outputs, i))
		}
	}
	for _, v := range slices.Concat(n.Outputs, n.Inputs) {
		switch {
		case v == nil || v.Narrow == 0:
			continue
		case !slices.Contains(takeNarrow, n.Op):
			b.lack("the type %v in %s", v.Narrow, n.Op)
		case v == n.Outputs[0] || !strings.HasPrefix(n.Op, "Cast") && !strings.HasPrefix(n.Op, "Constant"):
			n.Attributes[CodeBits] = &file.Attribute{Type: file.Int, Ints: []int{v.Narrow.PackedBits()}}
		}
		return
	}
}
