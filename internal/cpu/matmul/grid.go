package matmul

import (
	"math"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// An axis is a length cut into nearly equal parts, at multiples of a unit.
type axis struct {
	length, unit, units, parts int
}

func newAxis(length, unit, parts int) axis {
	a := axis{length: length, unit: unit, units: max(op.CeilDiv(length, unit), 1)}
	return a.cut(parts)
}

func (a axis) cut(parts int) axis {
	a.parts = min(max(parts, 1), a.units)
	return a
}

// cutTo cuts the axis into as few parts as keep each within a length, or one unit.
func (a axis) cutTo(length int) axis { return a.cut(op.CeilDiv(a.units, max(length/a.unit, 1))) }

func (a *axis) part(i int) (start, length int) {
	if a.parts == 1 {
		return 0, a.length
	}
	start = i * a.units / a.parts * a.unit
	return start, min((i+1)*a.units/a.parts*a.unit, a.length) - start
}

func (a *axis) longest() int { return min(op.CeilDiv(a.units, a.parts)*a.unit, a.length) }

// A grid cuts a batch of products into cells, each of which one worker computes.
// Cells that share columns of B are neighbours.
type grid struct {
	batches            int
	slices, cols, rows axis // slices cuts K
}

// A cell is a rectangle of C, summed over a slice of K.
type cell struct {
	batch, slice      int
	i, j, k           int
	rows, cols, depth int
}

func (g *grid) cells() int { return g.batches * g.slices.parts * g.cols.parts * g.rows.parts }

func (g *grid) cell(index int) (c cell) {
	next := func(a *axis) (part int) {
		if a.parts > 1 {
			part, index = index%a.parts, index/a.parts
		}
		return part
	}
	c.i, c.rows = g.rows.part(next(&g.rows))
	c.j, c.cols = g.cols.part(next(&g.cols))
	c.slice = next(&g.slices)
	c.k, c.depth = g.slices.part(c.slice)
	c.batch = index
	return c
}

// Time is estimated in ticks. A tick is one vector multiplication: about a cycle, or half of one.
const (
	// cellTicks is the cost of any cell, and shareTicks that of a round of work among threads.
	// Each thread after the second adds memberTicks.
	cellTicks   = 150
	shareTicks  = 10000
	memberTicks = 300
	// taskTicks is the least work that is worth claiming.
	taskTicks = 8000
	// Where two workers write one row, its cache lines pass between their cores. Deeper sums hide that.
	seamTicks, shallow = 200, 128
)

// costs are the ticks that a cell takes for each element of K.
type costs struct {
	product  float64 // for each of its rows and columns
	row, col float64 // for fetching and packing a row of A, and a column of B
	restart  float64 // for starting on a row of B, where those are streamed
	lanes    int     // columns are rounded up to a multiple of this
}

func (g *grid) cellTicks(c costs) float64 {
	rows, cols := float64(g.rows.longest()), float64(op.RoundUp(g.cols.longest(), c.lanes))
	if g.cols.parts == 1 {
		c.restart = 0
	}
	fixed := float64(cellTicks)
	if g.cols.parts > 1 && g.slices.longest() < shallow {
		fixed += rows * seamTicks
	}
	const storeDepth = 4 // Storing a sum takes as long as this many terms.
	return fixed + float64(g.slices.longest()+storeDepth)*(rows*cols*c.product+rows*c.row+cols*c.col+c.restart)
}

// ticks estimates the time that the whole grid takes.
func (g *grid) ticks(c costs, threads int) float64 {
	t := host.Rounds(g.cells(), threads) * g.cellTicks(c)
	if threads > 1 {
		t += float64(shareTicks + memberTicks*max(min(g.cells(), threads)-2, 0))
	}
	return t
}

// spread cuts the rows and columns further, in the way that ends soonest. It
// returns the threads to use, which is 1 if sharing would not pay.
func (g *grid) spread(c costs, threads int) int {
	best, bestTicks := *g, math.Inf(1)
	for extra := range min(2*threads, g.cols.units-g.cols.parts+1) {
		try := *g
		try.cols = g.cols.cut(g.cols.parts + extra)
		others := try.cells() / g.rows.parts
		consider := func(cells int) {
			try.rows = g.rows.cut(max(cells/others, g.rows.parts))
			if t := try.ticks(c, threads); t < 0.99*bestTicks {
				best, bestTicks = try, t
			}
		}
		for more := range 3 {
			consider((op.CeilDiv(others*g.rows.parts, threads) + more) * threads)
		}
		for team := threads / 2; team >= max(others*g.rows.parts, 2); team /= 2 {
			consider(team)
		}
	}
	if g.ticks(c, 1) <= bestTicks || threads == 1 {
		return 1
	}
	*g = best
	return threads
}
