package gpu

import (
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(
		algorithm("depthwise", planIntegerDepthwise),
		algorithm("mma", planIntegerMMA(2)),
		algorithm("mma-narrow", planIntegerMMA(1)),
	)
}

// integerLayer mirrors integer.cuh's Layer.
type integerLayer struct {
	axes                      [2]inputAxis
	rows, columns, tapsAcross divisor
	pixels, inputs, outputs   uint32
	zero, flip, scaleStride   uint32
	bias, other, result       int32
}

func newIntegerLayer(d *op.IntegerConv) integerLayer {
	elements := map[op.DType]int32{op.Float32: 1, op.Uint8: 2, op.Int8: 3, op.Int32: 4}
	_, flip := asUnsigned(byteCode(d.X), 0)
	return integerLayer{
		inputAxes(&d.Window), newDivisor(d.Out[0]), newDivisor(d.Out[1]), newDivisor(d.Size[1]),
		uint32(d.N * d.Out[0] * d.Out[1]), uint32(d.InChannels), uint32(d.OutChannels), uint32(uint8(d.XZero)), flip, uint32(d.ScaleStride),
		elements[d.Bias], elements[d.Other], elements[d.Y],
	}
}

func byteCode(t op.DType) op.Code {
	if t == op.Int8 {
		return op.CodeInt8
	}
	return op.CodeUint8
}

// integerFilter mirrors integer_pack.cu's Filter.
type integerFilter struct {
	strides                                                             [4]int
	outputs, groupOutputs, groupSlots, inputs, tapsAcross, terms, steps int32
	code, centre, _                                                     int32
}

// These mirror constants of integer_mma.cu.
const integerTileChannels, integerStepTerms, integerWarps = 32, 64, 8

func newIntegerFilter(d *op.IntegerConv) integerFilter {
	inputs, outputs := d.InChannels/d.Groups, d.OutChannels/d.Groups
	return integerFilter{
		strides: d.FilterStrides, outputs: int32(d.OutChannels), groupOutputs: int32(outputs), groupSlots: int32(op.RoundUp(outputs, integerTileChannels)),
		inputs: int32(inputs), tapsAcross: int32(d.Size[1]), terms: int32(inputs * d.Taps()), steps: int32(op.CeilDiv(inputs*d.Taps(), integerStepTerms)),
		code: int32(byteCode(d.W)), centre: int32(d.WCentre()),
	}
}

func planIntegerDepthwise(b *builder, d op.IntegerConv) error {
	const threads = 128
	if !d.IsDepthwise() {
		return backend.Refuse("needs a small filter for each channel")
	}
	f, layer, n := newIntegerFilter(&d), newIntegerLayer(&d), vectorLength(op.Float32, d.InChannels, 0)
	b.packOnce(op.IntegerW, fmt.Sprintf("depthwise integers %v less %x", f, d.WZeros), 4*d.Taps()*d.OutChannels, func(b *builder, packed, original ref) {
		eachZeros(d.WZero, d.OutChannels, func(zeros filterZeros) {
			b.launch(kernel{file: "integer_pack.cu", name: "pack_depthwise"}, blocksOf(128, 128*int(zeros.count)), original, packed, f, zeros)
		})
	})
	vectors := d.InChannels / n
	blockPixels := max(threads/vectors, 1)
	g := grid{blocks: [3]int{op.CeilDiv(int(layer.pixels), blockPixels), op.CeilDiv(vectors, threads)}, threads: [3]int{threads}}
	b.launchInteger(&d, kernel{"integer_depthwise.cu", "integer_depthwise", defines{"VEC": n}}, g, []any{operand(op.IntegerW)},
		layer, d.Taps(), newDivisor(vectors), blockPixels)
	return nil
}

// integerProblem mirrors integer_mma.cu's Problem.
type integerProblem struct {
	layer                                 integerLayer
	channelTiles, groupTiles, groupInputs divisor
	groupOutputs, tiles, terms, steps     int32
	sharesShift, shareSteps, offCentre    int32
}

// planIntegerMMA plans with tiles of so many slices of 16 pixels.
func planIntegerMMA(slices int) func(*builder, op.IntegerConv) error {
	const fewestTallTiles, fewestWarps = 32, 4
	return func(b *builder, d op.IntegerConv) error {
		f, layer := newIntegerFilter(&d), newIntegerLayer(&d)
		steps, groupTiles := int(f.steps), int(f.groupSlots)/integerTileChannels
		tiles := op.CeilDiv(int(layer.pixels), 16*slices) * d.Groups * groupTiles
		piece := min(int(f.inputs&-f.inputs), 16)
		if piece < 8 {
			piece = 1
		}
		if tiles > math.MaxInt32 {
			return backend.Refuse("needs fewer than 2³¹ tiles")
		} else if slices > 1 && (piece == 1 || tiles < fewestTallTiles) {
			return backend.Refuse("needs %d tiles or more, and each group's input channels to be a multiple of 8", fewestTallTiles)
		}

		// Warps share out a tile's steps, two or more for each, until the chip is half full. Tall tiles read the filter less often, but need a large problem.
		shift := 0
		for 2<<shift <= min(integerWarps, steps/2) && tiles<<shift < 8*b.Multiprocessors {
			shift++
		}
		b.reluctant = slices > 1 && (steps == 1 || tiles < 5*b.Multiprocessors)
		problem := integerProblem{
			layer, newDivisor(d.Groups * groupTiles), newDivisor(groupTiles), newDivisor(int(f.inputs)), f.groupOutputs, int32(tiles), f.terms, f.steps,
			int32(shift), int32(op.CeilDiv(steps, 1<<shift)), cFlag(!d.IsCentred()),
		}
		k := kernel{"integer_mma.cu", "integer_mma", defines{"SLICES": slices, "PIECE": piece}}
		b.launchInteger(&d, k, blocksOf(32*max(1<<shift, fewestWarps), 32*tiles<<shift), f.packTiles(b, &d), problem)
		return nil
	}
}

// packTiles has the filter packed, and returns the kernel's arguments for it: the terms and the tiles.
func (f integerFilter) packTiles(b *builder, d *op.IntegerConv) []any {
	groupSlots := int(f.groupSlots)
	slots := d.Groups * groupSlots
	termBytes := 8 * slots
	zeroOf := func(slot int) int { return d.WZero(slot/groupSlots*int(f.groupOutputs) + slot%groupSlots) }
	format := fmt.Sprintf("integer tiles %v less %x", f, d.WZeros)
	b.packOnce(op.IntegerW, format, termBytes+slots*int(f.steps)*integerStepTerms, func(b *builder, packed, original ref) {
		eachZeros(zeroOf, slots, func(zeros filterZeros) {
			b.launch(kernel{file: "integer_pack.cu", name: "pack_tiles"}, blocksOf(128, 128*int(zeros.count)), original, packed, packed.plus(termBytes), f, zeros)
		})
	})
	return []any{operand(op.IntegerW), operand(op.IntegerW).plus(termBytes)}
}
