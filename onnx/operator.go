package onnx

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
	"github.com/tenon/tenon/internal/onnx/lower"
)

// An Operator computes a node's outputs on the model's device. An input that is
// left out is nil, and none may be written. Unless it reads a tensor, it may be recorded once and replayed.
type Operator func(s *tenon.Scope, attributes Attributes, inputs []*tenon.Tensor) []*tenon.Tensor

// WithOperator adds an operator, or replaces one. The standard domain is "". Its nodes may have any
// inputs and attributes, and are never folded or fused. Runs call it from their own goroutines.
func WithOperator(domain, name string, operator Operator) Option {
	var adapted lower.Operator
	if operator != nil {
		adapted = func(s *tenon.Scope, stated ir.Attributes, arrays map[string]tenon.Array, inputs []*tenon.Tensor) []*tenon.Tensor {
			return operator(s, Attributes{stated, arrays}, inputs)
		}
	}
	return func(s *settings) { s.program.Custom[ir.Qualified(domain, name)] = adapted }
}

// Attributes are those of one node. A method returns its last argument, or nil, for one that is absent.
type Attributes struct {
	stated ir.Attributes
	arrays map[string]tenon.Array
}

// Has reports whether there is an attribute of that name.
func (a Attributes) Has(name string) bool { return a.stated.Has(name) }

// Int returns an integer.
func (a Attributes) Int(name string, otherwise int) int { return a.stated.Int(name, otherwise) }

// Float returns a float.
func (a Attributes) Float(name string, otherwise float64) float64 {
	return a.stated.Float(name, otherwise)
}

// Text returns a string.
func (a Attributes) Text(name, otherwise string) string { return a.stated.Text(name, otherwise) }

// Ints returns a list of integers.
func (a Attributes) Ints(name string) []int { return a.stated.Ints(name) }

// Floats returns a list of floats.
func (a Attributes) Floats(name string) []float64 { return a.stated.Floats(name) }

// Texts returns a list of strings.
func (a Attributes) Texts(name string) []string { return a.stated.Texts(name) }

// Array returns a tensor, which must not be changed, or an array of the type 0.
func (a Attributes) Array(name string) tenon.Array { return a.arrays[name] }
