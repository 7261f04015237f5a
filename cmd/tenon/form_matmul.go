package main

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/tenon/tenon"
)

type matmulFlags struct {
	elementType, outputType *choice[tenon.DType]
	activation, derivative  *choice[tenon.Activation]
	transpose, sum          *choice[whichOperands]
	batch                   *sizes
	alpha                   float64

	sharedB, constant, bias, residual, save, accumulate bool
}

type whichOperands struct{ a, b bool }

func matmulForm(flags *pflag.FlagSet) builder {
	f := &matmulFlags{
		elementType: elementTypeFlag(flags, tenon.Int8, tenon.Uint8),
		outputType:  typeFlag(flags, "output-type", "", "the result's type, if not the inputs'", append([]tenon.DType{tenon.Int32}, floatTypes...)...),
		activation:  activationFlag(flags, "activation", "fuse an activation"),
		derivative:  activationFlag(flags, "derivative", "multiply by the derivative of an activation"),
		transpose: choiceFlag(flags, "transpose", "", "the operands that are stored transposed", map[string]whichOperands{
			"a": {a: true}, "b": {b: true}, "ab": {a: true, b: true},
		}),
		sum:   choiceFlag(flags, "sum", "", "also sum an operand over K", map[string]whichOperands{"a": {a: true}, "b": {b: true}}),
		batch: sizesFlag(flags, "batch", "the leading axes, as in 8x12"),
	}
	flags.Float64Var(&f.alpha, "alpha", 1, "scale the product")
	flags.BoolVar(&f.sharedB, "shared-b", false, "one B serves the whole batch")
	flags.BoolVar(&f.constant, "constant", false, "B is one matrix that is kept, or a parameter under Infer, and so is packed once")
	flags.BoolVar(&f.bias, "bias", false, "add a bias")
	flags.BoolVar(&f.residual, "residual", false, "add a residual")
	flags.BoolVar(&f.save, "save", false, "save what the activation's gradient needs")
	flags.BoolVar(&f.accumulate, "accumulate", false, "add to the result, not overwrite it")
	return f.build
}

func (f *matmulFlags) build(o operands, shape []int) func() *tenon.Tensor {
	m, n, k := shape[0], shape[1], shape[2]
	matrix := func(t tenon.DType, batch []int, rows, cols int, transposed, constant bool) *tenon.Tensor {
		if transposed {
			return o.Transpose(o.weight(o.Zeros(t, slices.Concat(batch, []int{cols, rows})...), constant), -1, -2)
		}
		return o.weight(o.Zeros(t, slices.Concat(batch, []int{rows, cols})...), constant)
	}
	typeB, batchB := f.elementType.value(), *f.batch
	if typeB == tenon.Uint8 {
		typeB = tenon.Int8
	}
	if f.sharedB || f.constant {
		batchB = nil
	}
	a := matrix(f.elementType.value(), *f.batch, m, k, f.transpose.value().a, false)
	b := matrix(typeB, batchB, k, n, f.transpose.value().b, f.constant)
	options := f.options(o, m, n)
	return func() *tenon.Tensor { return o.MatMul(a, b, options...) }
}

func (f *matmulFlags) options(o operands, m, n int) (options optionList) {
	t, shape := f.elementType.value(), slices.Concat(*f.batch, []int{m, n})
	if f.outputType.name != "" {
		t = f.outputType.value()
		options = append(options, tenon.OutputType(t))
	} else if !t.IsFloat() {
		t = tenon.Int32
	}
	options.addIf(f.alpha != 1, tenon.Alpha(f.alpha))
	options.addIf(f.activation.name != "", f.activation.value())
	options.addIf(f.save, tenon.Save(new(*tenon.Tensor)))
	if f.bias {
		options = append(options, tenon.Bias(o.input(t, n)))
	}
	if f.residual {
		options = append(options, tenon.Residual(o.input(t, shape...)))
	}
	if f.accumulate {
		options = append(options, tenon.AddTo(o.Zeros(t, shape...)))
	}
	if f.derivative.name != "" {
		options = append(options, tenon.Derivative(f.derivative.value(), savedFor(o, f.derivative.value(), f.elementType.value(), shape)))
	}
	switch sum := f.sum.value(); {
	case sum.a:
		options = append(options, tenon.SumA(o.Zeros(t, m)))
	case sum.b:
		options = append(options, tenon.SumB(o.Zeros(t, n)))
	}
	return options
}

// savedFor returns a tensor like the one that tenon.Save gives for a result of this shape.
func savedFor(o operands, activation tenon.Activation, t tenon.DType, shape []int) *tenon.Tensor {
	if activation != tenon.ReLU {
		return o.Zeros(t, shape...)
	}
	const rowPadding = 16 // in bytes
	mask, last := slices.Clone(shape), len(shape)-1
	mask[last] = (shape[last] + 8*rowPadding - 1) / (8 * rowPadding) * rowPadding
	return o.Zeros(tenon.Uint8, mask...)
}
