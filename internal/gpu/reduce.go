package gpu

import "github.com/tenon/tenon/internal/op"

func init() { register(algorithm("tree", planReduce)) }

const (
	reduceThreadBits = 8
	reduceThreads    = 1 << reduceThreadBits
	reduceStateBytes = 16 // the larger of reduce.cu's States
)

// A reduceSweep mirrors reduce.cu's Sweep.
type reduceSweep struct {
	strips, splits                                 extent
	outer, length, inner, splitLength, wholeLength int
	widthBits, laneBits, kind, _                   int32
}

// newReduceSweep lays threads over [d.Outer, length, d.Inner], in vectors along
// or across the middle axis. It goes down that axis with more lanes, and then
// splits it, until it has the threads that it wants or they have too little to do.
func newReduceSweep(d *op.Reduce, length, along, across, wantedThreads int) reduceSweep {
	const (
		leastLoads = 4  // for a lane
		splitLoads = 16 // for a lane, below which a second launch does not pay
		warpBits   = 5
	)
	columns, loads := d.Inner/across, length/along
	widthBits := min(ceilLog2(columns), warpBits)
	strips := op.CeilDiv(columns, 1<<widthBits)
	threads := d.Outer * strips << widthBits
	// A warp reads adjacent memory only if its lanes go down what its width leaves over.
	laneBits := max(ceilLog2(op.CeilDiv(wantedThreads, threads)), warpBits-widthBits)
	laneBits = min(laneBits, reduceThreadBits-widthBits, ceilLog2(op.CeilDiv(loads, leastLoads)))
	splits := max(min(wantedThreads/(threads<<laneBits), loads/(splitLoads<<laneBits)), 1)
	splitLength := op.RoundUp(op.CeilDiv(loads, splits), 1<<laneBits) * along
	return reduceSweep{
		strips: newExtent(strips), splits: newExtent(op.CeilDiv(length, splitLength)),
		outer: d.Outer, length: length, inner: d.Inner, splitLength: splitLength, wholeLength: d.Length,
		widthBits: int32(widthBits), laneBits: int32(laneBits), kind: int32(d.Kind),
	}
}

func (s *reduceSweep) grid() grid {
	return blocksOf(reduceThreads, s.outer*s.splits.size*s.strips.size<<(s.widthBits+s.laneBits))
}

func planReduce(b *builder, d op.Reduce) error {
	along, across, total := 1, 1, d.Type.Wide()
	if d.Type.IsFloat() { // Integers go without vectors, which keeps the variants few.
		misaligned := d.Misaligned & (1 << op.ReduceX)
		across, total = vectorLength(d.Type, d.Inner, misaligned), op.Float64
		if d.Inner == 1 {
			along = vectorLength(d.Type, d.Length, misaligned)
		}
	}
	k := kernel{file: "reduce.cu", name: "reduce", defines: defines{
		"T": d.Type, "WIDE": d.Type.Wide(), "TOTAL": total, "ALONG": along, "ACROSS": across,
		"EXTREME": d.Kind != op.Sum && d.Kind != op.Mean,
	}}
	x, y, wantedThreads := operand(op.ReduceX), operand(op.ReduceY), 4096*b.Multiprocessors
	first := newReduceSweep(&d, d.Length, along, across, wantedThreads)
	splits := first.splits.size
	if splits == 1 {
		b.launch(k, first.grid(), x, y, ref{}, first)
		return nil
	}
	partials := b.scratch(d.Outer * splits * d.Inner * reduceStateBytes)
	b.launch(k, first.grid(), x, y, partials, first)
	second := newReduceSweep(&d, splits, 1, 1, wantedThreads)
	second.splits, second.splitLength = newExtent(1), splits
	k.name = "reduce_splits"
	b.launch(k, second.grid(), partials, y, second)
	return nil
}
