package gpu

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// forHalves has quicker forms of some primitives, for results that are rounded
// to a half type. Their relative error, 1e-5 at most, is lost in that rounding.
var forHalves = map[expr.Op]string{
	expr.OpSigmoid: "quick_sigmoid(a)",
	expr.OpSiLU:    "(a < -1e4f ? -1e4f : a) * quick_sigmoid(a)",
}

// programCode spells p as statements that go from the arrays in and scalars to
// the array out; see program.cuh. toHalves says that no result is kept more
// precisely than a half type holds it.
func programCode(p *expr.Program, compute op.DType, toHalves bool) string {
	var body strings.Builder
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
			if quick, ok := forHalves[in.Op]; ok && toHalves && compute == op.Float32 {
				code = quick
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
