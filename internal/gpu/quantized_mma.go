package gpu

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A quantizedMMA is a variant of quantized_mma.cu.
type quantizedMMA struct {
	slices, runs int
	nibbles      bool
	quarters     bool // use Turing's small instructions on any chip
}

// quantizedMMAProblem mirrors quantized_warp.cuh's Problem.
type quantizedMMAProblem struct {
	out                                                  tileOutput
	biasStrides                                          [3]int
	in                                                   tileInput
	reach                                                channelReach
	channelTiles, imageRuns, columns, blocks, tapsAcross divisor
	runs, steps, offCentre, biasVaries                   int32
}

func (m quantizedMMA) plan(b *builder, d op.QuantizedConv) error {
	const warps = 4
	if err := tileRefusal(&d); err != nil {
		return err
	}
	arrangement := mmaBytes
	if m.nibbles {
		if arrangement = mmaNibbles; b.Arch > 90 || d.X != op.CodeUint4 || d.W != op.CodeUint4 {
			return backend.Refuse("needs an input and a filter of uint4, and sm_90 or earlier")
		}
	}
	filter := newTileFilter(&d, arrangement, 16*m.slices)
	blocks := op.CeilDiv(d.N*imageRuns(&d), warps*m.runs) * filter.tiles()

	// Hopper only imitates the 4-bit instruction. A wide tile must be more than half used, and fill the chip.
	b.reluctant = m.nibbles && b.Arch == 90 || m.slices > 1 && (d.OutChannels/d.Groups <= 8*m.slices || blocks < b.Multiprocessors)

	k := kernel{"quantized_mma.cu", "quantized_mma", m.defines(b, &d)}
	b.launch(k, blocksOf(32*warps, 32*warps*blocks), quantizedArguments(&d, filter.pack(b, &d), newQuantizedMMAProblem(&d, filter))...)
	return nil
}

func (m quantizedMMA) defines(b *builder, d *op.QuantizedConv) defines {
	return tileDefines(d, m.runs, defines{"SLICES": m.slices, "NIBBLES": m.nibbles, "QUARTERS": m.quarters || b.Arch < 80})
}

func imageRuns(d *op.QuantizedConv) int { return op.CeilDiv(d.Out[0]*d.Out[1], runPixels) }

func newQuantizedMMAProblem(d *op.QuantizedConv, filter tileFilter) quantizedMMAProblem {
	return quantizedMMAProblem{
		newTileOutput(d), [3]int{d.BiasStrides[0], d.BiasStrides[2], d.BiasStrides[3]}, newTileInput(d), filter.reach,
		newDivisor(filter.tiles()), newDivisor(imageRuns(d)), newDivisor(d.Out[1]), newDivisor(int(filter.blocks)), newDivisor(d.Size[1]),
		int32(d.N * imageRuns(d)), filter.steps, filter.offCentre, cFlag(biasVaries(d)),
	}
}
