package lower

import (
	"cmp"
	"slices"

	"github.com/tenon/tenon"
)

func init() {
	defineAll("Unique", unique)
	markOnHost("always", "Unique")
}

// unique finds the positions on the host, and gathers the values on the device. So each value's gradient goes to its first occurrence.
func unique(c *call) []*value {
	x := c.x(0)
	if !c.Has("axis") {
		x = c.Reshape(x, x.Len())
	}
	axis := c.axis(c.integer("axis"), x.Rank())
	checkList[[]int](c, max(x.Len(), x.Dim(axis)))
	rows := c.read(computed(c.Permute(c.Detach(x), slices.Concat([]int{axis}, span(0, axis), span(axis+1, x.Rank()))...)))
	var sets [][]int
	switch {
	case x.Type().IsFloat():
		sets = equalRows[float64](rows)
	case x.Type() == tenon.Uint64:
		sets = equalRows[uint64](rows)
	default:
		sets = equalRows[int64](rows)
	}
	if !c.flag("sorted") {
		slices.SortFunc(sets, func(a, b []int) int { return a[0] - b[0] })
	}
	firsts, inverse, counts := make([]int, len(sets)), make([]int, x.Dim(axis)), make([]int, len(sets))
	for i, set := range sets {
		firsts[i], counts[i] = set[0], len(set)
		for _, position := range set {
			inverse[position] = i
		}
	}
	return []*value{computed(c.pick(x, axis, firsts)), onHost(tenon.NewArray(firsts)), onHost(tenon.NewArray(inverse)), onHost(tenon.NewArray(counts))}
}

// equalRows sorts the positions along a's first axis by their rows, and splits them into sets
// of equal rows, each in ascending order. All NaNs are equal, and larger than any number.
func equalRows[T float64 | integer](a tenon.Array) (sets [][]int) {
	values, width := tenon.Values[T](a), a.Len()/max(a.Shape[0], 1)
	compare := func(i, j int) int {
		return slices.CompareFunc(values[i*width:][:width], values[j*width:][:width], func(x, y T) int {
			if x != x || y != y { // Compare puts NaN first.
				x, y = y, x
			}
			return cmp.Compare(x, y)
		})
	}
	order := span(0, a.Shape[0])
	slices.SortFunc(order, func(i, j int) int { return cmp.Or(compare(i, j), i-j) })
	for start, end := 0, 0; start < len(order); start = end {
		for end < len(order) && compare(order[start], order[end]) == 0 {
			end++
		}
		sets = append(sets, order[start:end])
	}
	return sets
}
