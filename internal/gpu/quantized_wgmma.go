package gpu

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// These mirror constants of quantized_wgmma.cu.
const (
	patchTileChannels = 64
	patchStepBytes    = patchTileChannels * stepRowBytes
	patchMaxSlots     = 16
	patchMaxSteps     = 256
	patchBarrierBytes = 4 * 8 * patchMaxSlots
)

// ringShape mirrors quantized_wgmma.cu's RingShape.
type ringShape struct{ start, slotBytes, slots, lapsEach, slotsEach, flip int32 }

func newRingShape(start, slotBytes, slots, perTile int) ringShape {
	return ringShape{int32(start), int32(slotBytes), int32(slots), int32(perTile / slots), int32(perTile % slots), 1}
}

func (r ringShape) end() int { return int(r.start + r.slots*r.slotBytes) }

// stripProblem mirrors quantized_wgmma.cu's Problem.
type stripProblem struct {
	out                                    tileOutput
	in                                     tileInput
	reach                                  channelReach
	channelTiles, stripsAcross, stripsDown divisor
	patchColumns, patchRows, phasesAcross  divisor
	images, rows, columns, tiles           int32
	stripsShift, stripRows, patchPixels    int32
	chunks, depth, taps, pieceSteps        int32
	patches, pieces                        ringShape
	starts                                 [patchMaxSteps]uint16
}

// A stripTiling cuts a convolution's output into tiles of strips.
type stripTiling struct {
	d                       *op.QuantizedConv
	filter                  tileFilter
	runs, strips, stripRows int
}

// phases counts the remainders, by the stride, that the taps may have along an axis.
func (t stripTiling) phases(axis int) int { return min(t.d.Stride[axis], t.d.Reach(axis)) }

// extent is the size of one phase of a strip's patch.
func (t stripTiling) extent(axis int) int {
	return [2]int{t.stripRows, runPixels}[axis] + (t.d.Reach(axis)-1)/t.d.Stride[axis]
}

func (t stripTiling) pixels() int {
	return t.phases(0) * t.phases(1) * t.extent(0) * t.strips * t.extent(1)
}

func (t stripTiling) down() int   { return op.CeilDiv(t.d.Out[0], t.stripRows) }
func (t stripTiling) across() int { return op.CeilDiv(t.d.Out[1], runPixels) }
func (t stripTiling) chunks() int { return int(t.filter.steps / t.filter.taps) }

func (t stripTiling) tiles() int {
	return op.CeilDiv(t.d.N*t.down()*t.across(), t.strips) * t.filter.tiles()
}

// start is the pixel of the patch that a tap reads for the tile's first output.
func (t stripTiling) start(tap int) int {
	down, across, stride := tap/t.d.Size[1]*t.d.Dilation[0], tap%t.d.Size[1]*t.d.Dilation[1], t.d.Stride
	phase := down%stride[0]*t.phases(1) + across%stride[1]
	return (phase*t.extent(0)+down/stride[0])*t.strips*t.extent(1) + across/stride[1]
}

// depth is the number of chunks in a patch. It is 0 if two patches cannot fit in their share of memory.
func (t stripTiling) depth(d *device) int {
	most := min(16/codeBits(t.d.X), patchMaxSteps/t.d.Taps(), d.SharedBytes*2/3/(2*32*t.pixels()))
	if most == 0 {
		return 0
	}
	return op.CeilDiv(t.chunks(), op.CeilDiv(t.chunks(), most))
}

// cycles estimates the time: that of the tiles of one multiprocessor, and of the last epilogue.
func (t stripTiling) cycles(d *device) int {
	multiplying, widening := int(t.filter.steps)*(4*t.runs+8), t.chunks()*t.pixels()
	epilogue := 48 * t.runs
	return op.CeilDiv(t.tiles(), d.Multiprocessors)*(max(multiplying, widening, epilogue)+widening/8) + epilogue
}

// stripTilings returns the best tiling for each size of tile that fits, the quickest first.
func stripTilings(dev *device, d *op.QuantizedConv, sizes ...int) (best []stripTiling) {
	quicker := func(a, b stripTiling) int { return cmp.Compare(a.cycles(dev), b.cycles(dev)) }
	filter := newTileFilter(d, wgmmaBytes, patchTileChannels)
	for _, runs := range sizes {
		var fitting []stripTiling
		for strips := 1; strips <= runs; strips *= 2 {
			if t := (stripTiling{d, filter, runs, strips, runs / strips}); t.depth(dev) > 0 {
				fitting = append(fitting, t)
			}
		}
		if len(fitting) > 0 {
			best = append(best, slices.MinFunc(fitting, quicker))
		}
	}
	slices.SortStableFunc(best, quicker)
	return best
}

