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
	done  unsafe.Pointer
	ahead int // how far on to prefetch B
}

const (
	dotCols = 4
	// A kernel adds at most dotChain terms in a lane, and dotChunks of its results
	// are added in turn. Both bound the rounding error.
	dotChain, dotChunks = 256, 256
	mostDotRows         = 32
)

// dotted computes cells by dot products.
type dotted struct {
	*dotSet
	lanes    int
	inPlace  bool // whether A is read where it is
	aBuffer  int
	aRow     int
	sums     int
	sumsRow  int
	chunking int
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
		return nil, backend.Refuse("has no portable kernel for %v", x.a.dtype)
	}
	d := &dotted{dotSet: set, lanes: x.kernels.vectorBytes / set.a.packed, inPlace: set.a.native && x.a.rowsAdjacent()}
	p := &plan{product: x, dotted: d, grid: x.newGrid(slices, mostDotRows, 16)}
	switch longest := d.lanes * dotChain * dotChunks; {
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
	d.chunking = d.lanes * dotChain
	if !d.inPlace {
		d.aRow = op.RoundUp(min(p.k, d.chunking+d.lanes)*d.a.packed, cacheLine) | cacheLine
		d.aBuffer = p.scratch.take(p.m * d.aRow)
	}
	d.sumsRow = p.cols.longest() * p.kernels.word
	d.sums = p.scratch.take(p.m * d.sumsRow)
}

func (w *work) multiplyDots() {
	d, k := w.plan.dotted, w.plan.kernels
	sums := view{w.buffer(d.sums), d.sumsRow, k.word}
	clear(unsafe.Slice((*byte)(sums.p), w.rows*sums.row))
	for start, length := 0, 0; start < w.depth; start += length {
		// The last chunk takes in a remainder that is too short for a kernel.
		if length = w.depth - start; length >= d.chunking+d.lanes {
			length = d.chunking
		}
		a := w.rowsOfA(start, length)
		if !d.inPlace {
			d.a.copyLines(w.buffer(d.aBuffer), d.aRow, a)
			a.view = view{w.buffer(d.aBuffer), d.aRow, d.a.packed}
		}
		d.addDots(sums, a, w.columnsOfB(start, length))
	}
	w.out.finish(k, sums, 0, w.rows, w.cols)
}

func (d *dotted) addDots(sums view, a, b block) {
	args := dots{aRow: a.row, bCol: b.row, sumsRow: sums.row, length: a.depth, ahead: dotAhead}
	args.done = leading((d.lanes - a.depth&(d.lanes-1)) * d.a.packed)
	if a.depth*b.col <= 2*dotAhead {
		args.ahead = op.CeilDiv(dotAhead, a.depth*b.col) * dotCols * b.row
	}
	// Where the rows take several kernels, those go over a few columns while they are in cache.
	rows, callBytes := len(d.kernels), 256<<10
	if a.lines > rows {
		callBytes = 16 << 10
	}
	most := max(callBytes/(dotCols*a.depth*b.col), 1)
	for j := 0; j < b.lines; {
		variant, cols := 0, b.lines-j
		if args.groups = cols; cols >= dotCols {
			variant, args.groups = 1, min(cols/dotCols, most)
			cols = args.groups * dotCols
		}
		args.b = b.at(j, 0)
		for i := 0; i < a.lines; i += rows {
			args.a, args.sums = a.at(i, 0), sums.at(i, j)
			d.kernels[min(rows, a.lines-i)-1][variant](onStack(&args))
		}
		j += cols
	}
}

const dotAhead = 512
