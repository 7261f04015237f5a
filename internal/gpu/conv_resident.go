package gpu

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

const (
	residentStep = 32                 // terms
	residentVec  = op.VectorBytes / 2 // elements
)

// residentAxis mirrors conv_resident.cu's Axis.
type residentAxis struct {
	positions                                          divisor
	taps, extent, stride, origin, dilation, sourceStep int32
}

// residentTerms mirrors conv_resident.cuh's Terms.
type residentTerms struct {
	slice, columns, rows divisor
	count, width         int32
	paddedRow            divisor
	lead, rowTerms       int32
}

// residentProblem mirrors conv_resident.cu's Problem.
type residentProblem struct {
	axes                                           [2]residentAxis
	terms                                          residentTerms
	cluster, channelTiles, pixelWarps, parts       divisor
	pixels, sourceImage, inputs, outputs, channels int32
	steps, blockParts, tapsAt, inboxAt             int32
	addsResidual                                   int32
	least                                          float32
}

// A residentConv plans conv_resident.cu for a problem.
type residentConv struct {
	*builder
	op.Conv
	walk  convWalk
	terms residentTerms
	steps int
}

func planResidentConv(b *builder, d op.Conv) error {
	c, err := b.newResidentConv(d)
	if err != nil {
		return err
	}
	cuts := c.cuts()
	if len(cuts) == 0 {
		return backend.Refuse("needs a filter whose parts fit in shared memory")
	}
	cut := slices.MinFunc(cuts, func(a, b residentCut) int { return cmp.Compare(a.time, b.time) })
	c.launchCut(cut)
	b.reluctant = !c.pays(cut)
	return nil
}

func (b *builder) newResidentConv(d op.Conv) (*residentConv, error) {
	const mostRowsAndColumns = 31 // Each has a bit.
	padsColumns := d.Pad[1] != 0 || (d.Out[1]-1)*d.Stride[1]+d.Reach(1) > d.In[1]
	switch {
	case b.Arch != 90:
		return nil, backend.Refuse("needs sm_90")
	case !d.Type.IsHalf():
		return nil, backend.Refuse("needs float16 or bfloat16")
	case d.Pass != op.ConvForward || !d.ConstFilter || d.Accumulate:
		return nil, backend.Refuse("needs a forward pass with a constant filter, and cannot accumulate")
	case !fitsScalars(d.Epilogue):
		return nil, errManyScalars
	case !resultInVectors(&d, residentVec) || d.Misaligned.Has(op.ConvBias):
		return nil, backend.Refuse("needs an aligned result and bias, with a multiple of %d channels in each group", residentVec)
	case d.Size[0]+max(d.Size[1]*oneIf(padsColumns), 1) > mostRowsAndColumns:
		return nil, backend.Refuse("needs a filter of at most %d rows and padded columns together", mostRowsAndColumns)
	}
	if err := needWalk(&d); err != nil {
		return nil, err
	}
	c := &residentConv{builder: b, Conv: d, walk: forwardWalk(&d, d.FilterStrides)}
	c.terms = residentTermsOf(&d, padsColumns)
	c.steps = op.CeilDiv(max(int(c.terms.count), d.Size[0]*int(c.terms.paddedRow.value)), residentStep)
	return c, nil
}

// residentTermsOf picks the widest loads that are aligned. One may span adjacent pixels, as in an image of three channels.
func residentTermsOf(d *op.Conv, padsColumns bool) residentTerms {
	channels := d.InChannels / d.Groups
	t := residentTerms{
		slice: newDivisor(channels), columns: newDivisor(d.Size[1]), rows: newDivisor(d.Size[0]), count: int32(d.Taps() * channels), width: 1,
	}
	spans := func(width int) bool {
		return d.Groups == 1 && d.Dilation[1] == 1 && (d.Stride[1]*channels|d.In[1]*channels)%width == 0
	}
	switch row := d.Size[1] * channels; {
	case d.Misaligned.Has(op.ConvX):
	case channels%residentStep == 0:
		t.width, t.slice = residentVec, newDivisor(residentStep)
	case channels%residentVec == 0 || spans(residentVec) && row%residentVec == 0 && !padsColumns:
		t.width = residentVec
	case spans(2):
		lead := d.Pad[1] * channels & 1
		t.width, t.paddedRow, t.lead, t.rowTerms = 2, newDivisor(op.RoundUp(lead+row, 2)), int32(lead), int32(row)
	}
	return t
}

func (c *residentConv) channelTiles(cut residentCut) int {
	return op.CeilDiv(c.OutChannels/c.Groups, cut.channels)
}

// blocksAcross counts the blocks that share a tile of pixels.
func (c *residentConv) blocksAcross(cut residentCut) int {
	return cut.cluster * c.channelTiles(cut) * c.Groups
}

