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

const arenaAlignment = 256

// mostPackedTightly bounds the buffers that are placed by a search, whose time grows with the square of their number.
const mostPackedTightly = 4096

// PlanArena places buffers in one block, so that those alive at the same step
// never overlap, and returns the block's size. Its time is that of a sort.
func PlanArena(buffers []*Lifetime) (bytes int) {
	buffers = slices.DeleteFunc(slices.Clone(buffers), func(b *Lifetime) bool {
		b.Offset = 0
		return b.Bytes == 0
	})
	slices.SortStableFunc(buffers, func(a, b *Lifetime) int { return cmp.Compare(b.Bytes, a.Bytes) })
	largest := min(len(buffers), mostPackedTightly)
	return placeBySizeClass(buffers[largest:], placeTightly(buffers[:largest]))
}

// placeTightly gives each buffer in turn the lowest offset that is free for all its life, and returns the end of the highest.
func placeTightly(buffers []*Lifetime) (end int) {
	var placed []*Lifetime // by offset
	for _, b := range buffers {
		for _, other := range placed {
			if other.Offset >= b.Offset+b.Bytes {
				break
			}
			if other.First <= b.Last && b.First <= other.Last {
				b.Offset = max(b.Offset, op.RoundUp(other.Offset+other.Bytes, arenaAlignment))
			}
		}
		at, _ := slices.BinarySearchFunc(placed, b, func(a, b *Lifetime) int { return cmp.Compare(a.Offset, b.Offset) })
		placed = slices.Insert(placed, at, b)
		end = max(end, b.Offset+b.Bytes)
	}
	return end
}

// placeBySizeClass places buffers after end as a pool would: each takes the place of a dead one of its size class,
// or a new place. It returns the new end.
func placeBySizeClass(buffers []*Lifetime, end int) int {
	slices.SortStableFunc(buffers, func(a, b *Lifetime) int { return cmp.Compare(a.First, b.First) })
	dying := slices.SortedStableFunc(slices.Values(buffers), func(a, b *Lifetime) int { return cmp.Compare(a.Last, b.Last) })
	free := map[int][]int{} // offsets, by size class
	for _, b := range buffers {
		for ; dying[0].Last < b.First; dying = dying[1:] {
			class := sizeClass(dying[0].Bytes)
			free[class] = append(free[class], dying[0].Offset)
		}
		class := sizeClass(b.Bytes)
		if offsets := free[class]; len(offsets) > 0 {
			b.Offset, free[class] = offsets[len(offsets)-1], offsets[:len(offsets)-1]
		} else {
			b.Offset = op.RoundUp(end, arenaAlignment)
			end = b.Offset + class
		}
	}
	return end
}
