package gpu

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/blockformat"
	"github.com/tenon/tenon/internal/gpu/driver"
	"github.com/tenon/tenon/internal/op"
)

// A blockWgmmaPlan mirrors block_wgmma.cu's Plan.
type blockWgmmaPlan struct {
	jobs                                    int32
	firstItems                              [op.MaxBlockParts]int32
	down, splits                            divisor
	stepsEach                               int32
	stages, stageBytes, slotBytes, stagedAt int32
	earlyStages                             int32
}

// A blockWgmmaShape is one way to share a product out among blocks.
type blockWgmmaShape struct {
	blockWgmmaPlan
	tileM, groups       int
	blocks, sharedBytes int
	nanoseconds         int // an estimate of its duration
}

const blockGroupRows = 4 * blockTileRows

// newBlockWgmmaShape works out a shape for so many of A's rows, and reports whether it fits.
func newBlockWgmmaShape(dev *device, d *op.BlockProduct, rows, tileM, groups, splits int) (s blockWgmmaShape, ok bool) {
	const earlyStages, mostStages, reservedBytes, alignment = 4, 12, 4 << 10, 1024
	s.tileM, s.groups = tileM, groups
	items, down, steps := 0, op.CeilDiv(rows, tileM), op.CeilDiv(d.W.Columns, blockStepColumns)
	s.firstItems = [...]int32{0, math.MaxInt32, math.MaxInt32}
	for i, part := range d.W.Used()[:len(d.W.Used())>>oneIf(d.Gated)] {
		s.firstItems[i] = int32(items)
		items += op.CeilDiv(part.Rows, groups*blockGroupRows>>oneIf(d.Gated))
		s.slotBytes = max(s.slotBytes, int32(blockTileBytes(part.Format, blockStepColumns)))
	}
	stepsEach, jobs := op.RoundUp(op.CeilDiv(steps, splits), min(splits, 2)), items*down*splits
	if op.CeilDiv(steps, stepsEach) != splits || jobs > math.MaxInt32/2 || splits > 1 && jobs > min(2*dev.Multiprocessors, splits*mostBlockCounters/groups) {
		return s, false
	}
	rounds := op.CeilDiv(jobs, dev.Multiprocessors)
	stageBytes, stagedBytes := op.RoundUp(2*tileM*blockStepColumns+4*groups*int(s.slotBytes), alignment), 4*groups*tileM*(blockGroupRows+4)
	budget := dev.SharedBytes - reservedBytes
	// A block with one job stages its sums in the ring.
	if rounds > 1 {
		budget -= stagedBytes
	}
	stages := min(budget/stageBytes, mostStages)
	if s.sharedBytes = max(stages*stageBytes, stagedBytes) + alignment; rounds > 1 {
		s.stagedAt, s.sharedBytes = int32(stages*stageBytes), stages*stageBytes+stagedBytes+alignment
	}
	s.jobs, s.down, s.splits, s.stepsEach = int32(jobs), newDivisor(down), newDivisor(splits), int32(stepsEach)
	s.stages, s.stageBytes, s.blocks = int32(stages), int32(stageBytes), op.CeilDiv(jobs, rounds)
	s.earlyStages = int32(min(stages, earlyStages))

	// These were fitted to timings on an H200.
	step, finish, join := max(120+groups*(100+3*tileM/2), 260+3*tileM/2), 1000+4*groups*tileM, 1000+splits*(100+7*groups*tileM)
	s.nanoseconds = rounds * (stepsEach*step + finish + oneIf(splits > 1)*join)
	return s, stages >= 3
}

// bestBlockWgmmaShape returns the shape that should be the quickest, and reports whether any fits.
func bestBlockWgmmaShape(dev *device, d *op.BlockProduct, rows int) (best blockWgmmaShape, found bool) {
	const mostGroups, mostSplits = 3, 8
	tileM := min(max(1<<ceilLog2(d.M), 32), 128)
	for groups := 1; groups <= mostGroups; groups++ {
		for splits := 1; splits <= mostSplits; splits++ {
			s, ok := newBlockWgmmaShape(dev, d, rows, tileM, groups, splits)
			if ok && (!found || s.nanoseconds < best.nanoseconds) {
				best, found = s, true
			}
		}
	}
	return best, found
}

