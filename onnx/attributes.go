package onnx

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnxfile"
)

// Attributes are those of one node. A method returns its last argument, or nil, for one that is absent.
type Attributes struct {
	stored map[string]*onnxfile.Attribute
	arrays map[string]tenon.Array
}

func (a Attributes) get(name string) onnxfile.Attribute {
	if found := a.stored[name]; found != nil {
		return *found
	}
	return onnxfile.Attribute{}
}

func firstOr[T any](list []T, otherwise T) T {
	if len(list) == 0 {
		return otherwise
	}
	return list[0]
}

// Has reports whether there is an attribute of that name.
func (a Attributes) Has(name string) bool { return a.stored[name] != nil }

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

// Ints returns a list of integers.
func (a Attributes) Ints(name string) []int { return slices.Clone(a.get(name).Ints) }

// Floats returns a list of floats.
func (a Attributes) Floats(name string) []float64 { return slices.Clone(a.get(name).Floats) }

// Texts returns a list of strings.
func (a Attributes) Texts(name string) []string { return slices.Clone(a.get(name).Strings) }

// Array returns a tensor, which must not be changed, or an array of the type 0.
func (a Attributes) Array(name string) tenon.Array { return a.arrays[name] }

// attribute returns what the node states, or else the default in its schema. The lists must not be changed.
func (n *node) attribute(name string) *onnxfile.Attribute {
	if stated := n.stored[name]; stated != nil {
		return stated
	}
	return cmp.Or(n.schema().Default(name), &absent)
}

var absent onnxfile.Attribute

// integer, float and word return an attribute's one value or its default. With neither, they return zero.
func (n *node) integer(name string) int   { return firstOr(n.attribute(name).Ints, 0) }
func (n *node) float(name string) float64 { return firstOr(n.attribute(name).Floats, 0) }
func (n *node) word(name string) string   { return firstOr(n.attribute(name).Strings, "") }

// under returns the node's attributes with another operator's defaults.
func (n *node) under(op string) *node { return &node{Attributes: n.Attributes, op: op, opset: n.opset} }

// numbers makes attributes for a node that a pass creates.
func numbers(ints map[string]int, floats map[string]float64) Attributes {
	a := Attributes{stored: map[string]*onnxfile.Attribute{}}
	for name, v := range ints {
		a.stored[name] = &onnxfile.Attribute{Ints: []int{v}}
	}
	for name, v := range floats {
		a.stored[name] = &onnxfile.Attribute{Floats: []float64{v}}
	}
	return a
}
