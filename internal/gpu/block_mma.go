package gpu

import (
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
)

// A blockMmaPlan mirrors block_mma.cu's Plan.
type blockMmaPlan struct {
	items, batch               int32
	slots, slotBytes           int32
	stride, wide               int32
	pairs                      int32
	inputAt, sumsAt, warpBytes int32
	epsilon                    float32
	rows                       divisor
	trigger, ahead             int32
}

var tuneMma = struct {
	warps, trigger, ahead, shared, slots, wideRows, bands int
	noBulk, allSMs, whole                                 bool
}{warps: 8, trigger: 2, slots: 15, wideRows: 4, bands: 2, whole: true}

// planBlockMma plans block_mma.cu, which reads the weights once for each 16 rows of A.
func planBlockMma(b *builder, d *op.BlockProduct) error {
	const fewRows, bandRows = 96, 8
	const reservedBytes = 4 << 10 // of a block's shared memory: the kernel's static arrays, and the driver's share
	warps, mostSlots, mostWideRows := tuneMma.warps, tuneMma.slots, tuneMma.wideRows
	formats := blockFormats(&d.W)
	switch {
	case b.Arch < 80:
		return backend.Refuse("needs sm_80")
	case !d.Rounded:
		return errRoundsBlocks
	case !fitsScalars(d.Epilogue):
		return errManyScalars
	}
	b.reluctant = d.M > fewRows || d.M > 2*bandRows && (blockWgmmaRefusal(b.device, d) == nil || slices.Equal(formats, []blockformat.Format{blockformat.BF16}))

	steps, slotBytes := 1, 0
	if slices.ContainsFunc(formats, func(f blockformat.Format) bool { return !f.IsFloat() }) {
		steps = 2
	}
	chunkColumns := steps * blockStepColumns
	for _, f := range formats {
		slotBytes = max(slotBytes, blockTileBytes(f, chunkColumns))
	}
	slotBytes = op.RoundUp(slotBytes, 128)
	groups := op.CeilDiv(d.M, tuneMma.bands*bandRows)
	rows := op.CeilDiv(d.M, groups)
	bands, pairs := op.CeilDiv(rows, bandRows), op.CeilDiv(min(rows, bandRows), 2)

	// The kernel itself takes in a few rows of float32, and their norm. For more, one pass costs less than each block's own.
	a, norm, stride, inputBytes := operand(op.BlockA), operandIf(d.Normed, op.BlockNorm), d.W.Columns, (rows+oneIf(d.Normed))*chunkColumns*4
	wide := d.AType == op.Float32 && d.M <= mostWideRows && stride%4 == 0
	if !wide {
		norm, stride, inputBytes = ref{}, op.RoundUp(stride, 8), rows*chunkColumns*2
		a = blockInput{rows: d.M, t: op.BFloat16, stride: stride}.prepare(b, d)
	}

	items, sides := blockItems(d, blockTileRows), 1+oneIf(d.Gated)
	itemsEach := op.CeilDiv(items, b.Multiprocessors)
	blocks := op.CeilDiv(items, itemsEach)
	if tuneMma.allSMs {
		blocks = min(items, b.Multiprocessors)
	}
	itemSumBytes := sides * bands * 8 * pairs * op.VectorBytes

	// With half of the shared memory, the next kernel can start on its weights while this one runs.
	budget := (b.SharedBytes/2 - reservedBytes) / warps
	if tuneMma.shared > 0 {
		budget = tuneMma.shared << 10 / warps
	}
	if b.Arch < 90 || budget < inputBytes+itemSumBytes+2*slotBytes || bands > 2 || tuneMma.whole {
		budget = (b.SharedBytes - reservedBytes) / warps
	}
	spare := budget - inputBytes - itemSumBytes - slotBytes
	if spare < 0 {
		return errSharedMemory
	}
	batches := op.CeilDiv(itemsEach, min(1+max(spare-slotBytes, 0)/2/itemSumBytes, 32/sides))
	batch := op.CeilDiv(itemsEach, batches)
	copies := itemsEach * sides * op.CeilDiv(d.W.Columns, warps*chunkColumns)
	slots := min((budget-inputBytes-batch*itemSumBytes)/slotBytes, mostSlots, copies)
	plan := blockMmaPlan{
		items: int32(items), batch: int32(batch * sides), slots: int32(slots), slotBytes: int32(slotBytes),
		stride: int32(stride), wide: cFlag(wide), pairs: int32(pairs), epsilon: d.Epsilon, rows: newDivisor(rows),
		inputAt: int32(slots * slotBytes), sumsAt: int32(slots*slotBytes + inputBytes), warpBytes: int32(slots*slotBytes + inputBytes + batch*itemSumBytes),
		trigger: int32(tuneMma.trigger), ahead: int32(tuneMma.ahead),
	}

	k := kernel{"block_mma.cu", "block_mma", blockProductDefines(d, true)}
	k.defines["WARPS"], k.defines["STEPS"], k.defines["BANDS"], k.defines["RESIDENT"] = warps, steps, bands, 1+oneIf(bands <= 2 && !tuneMma.whole)
	k.defines["BULK"] = b.Arch >= 90 && !slices.ContainsFunc(formats, blockformat.Format.IsFloat) && !tuneMma.noBulk
	b.launch(k, grid{blocks: [3]int{blocks, groups}, threads: [3]int{32 * warps}, sharedBytes: warps * int(plan.warpBytes)},
		withBlockEpilogue(d, 0, d.M, operand(op.BlockW), a, norm, newBlockWeights(&d.W), plan)...)
	return nil
}
