package lower

import (
	"cmp"

	"github.com/tenon/tenon/internal/onnx/file"
)

func firstOr[T any](list []T, otherwise T) T {
	if len(list) == 0 {
		return otherwise
	}
	return list[0]
}

// attribute returns what the node states, or else the default in its schema. The lists must not be changed.
func (n *node) attribute(name string) *file.Attribute {
	if stated := n.Attributes[name]; stated != nil {
		return stated
	}
	return cmp.Or(n.schema().Default(name), &absent)
}

var absent file.Attribute

// integer, float and word return an attribute's one value or its default. With neither, they return zero.
func (n *node) integer(name string) int   { return firstOr(n.attribute(name).Ints, 0) }
func (n *node) float(name string) float64 { return firstOr(n.attribute(name).Floats, 0) }
func (n *node) word(name string) string   { return firstOr(n.attribute(name).Strings, "") }

// under returns the node's attributes with another operator's defaults.
func (n *node) under(op string) *node { return &node{Attributes: n.Attributes, op: op, opset: n.opset} }
