package gpu

import (
	"fmt"
	"math"
	"strings"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(
		algorithm("depthwise-window", expressionAfter(planWindowConv)),
		algorithm("depthwise", expressionAfter(planDepthwiseConv)),
		algorithm("resident", planResidentConv),
		algorithm("pointwise", planPointwiseConv),
		algorithm("shallow", expressionAfter(planShallowConv)),
		algorithm("winograd-4x4", expressionAfter(planWinogradConv)),
		algorithm("wgmma", planWgmmaConv(0)),
		algorithm("cudnn", planFusedCuDNN),
		algorithm("mma", expressionAfter(planMMAConv)),
		algorithm("wgmma-2", planWgmmaConv(1)),
		algorithm("implicit-gemm", expressionAfter(planGEMMConv)),
		algorithm("cudnn-any", planCuDNN(0)),
		algorithm("cudnn-2", planCuDNN(1)),
		algorithm("cudnn-3", planCuDNN(2)),
		algorithm("plain", expressionAfter(planPlainConv)),
	)
}

// expressionAfter applies an expression in a pass over the result, so that a new one does not compile
// the algorithm's kernels again. A float16 result could overflow before that pass, so there they fuse it.
func expressionAfter(plan func(*builder, op.Conv) error) func(*builder, op.Conv) error {
	return func(b *builder, d op.Conv) error {
		if d.Custom == nil || d.Type == op.Float16 {
			return plan(b, d)
		}
		core := d
		core.Custom, core.HasResidual = nil, d.AddsResidual()
		d.Epilogue = op.Epilogue{Custom: d.Custom, HasResidual: d.HasResidual && !core.HasResidual}
		err, result := plan(b, core), convResult(&d)
		b.finishConv(&d, result, result)
		return err
	}
}

func convResult(d *op.Conv) view {
	return view{Layout: d.Operands()[d.Result()].Layout, at: operand(d.Result()), misaligned: d.Misaligned.Has(d.Result())}
}

// finishConv adds a pass that takes sums through d's epilogue, into the result.
func (b *builder) finishConv(d *op.Conv, sums, result view) {
	bias, residual := sums, sums
	if d.HasBias {
		bias.Strides, bias.at, bias.misaligned = op.Dims{1: 1}, operand(op.ConvBias), d.Misaligned.Has(op.ConvBias)
	}
	if d.HasResidual {
		residual.at, residual.misaligned = operand(op.ConvResidual), d.Misaligned.Has(op.ConvResidual)
	}
	b.apply(d.Program(), []view{
		op.EpilogueSum: sums, op.EpilogueBias: bias, op.EpilogueResidual: residual, op.EpilogueAux: sums, op.EpilogueOld: result, op.EpilogueInputs: result,
	}...)
}

const convThreads = 256

// convDefines gives what conv.cuh needs.
func convDefines(d *op.Conv) defines {
	t := d.Type
	var cases strings.Builder
	for a := op.ReLU + 1; a <= op.SiLU; a++ {
		fmt.Fprintf(&cases, "case %d: {\n%s} break;\n", a, programCode(a.Program(), t.Wide(), t.IsHalf()))
	}
	ds := defines{"ELEMENT": t, "COMPUTE": t.Wide(), "ACTIVATIONS": cases.String()}
	if d.Custom != nil {
		var parameters, names string
		for i := 1; i < d.Custom.Scalars; i++ {
			parameters, names = fmt.Sprint(parameters, ", T scalar", i), fmt.Sprint(names, ", scalar", i)
		}
		ds["EXPRESSION"], ds["EXPRESSION_INPUTS"] = programCode(d.Custom, t.Wide(), t.IsHalf()), d.Custom.Inputs
		ds["SCALARS"], ds["SCALAR_PARAMETERS"], ds["SCALAR_NAMES"] = max(d.Custom.Scalars, 1), parameters, names
	}
	return ds
}

// convSource is the image that a forward pass or an input gradient reads.
func convSource(d *op.Conv) int { return op.ConvX + op.ConvY - d.Result() }

// convArguments gives the first arguments of a forward or input-gradient kernel:
// the source, the filter and EPILOGUE_PARAMETERS.
func convArguments(d *op.Conv, filter ref, offset int, rest ...any) []any {
	return append([]any{operand(convSource(d)), filter}, epilogueArguments(d, offset, rest...)...)
}

// epilogueArguments begins with EPILOGUE_PARAMETERS. The result starts offset elements in.
func epilogueArguments(d *op.Conv, offset int, rest ...any) []any {
	bytes := offset * d.Type.Size()
	args := []any{
		operand(d.Result()).plus(bytes), operandIf(d.HasBias, op.ConvBias),
		operandIf(d.HasResidual, op.ConvResidual).plus(bytes), int(d.Activation), cFlag(d.Accumulate),
	}
	for i := 1; d.Custom != nil && i < d.Custom.Scalars; i++ {
		args = append(args, scalar{i, d.Type.Wide()})
	}
	return append(args, rest...)
}

// plainConvShape mirrors conv_plain.cu's Shape.
type plainConvShape struct {
	axes                                [2]windowAxis
	channels, groupInputs, groupOutputs extent
	images, inputs, outputs             int
	filterStrides                       [4]int
}

// planPlainConv takes every problem, slowly.
func planPlainConv(b *builder, d op.Conv) error {
	shape := plainConvShape{
		windowAxes(&d.Window), newExtent(d.OutChannels), newExtent(d.InChannels / d.Groups), newExtent(d.OutChannels / d.Groups),
		d.N, d.InChannels, d.OutChannels, d.FilterStrides,
	}
	k := kernel{file: "conv_plain.cu", name: "conv_plain", defines: convDefines(&d)}
	elements := d.Operands()[d.Result()].Len()
	switch d.Pass {
	case op.ConvFilterGrad:
		k.name = "conv_plain_filter_grad"
		b.launch(k, blocksOf(convThreads, convThreads*min(elements, math.MaxInt32)),
			operand(op.ConvX), operand(op.ConvY), operand(op.ConvW), operandIf(d.BiasGrad, op.ConvBias),
			shape, elements, cFlag(d.Accumulate), cFlag(d.BiasGradAccumulate))
		return nil
	case op.ConvInputGrad:
		shape.channels = newExtent(d.InChannels)
	}
	b.launch(k, blocksOf(convThreads, elements), convArguments(&d, operand(op.ConvW), 0, shape, elements, cFlag(d.Pass == op.ConvInputGrad))...)
	return nil
}
