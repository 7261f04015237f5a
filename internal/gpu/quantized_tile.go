package gpu

import (
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// runPixels is the number of adjacent pixels in a run; see quantized_tile.cuh.
const runPixels = 8

// tileRefusal says why the tensor-core kernels cannot take d, if they cannot.
func tileRefusal(d *op.QuantizedConv) error {
	const limit = math.MaxInt32 / 2
	switch {
	case d.Misaligned.Has(op.QuantizedX) || d.Misaligned.Has(op.QuantizedY) || d.Residual != op.CodeNone && d.Misaligned.Has(op.QuantizedResidual):
		return backend.Refuse("needs the input, the result and the residual aligned to 16 bytes")
	case max(d.N*channelBlocks(d.InChannels)*d.In[0]*d.In[1], d.N*channelBlocks(d.OutChannels)*d.Out[0]*d.Out[1], d.OutChannels, d.InChannels*d.Taps()) > limit:
		return backend.Refuse("needs tensors of fewer than 2³⁰ blocks of channels")
	}
	return nil
}

func codeBits(c op.Code) int {
	return [...]int{op.CodeUint4: 4, op.CodeUint8: 8, op.CodeInt8: 8, op.CodeInt32: 32}[c]
}

// tileDefines adds what quantized_tile.cuh needs to a kernel's own defines.
func tileDefines(d *op.QuantizedConv, runs int, own defines) defines {
	own["X_BITS"], own["Y_BITS"], own["RESIDUAL_BITS"], own["RUNS"] = codeBits(d.X), codeBits(d.Y), codeBits(d.Residual), runs
	return own
}

// asUnsigned returns the bits to flip in a word of codes to make them unsigned, and their zero point then.
func asUnsigned(c op.Code, zero int) (unsignedZero, flip uint32) {
	if c == op.CodeInt8 {
		return uint32(zero + 128), 0x80808080
	}
	return uint32(zero), 0
}

// An inputAxis mirrors quantized.cuh's InputAxis.
type inputAxis struct{ size, stride, dilation, pad uint32 }

func inputAxes(w *op.Window) (axes [2]inputAxis) {
	for i := range axes {
		axes[i] = inputAxis{uint32(w.In[i]), uint32(w.Stride[i]), uint32(w.Dilation[i]), uint32(w.Pad[i])}
	}
	return axes
}

// tileInput mirrors quantized_tile.cuh's Input.
type tileInput struct {
	axes                          [2]inputAxis
	blocks, pixels, padding, flip uint32
}

func newTileInput(d *op.QuantizedConv) tileInput {
	in := tileInput{axes: inputAxes(&d.Window), blocks: uint32(channelBlocks(d.InChannels)), pixels: uint32(d.In[0] * d.In[1])}
	_, in.flip = asUnsigned(d.X, d.XZero)
	in.padding = uint32(uint8(d.XZero)) * (math.MaxUint32 / (1<<codeBits(d.X) - 1))
	return in
}

// tileOutput mirrors quantized_tile.cuh's Output.
type tileOutput struct {
	biasStride                             int
	channels, blocks, pixels, xZero        uint32
	zero, flip, residualZero, residualFlip uint32
	low, high, safeBias, _                 int32
}

func newTileOutput(d *op.QuantizedConv) tileOutput {
	low, high := quantizedRange(d)
	out := tileOutput{
		biasStride: d.BiasStrides[1], channels: uint32(d.OutChannels), blocks: uint32(channelBlocks(d.OutChannels)), pixels: uint32(d.Out[0] * d.Out[1]),
		low: int32(low - d.YZero), high: int32(high - d.YZero), safeBias: int32(d.SafeBias()),
	}
	out.xZero, _ = asUnsigned(d.X, d.XZero)
	out.zero, out.flip = asUnsigned(d.Y, d.YZero)
	out.residualZero, out.residualFlip = asUnsigned(d.Residual, d.ResidualZero)
	return out
}

// biasVaries reports whether the bias differs between the pixels of a channel.
func biasVaries(d *op.QuantizedConv) bool {
	s := d.BiasStrides
	return d.HasBias && (s[0]*(d.N-1) != 0 || s[2]*(d.Out[0]-1) != 0 || s[3]*(d.Out[1]-1) != 0)
}

// The arrangements of quantized_pack.cu.
const (
	mmaBytes = iota
	mmaNibbles
	wgmmaBytes
)

// channelReach mirrors quantized.cuh's Reach.
type channelReach struct {
	groupOutputs divisor
	groupInputs  uint32
}

// A tileFilter describes a packed filter. It mirrors quantized_pack.cu's Filter.
type tileFilter struct {
	reach                                            channelReach
	arrangement, code, evensFirst, offCentre, centre int32
	outputs, taps, blocks, steps, tileChannels       int32
}

// stepRowBytes is what one output channel has in a step.
const stepRowBytes = 32

func newTileFilter(d *op.QuantizedConv, arrangement, tileChannels int) tileFilter {
	groupInputs, groupOutputs := d.InChannels/d.Groups, d.OutChannels/d.Groups
	blocks := 0 // the most that a tile reads
	for first := 0; first < d.OutChannels; first += tileChannels {
		last := min(first+tileChannels, d.OutChannels) - 1
		blocks = max(blocks, channelBlocks((last/groupOutputs+1)*groupInputs)-first/groupOutputs*groupInputs/op.Lanes)
	}
	steps := [...]int{
		mmaBytes: op.CeilDiv(blocks*d.Taps(), 4), mmaNibbles: op.CeilDiv(blocks*d.Taps(), 8), wgmmaBytes: op.CeilDiv(blocks, 4) * d.Taps(),
	}[arrangement]

	// A filter as wide as the instruction's operands fits them only about the middle of its range.
	low, high := d.W.Range()
	centre, offCentre := (low+high+1)/2, false
	for channel := range len(d.WZeros) {
		offCentre = offCentre || d.WZero(channel) != centre && (d.W != op.CodeUint4 || arrangement == mmaNibbles)
	}
	return tileFilter{
		channelReach{newDivisor(groupOutputs), uint32(groupInputs)},
		int32(arrangement), int32(d.W), cFlag(d.X == op.CodeUint4 && arrangement != mmaNibbles), cFlag(offCentre), int32(centre),
		int32(d.OutChannels), int32(d.Taps()), int32(blocks), int32(steps), int32(tileChannels),
	}
}

func (f tileFilter) tiles() int { return op.CeilDiv(int(f.outputs), int(f.tileChannels)) }

// pack has the filter packed, once if it is constant, and returns the kernel's arguments for it: the terms and the tiles.
func (f tileFilter) pack(b *builder, d *op.QuantizedConv) []any {
	channels := f.tiles() * int(f.tileChannels)
	termBytes := 8 * channels
	bytes := termBytes + channels*int(f.steps)*stepRowBytes
	fill := func(b *builder, packed, original ref) {
		eachZeros(d.WZero, channels, func(zeros filterZeros) {
			b.launch(kernel{file: "quantized_pack.cu", name: "quantized_pack"}, blocksOf(128, 128*int(zeros.count)),
				original, packed, packed.plus(termBytes), f, zeros)
		})
	}
	packed := operand(op.QuantizedW)
	if d.ConstFilter {
		b.packOnce(op.QuantizedW, fmt.Sprintf("quantised tiles %v less %x", f, d.WZeros), bytes, fill)
	} else {
		packed = b.scratch(bytes)
		fill(b, packed, operand(op.QuantizedW))
	}
	return []any{packed, packed.plus(termBytes)}
}

// packOnce has a constant operand packed by the steps that fill adds.
func (b *builder) packOnce(index int, format string, bytes int, fill func(b *builder, packed, original ref)) {
	packer := &builder{device: b.device}
	fill(packer, operand(0), operand(1))
	plan, err := b.finishPacker(packer)
	b.fail(err)
	b.packing = &backend.Packing{
		Operand: index, Format: format, Bytes: bytes,
		Run: func(s backend.Stream, packed, original backend.Ptr) error {
			return plan.Run(s, &backend.Call{Args: []backend.Ptr{packed, original}})
		},
	}
}
