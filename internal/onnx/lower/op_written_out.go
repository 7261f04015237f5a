package lower

import (
	"fmt"

	"github.com/tenon/tenon/internal/onnx/ir"
)

// builtInActivations take the place of the written-out forms in half precision, as more of a GPU's products can fuse them.
// They also do so on the tape, where products fuse their derivatives too.
var builtInActivations = map[string]string{"Gelu": "gelu($1)", "Swish": "silu($1)"}

// writtenOutGelus has the text of each form, with %s for the factor inside erf.
var writtenOutGelus = [...]string{
	ir.HalvedProduct: "$1 * (erf($1 * %s) + $3) * $4",
	ir.HalvedInput:   "$1 * $2 * (erf($1 * %s) + $4)",
	ir.HalvedGate:    "$1 * ((erf($1 * %s) + $3) * $4)",
}

// writtenOutGates has the function of x that each activation multiplies x by.
var writtenOutGates = map[string]string{"Swish": "Sigmoid", "HardSwish": "HardSigmoid"}

// writtenOutActivation computes a node of the variant [ir.WrittenOut] as one formula. That has the model's own constants and order of
// operations, so its result is that of the nodes that it replaces. This includes their NaN at −∞, where the activation itself gives 0.
func writtenOutActivation(c *call) []*value {
	x := c.input(0)
	if builtIn := builtInActivations[c.op]; builtIn != "" && (c.isNarrowed(x.dtype) || c.isTracked(x)) && len(x.shape) > 0 {
		return []*value{c.formula(x.dtype, builtIn, x)}
	} else if c.op == "Gelu" {
		return []*value{c.formula(x.dtype, fmt.Sprintf(writtenOutGelus[c.integer("halved")], literal(c.float("factor"))), c.in...)}
	}
	gate := unaryFunctions[writtenOutGates[c.op]].spell(c.float)
	return []*value{c.formula(x.dtype, "$1 * "+c.rounded(x.dtype, gate), x)}
}
