package gpu

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

var keepValue = expr.Compile(2, expr.Input(0))

// integerEpilogue spells the expression that ends a layer, and returns the arguments for its scalars.
// Its constants become scalars too, so that layers which differ only in their scales share a kernel.
func integerEpilogue(d *op.IntegerConv) (code string, scalars []any) {
	const mostScalars = 32
	finish := cmp.Or(d.Finish, keepValue)
	p := &expr.Program{Inputs: finish.Inputs, Code: slices.Clone(finish.Code), Outputs: finish.Outputs, Manner: finish.Manner}
	for i := range finish.Scalars {
		scalars = append(scalars, scalar{i, op.Float32})
	}
	plainDivisors := true
	for at, in := range finish.Code {
		if in.Op == expr.OpConst && len(scalars) < mostScalars {
			p.Code[at], scalars = expr.Instr{Op: expr.OpScalar, Index: len(scalars)}, append(scalars, float32(in.Value()))
		} else if in.Op == expr.OpDiv {
			divisor := finish.Code[in.Args[1]]
			plainDivisors = plainDivisors && divisor.Op == expr.OpConst && math.Abs(math.Log2(divisor.Value())) < 40
		}
	}
	// A cast to bytes is slow, and the store repeats the last one.
	if last := p.Code[p.Outputs[0]]; d.Y != op.Float32 && (last.Op == expr.OpUint8 || last.Op == expr.OpInt8) {
		p.Outputs = last.Args[:1]
	}
	if code = programCode(p, op.Float32, false); plainDivisors && d.Y != op.Float32 {
		code = strings.ReplaceAll(code, "= "+expr.OpDiv.Row().CUDA+";", "= divide_by_constant(a, b);")
	}
	return code, scalars
}

// launchInteger adds a kernel that takes the input, its zero point, the packed filter, EPILOGUE_PARAMETERS and then the rest.
func (b *builder) launchInteger(d *op.IntegerConv, k kernel, g grid, filter []any, rest ...any) {
	code, scalars := integerEpilogue(d)
	var names strings.Builder
	for i := range scalars {
		fmt.Fprintf(&names, "X(%d) ", i)
	}
	ds, readsOther := k.defines, d.Other != op.Invalid
	ds["COMPUTE"], ds["PROGRAM"], ds["SCALARS(X)"], ds["READS_OTHER"] = op.Float32, code, names.String(), readsOther
	inputs := []any{operand(op.IntegerX), operandIf(d.ReadsZero, op.IntegerZero)}
	tensors := []any{operand(op.IntegerY), operand(op.IntegerScale), operandIf(d.Bias != op.Invalid, op.IntegerBias), operandIf(readsOther, op.IntegerOther)}
	b.launch(k, g, slices.Concat(inputs, filter, scalars, tensors, rest)...)
}
