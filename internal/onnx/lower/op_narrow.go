package lower

import (
	"fmt"
	"math"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// Integers of 2 and 4 bits are held as int8 or uint8; see [ir.CodeBits].

// resultRange is codeRange for the node's result, which may be narrower than t.
func (c *call) resultRange(t tenon.DType) (low, high float64) {
	if !c.Has(ir.CodeBits) {
		return codeRange(t)
	}
	levels := math.Ldexp(1, c.integer(ir.CodeBits))
	if isSigned(t) {
		low = -levels / 2
	}
	return low, low + levels - 1
}

// castResult casts x to the type of the node's result. If that is narrower than t, an integer keeps its low bits.
// ONNX does not define the result for a float that is out of range. It is 0, as in ONNX's own tests.
func (c *call) castResult(x *value, t tenon.DType) *value {
	if !c.Has(ir.CodeBits) {
		return c.cast(x, t)
	}
	low, high := c.resultRange(t)
	if x.dtype.IsFloat() {
		return c.formula(t, fmt.Sprintf("%v(where($1 > %s && $1 < %s, $1, 0))", t, literal(low-1), literal(high+1)), x)
	}
	return c.formula(t, fmt.Sprintf("%v(mod($1 - %[2]s, %s) + %[2]s)", t, literal(low), literal(high-low+1)), c.cast(x, tenon.Uint8))
}
