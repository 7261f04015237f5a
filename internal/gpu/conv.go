package gpu

import (
	"fmt"
	"math"
	"strings"

	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(
		algorithm("depthwise", planDepthwiseConv),
		algorithm("shallow", planShallowConv),
		algorithm("wgmma", planWgmmaConv(0)),
		algorithm("cudnn", planFusedCuDNN),
		algorithm("mma", planMMAConv),
		algorithm("wgmma-2", planWgmmaConv(1)),
		algorithm("implicit-gemm", planGEMMConv),
		algorithm("cudnn-any", planCuDNN(0)),
		algorithm("cudnn-2", planCuDNN(1)),
		algorithm("cudnn-3", planCuDNN(2)),
		algorithm("plain", planPlainConv),
	)
}

const convThreads = 256

// convDefines gives what conv.cuh needs.
func convDefines(t op.DType) defines {
	var cases strings.Builder
	for a := op.ReLU + 1; a <= op.SiLU; a++ {
		fmt.Fprintf(&cases, "case %d: {\n%s} break;\n", a, programCode(a.Program(), t.Wide(), t.IsHalf()))
	}
	return defines{"ELEMENT": t, "COMPUTE": t.Wide(), "ACTIVATIONS": cases.String()}
}

// convArguments gives the first arguments of a forward or input-gradient kernel:
// the source, the filter and EPILOGUE_PARAMETERS. The result starts offset elements in.
func convArguments(d *op.Conv, filter ref, offset int, rest ...any) []any {
	source, bytes := op.ConvX, offset*d.Type.Size()
	if d.Pass == op.ConvInputGrad {
		source = op.ConvY
	}
	return append([]any{
		operand(source), filter, operand(d.Result()).plus(bytes), operandIf(d.HasBias, op.ConvBias),
		operandIf(d.HasResidual, op.ConvResidual).plus(bytes), int(d.Activation), cFlag(d.Accumulate),
	}, rest...)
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
	k := kernel{file: "conv_plain.cu", name: "conv_plain", defines: convDefines(d.Type)}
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
