package onnx

import (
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

// numbers makes the attributes of a node that a pass or an operator stands in for others.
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