// sharedLayout gives the offsets of the taps and of the inbox, which follow the barriers and the weights, and the total bytes.
func (c *residentConv) sharedLayout(cut residentCut) (taps, inbox, bytes int) {
	const barrierBytes, pieceBytes = 128, 8 * 32 * 4
	steps, tapBytes := op.CeilDiv(c.steps, cut.cluster), 8<<oneIf(c.terms.width == 2)
	taps = barrierBytes + steps*cut.channels*residentStep*2
	inbox = taps + steps*residentStep/int(c.terms.width)*tapBytes
	if cut.parts() == 1 {
		return taps, inbox, inbox
	}
	return taps, inbox, inbox + op.CeilDiv(cut.pixelWarps*cut.channels/16, cut.cluster)*cut.parts()*pieceBytes
}

func (c *residentConv) packFilter(cut residentCut) ref {
	const threads = 256 // and elements: 8 columns of a step
	tiles := c.channelTiles(cut)
	count := c.Groups * tiles * c.steps * cut.channels * residentStep
	if count > math.MaxInt32 {
		c.fail(backend.Refuse("needs a packed filter of under 2³¹ elements"))
	}
	var strides [4]uint32
	for i, stride := range c.FilterStrides {
		strides[i] = uint32(stride)
	}
	format := fmt.Sprint("resident, in ", c.Groups, " groups, tiles of ", cut.channels, ", terms ", c.terms)
	return c.prepareFilter(&c.Conv, format, 2*count, func(b *builder, to, from ref) {
		b.launch(kernel{file: "conv_resident_pack.cu", name: "conv_resident_pack"}, blocksOf(threads, count),
			to, from, c.terms, newDivisor(cut.channels/8), newDivisor(c.steps), newDivisor(tiles), c.OutChannels/c.Groups, strides)
	})
}

func (c *residentConv) launchCut(cut residentCut) {
	taps, inbox, bytes := c.sharedLayout(cut)
	p := residentProblem{
		terms: c.terms, cluster: newDivisor(cut.cluster), channelTiles: newDivisor(c.channelTiles(cut)),
		pixelWarps: newDivisor(cut.pixelWarps), parts: newDivisor(cut.parts()),
		pixels: c.walk.pixels, sourceImage: c.walk.sourceImage,
		inputs: int32(c.InChannels / c.Groups), outputs: int32(c.OutChannels / c.Groups), channels: int32(c.OutChannels),
		steps: int32(c.steps), blockParts: int32(cut.blockParts), tapsAt: int32(taps), inboxAt: int32(inbox),
		addsResidual: cFlag(c.AddsResidual()), least: leastResult(c.Epilogue),
	}
	for i, a := range c.walk.axes {
		p.axes[i] = residentAxis{a.positions, int32(a.taps.value), a.extent, a.stride, a.origin, a.step, a.sourceStep}
	}
	ds := defines{
		"ELEMENT": c.Type, "COMPUTE": op.Float32, "ACTIVATION": activationCode(c.Epilogue), "WIDTH": c.terms.width,
		"HAS_PARTS": cut.parts() > 1, "CHANNELS": cut.channels, "DEPTH": cut.depth, "BOUNDS": fmt.Sprint(32*residentWarps, ", ", c.blocksInRegisters(cut)),
	}
	if ds["MULTIPLY"] = fmt.Sprintf(`"mma.sync.aligned.m16n8k16.row.col.f32.%s.%[1]s.f32"`, typeNames[c.Type]); cut.channels == wideTile {
		ds["MULTIPLY"] = wgmmaFromRegisters(c.Type, cut.channels)
	}
	// Small launches all ask for over a third of the shared memory. A multiprocessor then keeps the same division between
	// that and its L1 cache, which it could only change when idle, and holds no more than one block besides the running one.
	if c.blocksAcross(cut)*cut.pixelBlocks <= c.Multiprocessors {
		bytes = max(bytes, c.SharedBytes/3+1024)
	}
	g := grid{
		blocks:  driver.Dim{c.blocksAcross(cut), cut.pixelBlocks},
		threads: driver.Dim{32 * cut.pixelWarps * cut.blockParts}, sharedBytes: bytes, cluster: cut.cluster,
	}
	c.launch(kernel{"conv_resident.cu", "conv_resident", ds}, g, operand(op.ConvX), c.packFilter(cut), operand(op.ConvY),
		operandIf(c.HasBias, op.ConvBias), operandIf(c.HasResidual, op.ConvResidual),
		customScalar(c.Epilogue, 1), customScalar(c.Epilogue, 2), customScalar(c.Epilogue, 3), p)
}

// wgmmaFromRegisters spells the instruction that adds to the array sums the product of the registers a, and the operand that b describes.
func wgmmaFromRegisters(t op.DType, columns int) string {
	count := columns / 2
	places, registers := make([]string, count), make([]string, count)
	for i := range count {
		places[i], registers[i] = fmt.Sprint("%", i), fmt.Sprintf(`"+f"(sums[%d])`, i)
	}
	return fmt.Sprintf(`asm volatile("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%[2]s `, columns, typeNames[t]) +
		fmt.Sprintf(`{%s}, {%%%d, %%%d, %%%d, %%%d}, %%%d, 1, 1, 1, 0;"`, strings.Join(places, ", "), count, count+1, count+2, count+3, count+4) +
		fmt.Sprintf(` : %s : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))`, strings.Join(registers, ", "))
}
