package backend

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// A Lifetime is a buffer that the steps from First to Last, both included, need.
type Lifetime struct {
	Bytes, First, Last int
	Offset             int // set by PlanArena
}

// PlanArena places buffers in one block, so that those alive at the same step
// never overlap, and returns the block's size. It gives the largest buffer the
// lowest offset that is free, then the next largest, and so on.
func PlanArena(buffers []*Lifetime) (bytes int) {
	const alignment = 256
	buffers = slices.Clone(buffers)
	slices.SortStableFunc(buffers, func(a, b *Lifetime) int { return cmp.Compare(b.Bytes, a.Bytes) })
	var placed []*Lifetime // by offset
	for _, b := range buffers {
		if b.Offset = 0; b.Bytes == 0 {
			continue
		}
		for _, other := range placed {
			if other.Offset >= b.Offset+b.Bytes {
				break
			}
			if other.First <= b.Last && b.First <= other.Last {
				b.Offset = max(b.Offset, op.RoundUp(other.Offset+other.Bytes, alignment))
			}
		}
		at, _ := slices.BinarySearchFunc(placed, b, func(a, b *Lifetime) int { return cmp.Compare(a.Offset, b.Offset) })
		placed = slices.Insert(placed, at, b)
		bytes = max(bytes, b.Offset+b.Bytes)
	}
	return bytes
}
