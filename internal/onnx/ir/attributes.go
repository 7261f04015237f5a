package ir

import (
	"slices"

	"github.com/tenon/tenon/internal/onnx/file"
)

// Attributes are those that a node states, by name. A method returns its last argument, or nil, for one that is absent.
type Attributes map[string]*file.Attribute

func (a Attributes) get(name string) file.Attribute {
	if found := a[name]; found != nil {
		return *found
	}
	return file.Attribute{}
}

func firstOr[T any](list []T, otherwise T) T {
	if len(list) == 0 {
		return otherwise
	}
	return list[0]
}

// Has reports whether there is an attribute of that name.
func (a Attributes) Has(name string) bool { return a[name] != nil }

// Int returns an integer.
func (a Attributes) Int(name string, otherwise int) int { return firstOr(a.get(name).Ints, otherwise) }

// Float returns a float.
func (a Attributes) Float(name string, otherwise float64) float64 {
	return firstOr(a.get(name).Floats, otherwise)
}

// Text returns a string.
func (a Attributes) Text(name, otherwise string) string {
	return firstOr(a.get(name).Strings, otherwise)
}

// Ints returns a copy of a list of integers.
func (a Attributes) Ints(name string) []int { return slices.Clone(a.get(name).Ints) }

// Floats returns a copy of a list of floats.
func (a Attributes) Floats(name string) []float64 { return slices.Clone(a.get(name).Floats) }

// Texts returns a copy of a list of strings.
func (a Attributes) Texts(name string) []string { return slices.Clone(a.get(name).Strings) }

// Int returns the integer that the node states, or else its schema's default, or else 0.
func (n *Node) Int(name string) int { return Attributes{name: n.attribute(name)}.Int(name, 0) }

// Float returns the float that the node states, or else its schema's default, or else 0.
func (n *Node) Float(name string) float64 { return Attributes{name: n.attribute(name)}.Float(name, 0) }

// attribute returns what the node states, or the default, or nil.
func (n *Node) attribute(name string) *file.Attribute {
	if a := n.Attributes[name]; a != nil {
		return a
	}
	return n.Schema.Default(name)
}
