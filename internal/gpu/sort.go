package gpu

import (
	"math"

	"github.com/tenon/tenon/internal/op"
)

func init() { register(algorithm("merge", planSort)) }

// These match sort.cu.
const (
	sortTile     = 2048
	sortThreads  = 512
	mergeThreads = 256
	mergeItems   = 8
)

// sortRows mirrors sort.cu's Rows.
type sortRows struct {
	op.SortCode
	rows, length, count, elementBytes int
}

// planSort sorts pieces of each row in shared memory, which gives runs of at most Count entries.
// Short runs are sorted again, many to a piece, and long ones are merged in pairs, until one is left.
func planSort(b *builder, d op.Sort) error {
	wide, entryBytes := d.Type.Size() == 8 || d.Length > math.MaxInt32, 8
	if wide {
		entryBytes = 16
	}
	rows := sortRows{d.Code(), d.Rows, d.Length, d.Count, d.Type.Size()}
	var buffers [2]ref
	var from ref
	// pass launches a kernel that leaves so many runs in each row. The last pass writes the results.
	pass := func(name string, g grid, runs, runLength int, args ...any) {
		var to ref
		if runs > 1 {
			if buffers[0] == (ref{}) { // Padding makes a later pass's runs up to twice as long in all.
				buffers[0] = b.scratch(2 * d.Rows * runs * runLength * entryBytes)
			}
			to, buffers = buffers[0], [2]ref{buffers[1], buffers[0]}
		}
		b.launch(kernel{"sort.cu", name, defines{"WIDE": wide}}, g, append([]any{
			operand(op.SortX), operand(op.SortValues), operand(op.SortIndices), from, to, rows, newExtent(runs), runLength,
		}, args...)...)
		from = to
	}
	runs, runLength := d.Length, 1
	for first := true; first || runs > 1 && runLength <= sortTile/4; first = false {
		length := runs * runLength
		pieceBits := ceilLog2(min(length, sortTile))
		runs, runLength = op.CeilDiv(length, 1<<pieceBits), min(d.Count, sortTile)
		g := blocksOf(sortThreads, op.CeilDiv(d.Rows*runs<<pieceBits, sortTile)*sortThreads)
		pass("sort_pieces", g, runs, runLength, length, pieceBits, ceilLog2(runLength))
	}
	for runs > 1 {
		oldRuns, oldLength := runs, runLength
		runs, runLength = op.CeilDiv(runs, 2), min(2*runLength, d.Count)
		shares := op.CeilDiv(runLength, mergeItems)
		pass("sort_merge", blocksOf(mergeThreads, d.Rows*runs*shares), runs, runLength, oldRuns, oldLength, newExtent(shares))
	}
	return nil
}
