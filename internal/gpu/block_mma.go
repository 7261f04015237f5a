package gpu

import (
	"slices"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/op"
)

// A blockMmaPlan mirrors block_mma.cu's Plan.
type blockMmaPlan struct {
	blocks, rows                 divisor
	warps, warpShift             int32
	items, batch                 int32
	slots, slotBytes, earlySlots int32
	inputAt, sumsAt              int32
	stride, wide                 int32
	pairs                        int32
	epsilon                      float32
}

// blockBandRows is the number of A's rows that one mma takes.
const blockBandRows = 8

// A blockMmaShape is how block_mma.cu takes a product.
type blockMmaShape struct {
	blockMmaPlan
	steps, chunks, bands int
	bulk                 bool
	warpBytes            int
	// These are in a warp's shared memory, beside its ring.
	inputBytes, itemSumBytes int
}

// planBlockMma plans block_mma.cu, which reads the weights once for each 16 rows of A.
func planBlockMma(b *builder, d *op.BlockProduct) error {
	const mostRows, fewRows = 2 * blockBandRows, 64
	switch {
	case b.Arch < 80:
		return backend.Refuse("needs sm_80")
	case !d.Rounded:
		return errRoundsBlocks
	case !fitsScalars(d.Epilogue):
		return errManyScalars
	}
	readInPlace := slices.Equal(blockFormats(&d.W), []blockformat.Format{blockformat.BF16})
	b.reluctant = d.M > fewRows || d.M > mostRows && (readInPlace || blockWgmmaRefusal(b.device, d) == nil)

	groups := op.CeilDiv(d.M, mostRows)
	s := newBlockMmaShape(b.device, d, op.CeilDiv(d.M, groups))
	if err := s.shareOut(b.device, d); err != nil {
		return err
	}
	a, norm := operand(op.BlockA), operandIf(d.Normed, op.BlockNorm)
	if s.wide == 0 {
		a, norm = blockInput{rows: d.M, t: op.BFloat16, stride: int(s.stride)}.prepare(b, d), ref{}
	}
	// After a pass over A, there is time to fill the ring.
	if s.earlySlots = s.slots; s.bulk && b.passes == 1 {
		s.earlySlots = 1
	}
	k := kernel{"block_mma.cu", "block_mma", blockProductDefines(d, true)}
	k.defines["STEPS"], k.defines["BANDS"], k.defines["WARP_BYTES"], k.defines["BULK"] = s.steps, s.bands, s.warpBytes, s.bulk
	g := grid{blocks: [3]int{int(s.blocks.value), groups}, threads: [3]int{32 * int(s.warps)}, sharedBytes: int(s.warps) * s.warpBytes, leavesRoom: true}
	b.launch(k, g, withBlockEpilogue(d, 0, d.M, operand(op.BlockW), a, norm, newBlockWeights(&d.W), s.blockMmaPlan)...)
	return nil
}

// newBlockMmaShape works out what a warp needs, for blocks that take so many of A's rows.
func newBlockMmaShape(dev *device, d *op.BlockProduct, rows int) (s blockMmaShape) {
	const mostWideRows = 4
	formats := blockFormats(&d.W)
	s.steps = 1 + oneIf(slices.ContainsFunc(formats, func(f blockformat.Format) bool { return !f.IsFloat() }))
	s.bulk = dev.Arch >= 90 && !slices.ContainsFunc(formats, blockformat.Format.IsFloat)
	chunkColumns := s.steps * blockStepColumns
	for _, f := range formats {
		s.slotBytes = max(s.slotBytes, int32(op.RoundUp(blockTileBytes(f, chunkColumns), 128)))
	}
	s.chunks, s.bands = op.CeilDiv(d.W.Columns, chunkColumns), op.CeilDiv(rows, blockBandRows)
	s.rows, s.pairs, s.epsilon = newDivisor(rows), int32(op.CeilDiv(min(rows, blockBandRows), 2)), d.Epsilon
	s.itemSumBytes = (1 + oneIf(d.Gated)) * s.bands * int(s.pairs) * 2 * blockTileRows * 4

	// The kernel itself takes in a few rows of float32, and their norm. For more, one pass costs less than each block's own.
	if d.AType == op.Float32 && d.M <= mostWideRows && d.W.Columns%4 == 0 {
		s.wide, s.stride, s.inputBytes = 1, int32(d.W.Columns), (rows+oneIf(d.Normed))*chunkColumns*4
	} else {
		s.stride, s.inputBytes = int32(op.RoundUp(d.W.Columns, 8)), rows*chunkColumns*2
	}
	return s
}

// shareOut chooses the blocks and their warps, and divides a warp's shared memory between its ring and its sums.
func (s *blockMmaShape) shareOut(dev *device, d *op.BlockProduct) error {
	const leastWarps, mostWarps, mostSlots, mostBatchTiles, mostCopies = 4, 16, 7, 32, 1 << 20
	const reservedBytes = 11 << 10 // for the static arrays of four blocks, and for a small kernel beside them
	const ringBytes = 72 << 10     // on a multiprocessor, which is enough to hide memory's latency
	slotBytes, sides := int(s.slotBytes), 1+oneIf(d.Gated)

	// A multiprocessor runs as many warps as can have two slots each. With few chunks, they make up several blocks.
	var warps, reusedBytes, spareBytes int
	resident := mostWarps
	for ; ; resident /= 2 {
		s.warpBytes = (dev.SharedBytes - reservedBytes) / resident &^ 127
		warps = min(max(1<<ceilLog2(s.chunks), leastWarps), resident)
		// A warp with one chunk no longer needs its copy of A when the sums come.
		reusedBytes = s.inputBytes * oneIf(s.chunks <= warps)
		spareBytes = s.warpBytes - s.inputBytes - 2*slotBytes
		if spareBytes >= max(s.itemSumBytes-reusedBytes, 0) {
			break
		}
		if resident == leastWarps {
			return errSharedMemory
		}
	}
	items := blockItems(d, blockTileRows)
	blocks := min(items, dev.Multiprocessors*resident/warps)
	itemsEach := op.CeilDiv(items, blocks)
	// Longer rings of bulk copies hold the warps up while they are first filled.
	slots := min(max(op.CeilDiv(ringBytes, resident*slotBytes), 2), mostSlots)
	batch := min(max((reusedBytes+spareBytes-(slots-2)*slotBytes)/s.itemSumBytes, 1), mostBatchTiles/sides)
	batch = op.CeilDiv(itemsEach, op.CeilDiv(itemsEach, batch))
	if itemsEach*sides*op.CeilDiv(s.chunks, warps) > mostCopies {
		return backend.Refuse("needs a smaller matrix")
	}
	if !s.bulk {
		slots = mostSlots
	}
	slots = min(slots, (s.warpBytes-s.inputBytes-max(batch*s.itemSumBytes-reusedBytes, 0))/slotBytes)
	s.blocks, s.warps, s.warpShift = newDivisor(blocks), int32(warps), int32(ceilLog2(warps))
	s.items, s.batch, s.slots = int32(items), int32(batch*sides), int32(slots)
	s.inputAt, s.sumsAt = int32(slots*slotBytes), int32(slots*slotBytes+s.inputBytes-reusedBytes)
	return nil
}
