package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A dotSet takes dot products of a few rows of A with columns of B, whose
// elements are adjacent along K and are read where they are.
type dotSet struct {
	a       *format
	kernels [][]func(*dots) // by rows less one: for one column, and for dotCols
}

// dots is the argument of a dot kernel, which adds to sums for groups of columns.
type dots struct {
	a, b, sums          unsafe.Pointer
	aRow, bCol, sumsRow int
	length, groups      int // length is at least a vector of A
	// done masks the lanes of the last vector that the one before it has covered.
	done unsafe.Pointer
	// The columns of a group, and their sums, lie this many bytes apart; see inGroups.
	bApart, sumsApart int
}

const (
	dotCols = 4
	// A kernel adds at most dotChain terms in a lane, and the results for at most
	// mostChunks chunks of K are added in turn. Both bound the rounding error.
	dotChain, mostChunks = 256, 256
	mostDotRows          = 32
)

// dotted computes cells by dot products.
type dotted struct {
	*dotSet
	lanes         int
	inPlace       bool // whether A is read where it is
	chunk         int  // elements of K in one run of a kernel
	aRow, sumsRow int
	aBuffer, sums int // offsets in a worker's scratch memory
}

func dotsFor(x *product) *dotSet {
	if x.isa == host.Generic {
		return portableDots(x.a.dtype, x.b.dtype)
	}
	return vectorDots(x.isa, x.a.dtype, x.b.dtype)
}

// planDotted streams B's columns past the rows of A.
func planDotted(x *product, slices, threads int) (*plan, error) {
	set := dotsFor(x)
	if set == nil {
		return nil, backend.Refuse("has no portable kernel for %v", x.b.dtype)
	}
	d := &dotted{dotSet: set, lanes: x.kernels.vectorBytes / set.a.packed, inPlace: set.a.native && x.a.rowsAdjacent()}
	p := &plan{product: x, engine: d, grid: x.newGrid(slices, mostDotRows, 16)}
	switch longest := d.lanes * dotChain * mostChunks; {
	case x.m > mostDotRows:
		return nil, backend.Refuse("needs at most %d rows or columns", mostDotRows)
	case x.b.row != x.b.dtype.Size():
		return nil, backend.Refuse("needs the larger operand adjacent along K")
	case x.k < d.lanes || p.slices.longest() > longest:
		return nil, backend.Refuse("needs K from %d to %d", d.lanes, longest)
	case x.sum != op.SumNone:
		return nil, backend.Refuse("cannot sum an operand")
	}
	// Cells are small enough to share out evenly, and large enough to pay for packing A.
	const cellBytes, leastCols, mostCols = 512 << 10, 128, 1024
	p.cols = p.cols.cutTo(min(max(cellBytes/(p.slices.longest()*x.b.row), leastCols), mostCols))
	c := costs{product: 1 / float64(d.lanes), row: fetchTicks, col: fetchTicks * float64(x.b.row) / 4, lanes: 1}
	p.spread(c, threads)
	p.groupCells(c)
	return p, nil
}

func (d *dotted) reserve(p *plan) {
	d.chunk = d.lanes * dotChain
	if !d.inPlace {
		d.aRow = op.RoundUp(min(p.k, d.chunk+d.lanes)*d.a.packed, cacheLine) | cacheLine
		d.aBuffer = p.scratch.take(p.m * d.aRow)
	}
	d.sumsRow = p.cols.longest() * p.kernels.word
	d.sums = p.scratch.take(p.m * d.sumsRow)
}

func (w *work) multiplyByDots(d *dotted) {
	k := w.plan.kernels
	sums := view{w.buffer(d.sums), d.sumsRow, k.word}
	clear(unsafe.Slice((*byte)(sums.p), w.rows*sums.row))
	var length int
	for start := 0; start < w.depth; start += length {
		// The last chunk takes in a remainder that is too short for a kernel.
		if length = w.depth - start; length >= d.chunk+d.lanes {
			length = d.chunk
		}
		a := w.plan.rowsOfA(w.call, &w.cell, start, length)
		if !d.inPlace {
			d.a.copyLines(w.buffer(d.aBuffer), d.aRow, a)
			a.view = view{w.buffer(d.aBuffer), d.aRow, d.a.packed}
		}
		d.addDots(sums, a, w.plan.columnsOfB(w.call, &w.cell, start, length))
	}
	w.out.finish(k, sums, 0, w.rows, w.cols)
}

func (d *dotted) addDots(sums view, a, b block) {
	args := dots{aRow: a.row, bCol: b.row, sumsRow: sums.row, length: a.depth}
	args.done = leading((d.lanes - a.depth&(d.lanes-1)) * d.a.packed)
	args.bApart, args.sumsApart = b.lines/dotCols*b.row, b.lines/dotCols*sums.col
	inGroups(b.lines, dotCols, callBytes(a.lines, len(d.kernels))/(a.depth*b.col), func(j, variant, groups int) {
		args.b, args.groups = b.at(j, 0), groups
		for i := 0; i < a.lines; i += len(d.kernels) {
			args.a, args.sums = a.at(i, 0), sums.at(i, j)
			d.kernels[min(len(d.kernels), a.lines-i)-1][variant](onStack(&args))
		}
	})
}

// callBytes is how much of B to give a skinny kernel at a time. Where the rows
// of A take several kernels, the later ones should find it in L1.
func callBytes(rows, kernelRows int) int {
	if rows > kernelRows {
		return 16 << 10
	}
	return 256 << 10
}

// inGroups covers n lines with calls for whole groups (variant 1), of about most
// lines each, and then one for the single lines that are left (variant 0).
// The lines of a group are n/group apart. Each then follows on from one of the
// last group, and the hardware prefetches a few long streams, not many short ones.
func inGroups(n, group, most int, call func(start, variant, groups int)) {
	groups, perCall := n/group, max(most/group, 1)
	for start := 0; start < groups; start += perCall {
		call(start, 1, min(perCall, groups-start))
	}
	if done := groups * group; done < n {
		call(done, 0, n-done)
	}
}
