package hook

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// An Expression is a user's program with its arguments.
type Expression struct {
	Program *expr.Program
	Inputs  []any // *tenon.Tensor
	// Scalars start at 1, as a product's alpha is the first of an epilogue's.
	Scalars []float64
	// Types has that of each output, or Invalid for the widest float type among the inputs.
	Types []op.DType
	// Err, if not nil, says why the arguments do not fit. The operator fails with it.
	Err error
}

// Express runs an expression with its gradient, and returns a []*tenon.Tensor.
var Express func(scope any, e *Expression) any

// Epilogue returns the tenon.Option for an expression whose first input is left for a result.
var Epilogue func(e *Expression) any

// Backend returns what stands behind a *tenon.Device.
var Backend func(device any) backend.Backend

// Launch runs or records a user's plan on dense tensors, of which it writes to some.
// It calls plan once the tensors are known to be usable, and fails with any error that it gives.
var Launch func(scope any, name string, tensors []any, written op.OperandSet, plan func() (*backend.Plan, error))
