package op

import (
	"fmt"

	"github.com/tenon/tenon/internal/expr"
)

// An Activation is a function fused into a product or a convolution.
type Activation uint8

// The activations. ReLU hands NaN on.
const (
	Identity Activation = iota
	ReLU
	GELU
	GELUTanh
	SiLU
)

func (a Activation) String() string {
	if a > SiLU {
		return fmt.Sprintf("Activation(%d)", uint8(a))
	}
	return [...]string{"identity", "relu", "gelu", "gelu-tanh", "silu"}[a]
}

// Apply returns the activation of x.
func (a Activation) Apply(x *expr.Expr) *expr.Expr {
	switch a {
	case ReLU:
		return x.Then(expr.OpReLU)
	case GELU:
		return x.Then(expr.OpGELU)
	case GELUTanh:
		return x.Then(expr.OpGELUTanh)
	case SiLU:
		return x.Then(expr.OpSiLU)
	default:
		return x
	}
}

// Program returns the activation as a program of one input.
func (a Activation) Program() *expr.Program { return expr.Compile(1, a.Apply(expr.Input(0))) }

// An AuxMode says what an epilogue does with its auxiliary operand, which
// carries what an activation's gradient needs from the forward pass to the
// backward. For ReLU it is a mask, set unless the activation's input was 0 or
// less; for the others it is that input.
type AuxMode uint8

// The modes.
const (
	AuxNone AuxMode = iota
	AuxSave         // apply the activation, and write aux
	AuxGrad         // read aux, and multiply by the activation's derivative instead
)

// An Epilogue is what happens to each sum before it is stored, in this order.
type Epilogue struct {
	Scaled      bool // multiply by the call's first scalar
	HasBias     bool
	HasResidual bool
	Activation  Activation
	Aux         AuxMode
	// Custom, if not nil, takes the place of the activation. Its inputs are the value
	// and, if it has two, the residual, which is then not added. Its scalars start at 1.
	Custom     *expr.Program
	Accumulate bool // add the output's old value, last of all
}

// The inputs of an epilogue's program.
const (
	EpilogueSum = iota
	EpilogueBias
	EpilogueResidual
	EpilogueAux
	EpilogueOld
	EpilogueInputs
)

// Program returns the epilogue as an elementwise program. Its outputs are the
// result and, with AuxSave, aux. A mask goes in and out as 1 or 0.
func (e Epilogue) Program() *expr.Program {
	v := expr.Input(EpilogueSum)
	if e.Scaled {
		v = v.Mul(expr.Scalar(0))
	}
	if e.HasBias {
		v = v.Add(expr.Input(EpilogueBias))
	}
	if e.AddsResidual() {
		v = v.Add(expr.Input(EpilogueResidual))
	}
	zero, saved, manner := expr.Const(0), v, expr.Manner{}
	switch aux := expr.Input(EpilogueAux); {
	case e.Custom != nil:
		v = e.Custom.Inline(v, expr.Input(EpilogueResidual))[0]
		manner.FastMath = e.Custom.FastMath
	case e.Aux != AuxGrad:
		v = e.Activation.Apply(v)
	case e.Activation == ReLU:
		v = expr.Select(aux, v, zero)
	default:
		v = e.Activation.Program().Backward([]*expr.Expr{aux}, []*expr.Expr{v})[0]
	}
	if e.Accumulate {
		v = v.Add(expr.Input(EpilogueOld))
	}
	if e.Aux != AuxSave {
		return manner.Compile(EpilogueInputs, v)
	}
	if e.Activation == ReLU {
		saved = expr.Apply(expr.OpEqual, expr.Apply(expr.OpLessEqual, saved, zero), zero)
	}
	return expr.Compile(EpilogueInputs, v, saved)
}

// AddsResidual reports whether there is a residual that Custom does not take for itself.
func (e Epilogue) AddsResidual() bool {
	return e.HasResidual && (e.Custom == nil || e.Custom.Inputs < 2)
}

func (e Epilogue) validate() error {
	if e.Custom != nil && e.Activation != Identity {
		return fmt.Errorf("an expression takes the place of an activation")
	}
	if e.Activation > SiLU {
		return fmt.Errorf("%v is not an activation", e.Activation)
	}
	if e.Aux != AuxNone && e.Activation == Identity {
		return fmt.Errorf("saving for a gradient, or applying one, needs an activation")
	}
	return nil
}

func (e Epilogue) describe() string {
	return flag(e.Scaled, "alpha") + flag(e.HasBias, "bias") + flag(e.HasResidual, "residual") +
		flag(e.Activation != Identity, e.Activation.String()) +
		flag(e.Custom != nil, "expression") + [...]string{"", "-save", "-grad"}[e.Aux] + flag(e.Accumulate, "accumulate")
}
