// Package hook lets tenon's other packages reach what the root package does not
// export. The root package imports this one, so its types appear here as any.
package hook

import (
	"context"

	"github.com/tenon/tenon/internal/expr"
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

// CopyAll copies each *tenon.Tensor of sources into its destination, of the same shape, all or nothing as Step does.
var CopyAll func(scope any, name string, destinations, sources []any)

// Timings returns the number of problems that a device has timed.
var Timings func(device any) int

// GraphBytes returns the memory that a *tenon.Graph has planned, for all the streams that have replayed it.
var GraphBytes func(graph any) int

// Context returns the context of a *tenon.Scope.
var Context func(scope any) context.Context

// Capturing reports whether a scope records its work.
var Capturing func(scope any) bool

// UseDevicePolicy gives a scope the policy that it would start with.
var UseDevicePolicy func(scope any)

// Freeze promises that a kept *tenon.Tensor is never written again, so that its memory can be released once it is packed.
var Freeze func(tensor any)

// Lend returns a *tenon.Array as a *tenon.Tensor that is never written. On the CPU, outside a capture, it is the array's own memory.
var Lend func(scope, array any) any
