package gpu

import (
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// gatherGradShape mirrors gather_grad.cu's Shape.
type gatherGradShape struct {
	lanes                             extent
	outer, rows, entries, runs, block int
	outerStep, columnStep             int
	levels                            int
}

// sortEntries adds the sort of gather_sort.cu. It returns the sorted entries, and where each row's begin.
func (b *builder) sortEntries(d *op.Gather, indices ref, key op.DType, rows, total int) (entries, starts ref) {
	const (
		threads, digitBits = 1024, 8
		mostBlocks         = 256 // Each block adds up the counts of all.
	)
	named := func(name string) kernel {
		return kernel{file: "gather_sort.cu", name: name, defines: defines{"KEY": key}}
	}
	span := op.RoundUp(op.CeilDiv(total, mostBlocks), threads)
	g := blocksOf(threads, threads*op.CeilDiv(total, span))
	entries, starts = b.scratch(2*total*key.Size()), b.scratch((rows+1)*key.Size())
	spare, counts := b.scratch(2*total*key.Size()), b.scratch(g.blocks[0]<<digitBits*key.Size())
	for shift := 0; rows>>shift > 0; shift += digitBits {
		b.launch(named("sort_count"), g, indices, entries, counts, faultFlag, newGatherLookup(d), rows, total, span, shift)
		b.launch(named("sort_scatter"), g, entries, spare, counts, total, span, shift)
		entries, spare = spare, entries
	}
	b.launch(named("sort_starts"), blocksOf(gatherThreads, rows+1), entries, starts, rows, total)
	return entries, starts
}

func planSortedGatherGrad(b *builder, d op.Gather) error {
	if !d.Backward {
		return errBackwardOnly
	}
	b.sortedGatherGrad(&d, gatherKey(&d))
	return nil
}

// planStagedGatherGrad is for blocks so short that reading them in sorted order would waste most of each sector.
func planStagedGatherGrad(b *builder, d op.Gather) error {
	const (
		sharedBytes = 64 << 10
		mostBytes   = sharedBytes / 2 // One outer position at a time is slower than no staging.
		key         = op.Uint32       // The limits below keep rows and entries within it.
	)
	elements := d.Count * d.Block
	bytes := elements * d.Type.Size()
	switch {
	case !d.Backward:
		return errBackwardOnly
	case d.MatchOuter:
		return backend.Refuse("needs one list of indices for all outer positions")
	case bytes > mostBytes || d.Length*d.Block > math.MaxInt32:
		return backend.Refuse("needs at most %d bytes of gradient, and under 2³¹ results, at each outer position", mostBytes)
	}
	group, threads := 4, 512
	if elements >= 4*threads {
		threads *= 2
	}
	if group*bytes > sharedBytes {
		group = 2
	}
	g := blocksOf(threads, threads*op.CeilDiv(d.Outer, group))
	// It takes several blocks on each multiprocessor to hide the wait for the entries.
	b.reluctant = g.blocks[0] < 3*b.Multiprocessors || elements < threads || d.Block*d.Type.Size() >= op.VectorBytes
	entries, starts := b.sortEntries(&d, operand(op.GatherIndex), key, d.Length, d.Count)
	g.sharedBytes = group * bytes
	k := kernel{file: "gather_grad_staged.cu", name: "gather_grad_staged", defines: defines{"T": d.Type, "KEY": key, "GROUP": group, "THREADS": threads}}
	b.launch(k, g, operand(op.GatherData), operand(op.GatherOut), entries, starts,
		d.Outer, int32(elements), int32(d.Length*d.Block), newDivisor(d.Block), cFlag(d.Accumulate))
	return nil
}

// gatherKey gives a type that can count the rows and the entries.
func gatherKey(d *op.Gather) op.DType {
	most := max(d.Length, d.Count)
	if d.MatchOuter {
		most *= d.Outer
	}
	if most > math.MaxInt32 {
		return op.Uint64
	}
	return op.Uint32
}

func (b *builder) sortedGatherGrad(d *op.Gather, key op.DType) {
	const (
		fan, repeat = 16, 4
		fewestRuns  = 4 // in a level that is worth a launch
	)
	s := gatherGradShape{outer: d.Outer, rows: d.Length, entries: d.Count, block: d.Block}
	if d.MatchOuter { // The lists are sorted as one.
		s.outer, s.rows, s.entries = 1, d.Outer*d.Length, d.Outer*d.Count
	}
	entries, starts := b.sortEntries(d, operand(op.GatherIndex), key, s.rows, s.entries)

	vec := min(vectorLength(d.Type, d.Block, misalignedValues(d)), 4)
	lanes, outerGroups := d.Block/vec, s.outer
	if s.outer >= repeat && lanes < 32*repeat {
		s.outerStep, outerGroups = 1, op.CeilDiv(s.outer, repeat)
	} else {
		// Eight lanes or more keep a thread's neighbours on adjacent memory.
		lanes = min(op.RoundUp(op.CeilDiv(lanes, repeat), 8), lanes)
		s.columnStep = lanes * vec
	}
	s.lanes = newExtent(lanes)
	for runs := s.entries / fan; runs >= fewestRuns; runs /= fan {
		s.levels, s.runs = s.levels+1, s.runs+runs
	}

	k := kernel{file: "gather_grad.cu", name: "gather_grad_runs", defines: defines{"T": d.Type, "KEY": key, "VEC": vec, "FAN": fan, "REPEAT": repeat}}
	over := func(items int) grid { return blocksOf(gatherThreads, outerGroups*items*lanes) }
	grad, runs := operand(op.GatherOut), b.scratch(s.outer*s.runs*d.Block*d.Type.Wide().Size())
	below, start, length := 0, 0, fan
	for range s.levels {
		count := s.entries / length
		b.launch(k, over(count), grad, entries, runs, s, newExtent(count), length, below, start)
		below, start, length = start, start+count, length*fan
	}
	k.name = "gather_grad"
	b.launch(k, over(s.rows), operand(op.GatherData), grad, entries, starts, runs, s, newExtent(s.rows), cFlag(d.Accumulate))
}
