package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
)

// axpys is the argument of an axpy kernel. For each of its groups of rows of B,
// the kernel adds those rows, times elements of A, to rows of sums.
type axpys struct {
	a, b, sums                 unsafe.Pointer
	aRow, aStep, bRow, sumsRow int
	groups, vectors            int
	// If overlap is not 0, one more vector of sums follows, for the vector of B
	// that starts so many bytes early, to end with the row.
	overlap int
	// The rows of a group, and their factors, lie this many bytes apart; see inGroups.
	aApart, bApart int
}

// An axpySet streams the rows of B, where they are, past a few rows of A.
type axpySet struct {
	a       *format
	kernels [][]func(*axpys) // by rows less one: for one row of B, and for axpyDepth
}

const (
	axpyDepth    = 4
	mostAxpyRows = 8
)

// summedRows computes cells as sums of B's rows.
type summedRows struct {
	*axpySet
	inPlace              bool // whether A is read where it is
	aRow, sumsRow        int
	aBuffer, sums, chunk int // offsets in a worker's scratch memory
}

func planAxpy(x *product, slices, threads int) (*plan, error) {
	k, set := x.kernels, vectorAxpys(x.isa, x.a.dtype, x.b.dtype)
	p := &plan{product: x, grid: x.newGrid(slices, mostAxpyRows, cacheLine)}
	switch longest := k.depth * mostChunks; {
	case set == nil:
		return nil, backend.Refuse("needs vector instructions")
	case x.m > mostAxpyRows:
		return nil, backend.Refuse("needs at most %d rows or columns", mostAxpyRows)
	case !x.b.rowsAdjacent() || x.n < k.lanes():
		return nil, backend.Refuse("needs %d adjacent elements across K in the larger operand", k.lanes())
	case x.k == 0 || p.slices.longest() > longest:
		return nil, backend.Refuse("needs K from 1 to %d", longest)
	case x.sumLen() > 0:
		return nil, backend.Refuse("cannot sum an operand")
	}
	p.engine = &summedRows{axpySet: set, inPlace: set.a.native}
	p.cols = p.cols.cutTo(max(16<<10/(x.m*k.word), 1024))
	c := costs{product: 1 / float64(k.lanes()), row: fetchTicks, col: fetchTicks * float64(x.b.col) / 4, restart: restartTicks, lanes: k.lanes()}
	p.spread(c, threads)
	p.groupCells(c)
	return p, nil
}

func (r *summedRows) reserve(p *plan) {
	k := p.kernels
	if !r.inPlace {
		r.aRow = k.lineBytes(min(p.k, k.depth))
		r.aBuffer = p.scratch.take(p.m * r.aRow)
	}
	r.sumsRow = k.lineBytes(p.cols.longest())
	r.sums = p.scratch.take(p.m * r.sumsRow)
	if p.slices.longest() > k.depth {
		r.chunk = p.scratch.take(p.m * r.sumsRow)
	}
}

func (w *work) multiplyByAxpys(r *summedRows) {
	p, k := w.plan, w.plan.kernels
	total := output{epilogue: epilogue{flags: addOld}, c: view{w.buffer(r.sums), r.sumsRow, k.word}}
	for start := 0; start < w.depth; start += k.depth {
		depth, sums := min(k.depth, w.depth-start), total.c
		if start > 0 {
			sums.p = w.buffer(r.chunk)
		}
		a := p.rowsOfA(w.call, &w.cell, start, depth)
		if !r.inPlace {
			r.a.copyLines(w.buffer(r.aBuffer), r.aRow, a)
			a.view = view{w.buffer(r.aBuffer), r.aRow, k.word}
		}
		r.sumRows(k, sums, a, p.columnsOfB(w.call, &w.cell, start, depth))
		if start > 0 {
			total.finish(k, sums, 0, w.rows, w.cols)
		}
	}
	w.out.finish(k, total.c, 0, w.rows, w.cols)
}

// sumRows sets sums to the product of two blocks.
func (r *summedRows) sumRows(k *kernelSet, sums view, a, b block) {
	clear(unsafe.Slice((*byte)(sums.p), a.lines*sums.row))
	whole, early := b.lines/k.lanes()*k.lanes(), -b.lines&(k.lanes()-1)
	args := axpys{aRow: a.row, aStep: a.col, bRow: b.col, sumsRow: sums.row, vectors: whole / k.lanes(), overlap: early * b.row}
	args.aApart, args.bApart = a.depth/axpyDepth*a.col, a.depth/axpyDepth*b.col
	inGroups(a.depth, axpyDepth, callBytes(a.lines, len(r.kernels))/(b.lines*b.row), func(start, variant, groups int) {
		args.b, args.groups = b.at(0, start), groups
		for i := 0; i < a.lines; i += len(r.kernels) {
			args.a, args.sums = a.at(i, start), sums.at(i, 0)
			r.kernels[min(len(r.kernels), a.lines-i)-1][variant](onStack(&args))
		}
	})
	for i := 0; early > 0 && i < a.lines; i++ {
		last := unsafe.Slice((*byte)(sums.at(i, whole)), k.vectorBytes)
		copy(last, last[early*k.word:])
	}
}
