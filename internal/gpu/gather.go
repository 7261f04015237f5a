package gpu

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

func init() {
	register(
		algorithm("staged", planStagedGather),
		algorithm("direct", planDirectGather),
		algorithm("atomic", planAtomicGatherGrad),
		algorithm("sorted-staged", planStagedGatherGrad),
		algorithm("sorted", planSortedGatherGrad),
	)
}

const (
	gatherThreads = 256
	gatherBatch   = 4 // words in flight for a thread

	errForwardOnly  = backend.Refusal("has no backward pass")
	errBackwardOnly = backend.Refusal("has no forward pass")
)

// A gatherLookup mirrors gather.cuh's Lookup.
type gatherLookup struct {
	count                     extent
	length                    int
	wide, wrap, matchOuter, _ int32
}

func newGatherLookup(d *op.Gather) gatherLookup {
	return gatherLookup{
		count: newExtent(d.Count), length: d.Length,
		wide: cFlag(d.IndexType == op.Int64), wrap: cFlag(d.Wrap), matchOuter: cFlag(d.MatchOuter),
	}
}

// gatherArguments gives the first arguments of a kernel that reads the indices itself.
func gatherArguments(d *op.Gather, rest ...any) []any {
	return append([]any{operand(op.GatherData), operand(op.GatherIndex), operand(op.GatherOut), faultFlag, newGatherLookup(d)}, rest...)
}

// misalignedValues leaves out the indices, which never move in vectors.
func misalignedValues(d *op.Gather) op.OperandSet { return d.Misaligned &^ (1 << op.GatherIndex) }

// gatherWords gives the widest word that blocks are made of, and how many make one.
func gatherWords(d *op.Gather) (wordBytes, words int) {
	bytes := d.Block * d.Type.Size()
	wordBytes = min(bytes&-bytes, op.VectorBytes)
	if misalignedValues(d) != 0 {
		wordBytes = d.Type.Size()
	}
	return wordBytes, bytes / wordBytes
}

func gatherKernel(name string, wordBytes int) kernel {
	return kernel{file: "gather.cu", name: name, defines: defines{"WORD_BYTES": wordBytes, "BATCH": gatherBatch}}
}

func planDirectGather(b *builder, d op.Gather) error {
	if d.Backward {
		return errForwardOnly
	}
	wordBytes, block := gatherWords(&d)
	words := d.Outer * d.Count * block
	b.launch(gatherKernel("gather", wordBytes), blocksOf(gatherThreads, op.CeilDiv(words, gatherBatch)),
		gatherArguments(&d, newExtent(block), words)...)
	return nil
}

func planStagedGather(b *builder, d op.Gather) error {
	const threads, mostBytes, sectorBytes = 2 * gatherThreads, 48 << 10, 32
	wordBytes, block := gatherWords(&d)
	bytes := d.Length * wordBytes
	switch {
	case d.Backward:
		return errForwardOnly
	case block > 1 || bytes > mostBytes || bytes%op.VectorBytes != 0 || d.Misaligned.Has(op.GatherData):
		return backend.Refuse("needs blocks of one word, in aligned rows of at most %d bytes", mostBytes)
	}
	// It pays when the GPU is full, and most of the data would be fetched anyway.
	b.reluctant = d.Outer < b.Multiprocessors || d.Count < threads || d.Count*sectorBytes < bytes
	g := blocksOf(threads, threads*d.Outer)
	g.sharedBytes = bytes
	b.launch(gatherKernel("gather_staged", wordBytes), g, gatherArguments(&d, bytes/op.VectorBytes)...)
	return nil
}

func planAtomicGatherGrad(b *builder, d op.Gather) error {
	const fewElements = 1 << 21 // Beyond it, sorting costs less than the atomics do.
	switch {
	case !d.Backward:
		return errBackwardOnly
	case !d.Unordered:
		return backend.Refuse("sums in an order that changes from run to run")
	case d.Type.IsHalf():
		return backend.Refuse("would round a half type after each term")
	}
	elements := d.Outer * d.Count * d.Block
	b.reluctant = elements > fewElements
	if !d.Accumulate {
		b.zero(operand(op.GatherData), d.Outer*d.Length*d.Block*d.Type.Size())
	}
	b.launch(kernel{file: "gather_atomic.cu", name: "gather_grad_atomic", defines: defines{"T": d.Type}},
		blocksOf(gatherThreads, elements), gatherArguments(&d, newExtent(d.Block), elements)...)
	return nil
}
