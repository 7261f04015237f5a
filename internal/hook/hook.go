// Package hook lets tenon's other packages reach what the root package does not
// export. The root package imports this one, so its types appear here as any.
package hook

import (
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// An Update runs a program over tensors and writes the results in place. Inputs
// broadcast to the outputs' shape, and may be the outputs themselves.
type Update struct {
	Program         *expr.Program
	Scalars         []float64
	Inputs, Outputs []any // *tenon.Tensor
}

// Step applies the updates and clears the parameters' gradients, all or nothing:
// it is not cancelled midway, and does nothing after a bad index on the device.
var Step func(scope any, name string, updates []Update, parameters []any)

// KeptZeros returns a kept *tenon.Tensor of zeros. It works during a capture too, and is then no part of the graph.
var KeptZeros func(scope any, t op.DType, shape []int) any

// A Gradient is the state of a parameter's gradient.
type Gradient struct {
	Parameter any  // *tenon.Tensor
	Value     any  // a *tenon.Tensor of the parameter's shape and any float type, or nil if none is pending
	Lost      bool // a failure has left it unknown, so that it has no Value
}

// GradientOf is Scope.Grad that does not fail on a gradient that was lost.
var GradientOf func(scope, parameter any) Gradient

// CopyAll copies each *tenon.Tensor of sources into its destination, of the same shape, and replaces the gradients,
// all or nothing as Step does. A failure later in the Do leaves the gradients as CopyAll set them.
var CopyAll func(scope any, name string, destinations, sources []any, gradients []Gradient)

// Timings returns the number of problems that a device has timed.
var Timings func(device any) int