// blockWgmmaRefusal says why block_wgmma.cu cannot take d, if it cannot.
func blockWgmmaRefusal(dev *device, d *op.BlockProduct) error {
	formats := blockFormats(&d.W)
	switch {
	case dev.Arch != 90:
		return backend.Refuse("needs sm_90")
	case !d.Rounded:
		return errRoundsBlocks
	case slices.ContainsFunc(formats, blockformat.Format.IsFloat):
		return backend.Refuse("needs quantised weights")
	case d.Gated && len(formats) > 1:
		return backend.Refuse("needs one format in a gated product")
	case d.Custom != nil:
		return backend.Refuse("has no epilogue for an expression")
	case slices.ContainsFunc(d.W.Used(), func(p op.BlockPart) bool { return p.Rows%4 != 0 }):
		return backend.Refuse("needs each part's rows to be a multiple of 4")
	}
	return nil
}

// registerWgmma spells the instruction whose first operand is in registers.
func registerWgmma(columns int) string {
	count := columns / 2
	places, registers := make([]string, count), make([]string, count)
	for i := range count {
		places[i], registers[i] = fmt.Sprint("%", i), fmt.Sprintf(`"+f"(sums[%d])`, i)
	}
	return fmt.Sprintf(`asm volatile("wgmma.mma_async.sync.aligned.m64n%dk16.f32.bf16.bf16 {%s}, {%%%d, %%%d, %%%d, %%%d}, %%%d, 1, 1, 1, 0;"`,
		columns, strings.Join(places, ", "), count, count+1, count+2, count+3, count+4) +
		fmt.Sprintf(` : %s : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))`, strings.Join(registers, ", "))
}

func planBlockWgmma(b *builder, d *op.BlockProduct) error {
	const inputBytes = 32 << 20 // of A, in the workspace at once
	if err := blockWgmmaRefusal(b.device, d); err != nil {
		return err
	}
	stride := op.RoundUp(d.W.Columns, blockStepColumns)
	height := evenPiece(d.M, inputBytes/(2*stride))
	for top := 0; top < d.M; top += height {
		rows := min(height, d.M-top)
		s, ok := bestBlockWgmmaShape(b.device, d, rows)
		if !ok {
			return errSharedMemory
		}
		s.launch(b, d, blockInput{top: top, rows: rows, t: op.BFloat16, stride: stride, inLaneOrder: true})
	}
	return nil
}

func (s *blockWgmmaShape) launch(b *builder, d *op.BlockProduct, input blockInput) {
	defer b.releaseTo(b.scratchTop)
	var partial ref
	if splits := int(s.splits.value); splits > 1 {
		input.counterCount = int(s.jobs) / splits * s.groups
		input.counters, partial = b.scratch(4*input.counterCount), b.scratch(4*input.counterCount*splits*blockGroupRows*s.tileM)
	}
	a := tensorMap{input.prepare(b, d), &driver.Tiling{
		Sizes:   [3]uint64{uint64(input.stride), uint64(input.rows), 1},
		Strides: [2]uint64{2 * uint64(input.stride), 2 * uint64(input.stride)},
		Box:     [3]uint32{64, uint32(s.tileM), 1},
	}}
	k := kernel{"block_wgmma.cu", "block_wgmma", blockProductDefines(d, true)}
	k.defines["TILE_M"], k.defines["WGMMA"] = s.tileM, registerWgmma(s.tileM)
	b.launch(k, grid{blocks: [3]int{s.blocks}, threads: [3]int{128 * (s.groups + 1)}, sharedBytes: s.sharedBytes, leavesRoom: true},
		withBlockEpilogue(d, input.top, input.rows, operand(op.BlockW), a, partial, input.counters, newBlockWeights(&d.W), s.blockWgmmaPlan)...)
}