// planQuantizedWgmma plans with the tiling of the given rank.
func planQuantizedWgmma(rank int) func(*builder, op.QuantizedConv) error {
	return func(b *builder, d op.QuantizedConv) error {
		if b.Arch != 90 {
			return backend.Refuse("needs sm_90")
		}
		if err := tileRefusal(&d); err != nil {
			return err
		}
		if biasVaries(&d) {
			return backend.Refuse("needs a bias that is the same for all of a channel")
		}
		var tilings []stripTiling
		sizes := []int{32, 16}
		if d.Y != op.CodeInt32 {
			sizes = sizes[1:] // Requantising the larger tile runs out of registers, and takes twice as long.
		}
		if max(d.Reach(0), d.Reach(1)) < 1<<10 {
			tilings = stripTilings(b.device, &d, sizes...)
		}
		if len(tilings) > 0 && rank >= len(tilings) {
			return backend.Refuse("has one way to tile this problem")
		} else if len(tilings) == 0 {
			return backend.Refuse("needs at most %d taps, and the input of a tile to fit in shared memory", patchMaxSteps)
		}
		t := tilings[rank]
		if t.filter.offCentre != 0 {
			return backend.Refuse("needs an 8-bit filter's zero points to be the middle of its range")
		}
		b.reluctant = d.InChannels/d.Groups <= op.Lanes
		t.launch(b)
		return nil
	}
}

// rings shares out the memory, and returns the number of steps in a piece of the filter.
func (t stripTiling) rings(d *device, blocks int) (patches, pieces ringShape, pieceSteps int) {
	const longestPiece = 9
	depth, taps := t.depth(d), t.d.Taps()
	patchBytes := op.RoundUp(depth*32*t.pixels(), 128)
	pieceSteps = op.CeilDiv(depth*taps, op.CeilDiv(depth*taps, longestPiece))
	pieceBytes := pieceSteps * patchStepBytes
	piecesEach := t.chunks()/depth*op.CeilDiv(depth*taps, pieceSteps) + op.CeilDiv(t.chunks()%depth*taps, pieceSteps)

	room := d.SharedBytes - patchBarrierBytes
	slots := min((room-2*patchBytes)/pieceBytes, patchMaxSlots)
	if piecesEach <= slots && blocks%t.filter.tiles() == 0 { // A block meets one tile of the filter, and can keep it.
		pieces = newRingShape(patchBarrierBytes, pieceBytes, piecesEach, piecesEach)
		pieces.flip = 0
	} else {
		pieces = newRingShape(patchBarrierBytes, pieceBytes, min(slots, room/2/pieceBytes), piecesEach)
	}
	slots = min((d.SharedBytes-pieces.end())/patchBytes, 4)
	return newRingShape(pieces.end(), patchBytes, slots, op.CeilDiv(t.chunks(), depth)), pieces, pieceSteps
}

// instruction spells the instruction, which names each of its registers.
func (t stripTiling) instruction() string {
	var places, registers []string
	for i := range 4 * t.runs {
		places, registers = append(places, fmt.Sprint("%", i)), append(registers, fmt.Sprintf(`"+r"(sums[%d])`, i))
	}
	n := len(places)
	return fmt.Sprintf(`asm volatile("{ .reg .pred add; setp.ne.b32 add, %%%d, 0; wgmma.mma_async.sync.aligned.m64n%dk32.s32.s8.u8 {%s}, %%%d, %%%d, add; }"`+
		` : %s : "l"(a), "l"(b), "r"(accumulate))`, n+2, t.runs*runPixels, strings.Join(places, ", "), n, n+1, strings.Join(registers, ", "))
}

func (t stripTiling) launch(b *builder) {
	d, depth, blocks := t.d, t.depth(b.device), min(t.tiles(), b.Multiprocessors)
	patches, pieces, pieceSteps := t.rings(b.device, blocks)
	problem := stripProblem{
		out: newTileOutput(d), in: newTileInput(d), reach: t.filter.reach,
		channelTiles: newDivisor(t.filter.tiles()), stripsAcross: newDivisor(t.across()), stripsDown: newDivisor(t.down()),
		patchColumns: newDivisor(t.extent(1)), patchRows: newDivisor(t.extent(0)), phasesAcross: newDivisor(t.phases(1)),
		images: int32(d.N), rows: int32(d.Out[0]), columns: int32(d.Out[1]), tiles: int32(t.tiles()),
		stripsShift: int32(ceilLog2(t.strips)), stripRows: int32(t.stripRows), patchPixels: int32(t.pixels()),
		chunks: int32(t.chunks()), depth: int32(depth), taps: t.filter.taps, pieceSteps: int32(pieceSteps), patches: patches, pieces: pieces,
	}
	for step := range depth * d.Taps() {
		problem.starts[step] = uint16(step/d.Taps()*2*t.pixels() + t.start(step%d.Taps()))
	}
	threads := 512 - 128*oneIf(t.runs > 16) // The larger tile needs more registers than four warpgroups leave.
	k := kernel{"quantized_wgmma.cu", "quantized_wgmma", tileDefines(d, t.runs, defines{"THREADS": threads, "WGMMA": t.instruction()})}
	b.launch(k, grid{blocks: [3]int{blocks}, threads: [3]int{threads}, sharedBytes: patches.end()}, quantizedArguments(d, t.filter.pack(b, d), problem)...)
}
