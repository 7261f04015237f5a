package gpu

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// forHalves has the primitives that take their fast form for results that are rounded
// to a half type. Their error, at most 4e-5 of the result or 1e-7, is lost in that rounding.
var forHalves = map[expr.Op]bool{expr.OpSigmoid: true, expr.OpSiLU: true, expr.OpGELU: true, expr.OpGELUTanh: true}

// hasSteps reports whether a user's program has a primitive that could turn the error of a fast form into a jump.
func hasSteps(p *expr.Program) bool {
	return p.FloatBits > 0 && slices.ContainsFunc(p.Code, func(in expr.Instr) bool {
		return in.Op == expr.OpFmod || in.Op != expr.OpDetach && in.Op.Row().Arity > 0 && in.Op.Row().Grad == nil
	})
}

// mostScalars is how many a kernel with an expression in its epilogue takes, alpha included.
const mostScalars = 4

var errManyScalars = backend.Refuse("needs an expression of at most %d numbers", mostScalars-1)

func fitsScalars(e op.Epilogue) bool { return e.Custom == nil || e.Custom.Scalars <= mostScalars }

// customScalar is the argument for the i-th scalar of an epilogue's expression, which may not have one.
func customScalar(e op.Epilogue, i int) any {
	if e.Custom != nil && i < e.Custom.Scalars {
		return scalar{i, op.Float32}
	}
	return float32(0)
}

// programCode spells p as statements that go from the arrays in and scalars to
// the array out; see program.cuh. toHalves says that no result is kept more
// precisely than a half type holds it.
func programCode(p *expr.Program, compute op.DType, toHalves bool) string {
	var body strings.Builder
	toHalves = toHalves && !hasSteps(p)
	for at, in := range p.Code {
		fmt.Fprintf(&body, "T v%d; { ", at)
		switch row := in.Op.Row(); in.Op {
		case expr.OpInput:
			fmt.Fprintf(&body, "v%d = in[%d];", at, in.Index)
		case expr.OpScalar:
			fmt.Fprintf(&body, "v%d = scalars[%d];", at, in.Index)
		case expr.OpConst:
			var bits uint64
			compute.Store(unsafe.Pointer(&bits), in.Value())
			fmt.Fprintf(&body, "v%d = from_bits(%#xull);", at, bits)
		default:
			for i, arg := range in.Args[:row.Arity] {
				fmt.Fprintf(&body, "const T %c = v%d; ", 'a'+i, arg)
			}
			code := row.CUDA
			if compute == op.Float32 && row.FastCUDA != "" && (p.FastMath || toHalves && forHalves[in.Op]) {
				code = row.FastCUDA
			}
			fmt.Fprintf(&body, "v%d = %s;", at, code)
		}
		body.WriteString(" }\n")
	}
	for i, at := range p.Outputs {
		fmt.Fprintf(&body, "out[%d] = v%d;\n", i, at)
	}
	return body.String()
}
