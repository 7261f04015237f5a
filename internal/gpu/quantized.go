package gpu

import "github.com/tenon/tenon/internal/op"

func init() {
	register(
		algorithm("wgmma", planQuantizedWgmma(0)),
		algorithm("wgmma-2", planQuantizedWgmma(1)),
		algorithm("mma-4bit", quantizedMMA{slices: 4, runs: 4, nibbles: true}.plan),
		algorithm("mma-4bit-narrow", quantizedMMA{slices: 1, runs: 4, nibbles: true}.plan),
		algorithm("mma", quantizedMMA{slices: 4, runs: 4}.plan),
		algorithm("mma-narrow", quantizedMMA{slices: 1, runs: 4}.plan),
		algorithm("plain", planPlainQuantized),
	)
}

// filterZeros mirrors quantized.cuh's Zeros.
type filterZeros struct {
	first, count int32
	of           [512]int16
}

// eachZeros splits so many output channels, which may include padding, into
// ranges whose zero points fit among a kernel's arguments.
func eachZeros(zeroOf func(channel int) int, channels int, launch func(filterZeros)) {
	var zeros filterZeros
	for first := 0; first < channels; first += len(zeros.of) {
		zeros.first, zeros.count = int32(first), int32(min(channels-first, len(zeros.of)))
		for i := range int(zeros.count) {
			zeros.of[i] = int16(zeroOf(first + i))
		}
		launch(zeros)
	}
}

// quantizedRange returns the least and the greatest result.
func quantizedRange(d *op.QuantizedConv) (low, high int) {
	if low, high = d.Y.Range(); d.ReLU {
		low = d.YZero
	}
	return low, high
}

// quantizedArguments gives a kernel's inputs, then OUTPUT_PARAMETERS, then the rest.
func quantizedArguments(d *op.QuantizedConv, filter []any, rest ...any) []any {
	var residualScale any = float32(0)
	if d.Residual != op.CodeNone && d.Y != op.CodeInt32 {
		residualScale = scalar{0, op.Float32}
	}
	args := append([]any{operand(op.QuantizedX)}, filter...)
	args = append(args, operand(op.QuantizedY), operandIf(d.HasBias, op.QuantizedBias), operandIf(d.Residual != op.CodeNone, op.QuantizedResidual),
		operandIf(d.Y != op.CodeInt32, op.QuantizedMultiplier), residualScale, faultFlag)
	return append(args, rest...)
}

func channelBlocks(channels int) int { return op.CeilDiv(channels, op.Lanes) }

// plainQuantizedProblem mirrors quantized_plain.cu's Problem.
type plainQuantizedProblem struct {
	axes                                                          [2]windowAxis
	groupOutputs                                                  extent
	groupInputs, inputBlocks, filterBlocks, outputs, outputBlocks int
	biasStrides                                                   [4]int
	x, w, y, residual, xZero, yZero, residualZero, low, high      int32
}

// planPlainQuantized takes every problem, slowly.
func planPlainQuantized(b *builder, d op.QuantizedConv) error {
	low, high := quantizedRange(&d)
	groupInputs := d.InChannels / d.Groups
	problem := plainQuantizedProblem{
		windowAxes(&d.Window), newExtent(d.OutChannels / d.Groups),
		groupInputs, channelBlocks(d.InChannels), channelBlocks(groupInputs), d.OutChannels, channelBlocks(d.OutChannels), d.BiasStrides,
		int32(d.X), int32(d.W), int32(d.Y), int32(d.Residual), int32(d.XZero), int32(d.YZero), int32(d.ResidualZero), int32(low), int32(high),
	}
	eachZeros(d.WZero, op.RoundUp(d.OutChannels, op.Lanes), func(zeros filterZeros) {
		threads := d.N * d.Out[0] * d.Out[1] * int(zeros.count) / 2
		b.launch(kernel{file: "quantized_plain.cu", name: "quantized_plain"}, blocksOf(256, threads),
			quantizedArguments(&d, []any{operand(op.QuantizedW)}, problem, zeros, threads)...)
	})
	return nil
}
