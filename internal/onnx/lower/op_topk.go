package lower

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineAll("TopK", topK)
	markOnHost("always", "TopK")
}

func topK(c *call) []*value {
	x := c.x(0)
	axis, k := c.axis(c.integer("axis"), x.Rank()), firstOr(c.list("k", 1), -1)
	if k < 0 || k > x.Dim(axis) {
		c.fail("k is %d, for an axis of %d", k, x.Dim(axis))
	}
	if shape := slices.Replace(x.Shape(), axis, axis+1, k); slices.Contains(shape, 0) {
		return allComputed(c.Zeros(x.Type(), shape...), c.Zeros(tenon.Int64, shape...))
	}
	checkList[int64](c, 2*k)
	rank, wide := best[int64], tenon.Int64
	if x.Type().IsFloat() {
		rank, wide = best[float64], tenon.Float64
	} else if x.Type() == tenon.Uint64 {
		rank, wide = best[uint64], tenon.Uint64
	}
	rows := c.Transpose(x, axis, -1)
	length, largest := rows.Dim(-1), c.flag("largest")
	indices := c.Transpose(c.loop(tenon.Int64, append(rows.Shape()[:x.Rank()-1], k), func(in []tenon.Buffer, out tenon.Buffer) error {
		rank(in[0], tenon.Elements[int64](out), length, k, largest)
		return nil
	}, c.as(rows, wide)), axis, -1)
	return allComputed(c.gatherElements(x, indices, axis), indices)
}

// best ranks each row. Of equal values the earlier wins, and NaN counts as the largest.
func best[T integer | float64](in tenon.Buffer, indices []int64, length, k int, largest bool) {
	values, kept := tenon.Elements[T](in), make([]int64, 0, 2*k)
	for ; len(indices) > 0; values, indices = values[length:], indices[k:] {
		order := func(i, j int64) int {
			a, b := values[i], values[j]
			sign := cmp.Compare(a, b)
			if notNumber(a) || notNumber(b) {
				sign = -sign
			}
			if largest {
				sign = -sign
			}
			return cmp.Or(sign, cmp.Compare(i, j))
		}
		// Whenever twice k have gathered, the k-th of them becomes the bar for the rest.
		kept = kept[:0]
		for i, bar := int64(0), int64(-1); i < int64(length); i++ {
			if bar >= 0 && order(i, bar) > 0 {
				continue
			}
			if kept = append(kept, i); len(kept) == 2*k {
				slices.SortFunc(kept, order)
				kept, bar = kept[:k], kept[k-1]
			}
		}
		slices.SortFunc(kept, order)
		copy(indices[:k], kept)
	}
}
