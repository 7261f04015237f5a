package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A plan computes a product cell by cell.
type plan struct {
	*product
	grid
	// threads is 1, or all of the machine's.
	threads, machineThreads int
	ticks                   float64 // the estimated time
	epilogue                epilogue
	engine                  engine
	tiled                   *tiled // the engine, if it is that one
	// staged, if not nil, takes the sums in place of the output, and finishes them in a second round.
	staged *staged
	// sharedA, if not nil, stands in for A.
	sharedA *sharedA

	cellsPerTask int
	shared       arena // the workspace, before the workers' parts
	scratch      arena // each worker's part
	totals       int   // in shared: for each slice, the operand that is summed over K, in float64
}

// An engine is a way to compute a cell. It has no method for that, as a call
// through an interface would move the worker's state to the heap.
type engine interface {
	// reserve lays out a worker's scratch memory.
	reserve(*plan)
}

// An arena hands out offsets.
type arena int

func (a *arena) take(bytes int) int {
	offset := int(*a)
	*a += arena(op.RoundUp(bytes, cacheLine))
	return offset
}

// spread shares the grid among threads.
func (p *plan) spread(c costs, threads int) {
	p.threads, p.machineThreads = p.grid.spread(c, threads), threads
	p.ticks = p.grid.ticks(c, p.threads)
}

// groupCells makes tasks of cells that are too small to claim singly.
func (p *plan) groupCells(c costs) {
	p.cellsPerTask = p.cells()
	if p.threads > 1 {
		p.cellsPerTask = min(int(taskTicks/p.cellTicks(c))+1, op.CeilDiv(p.cells(), p.threads))
	}
}

// build makes the plan ready to run.
func (p *plan) build() *backend.Plan {
	p.epilogue = newEpilogue(p.product)
	p.totals = p.shared.take(p.slices.parts * p.sumLen() * 8)
	built := &backend.Plan{Passes: 1}
	p.engine.reserve(p)
	if p.sharedA != nil {
		p.sharedA.reserve(p)
	}
	if _, streams := p.engine.(*streamedPanels); streams || p.tiled != nil && p.tiled.source == prepacked {
		built.Packing = p.prepacking(p.machineThreads)
	}
	built.Workspace = int(p.shared) + p.threads*int(p.scratch)
	pack, compute, sweep := host.Task(p.packA), host.Task(p.computeCells), host.Task(p.finishStaged)
	tasks := op.CeilDiv(p.cells(), p.cellsPerTask)
	built.Run = func(s backend.Stream, call *backend.Call) error {
		if p.tiled != nil && p.tiled.source == kept {
			for worker := range p.threads {
				*p.tiled.keptFor(p.scratchOf(call, worker)) = keptColumns{}
			}
		}
		if p.sharedA != nil {
			host.For(s, p.sharedA.tasks(p), pack, call, 0)
		}
		host.For(s, tasks, compute, call, 0)
		if p.staged != nil {
			host.For(s, p.staged.tasks, sweep, call, 0)
		}
		if p.sum != op.SumNone {
			p.storeSum(call)
		}
		return nil
	}
	return built
}

func (p *plan) scratchOf(call *backend.Call, worker int) backend.Ptr {
	return call.Workspace.Add(int(p.shared) + worker*int(p.scratch))
}

func (p *plan) computeCells(call *backend.Call, _, worker, task int) {
	w := work{plan: p, call: call, scratch: p.scratchOf(call, worker)}
	for index, end := task*p.cellsPerTask, min((task+1)*p.cellsPerTask, p.cells()); index < end; index++ {
		w.cell, w.index = p.cell(index), index
		if p.staged != nil {
			w.out.c = p.staged.sums(p, call, w.cell.batch, w.slice).from(w.i, w.j)
		} else {
			w.out.bind(p, call, w.batch, w.i, w.j)
		}
		switch e := p.engine.(type) {
		case *tiled:
			w.multiplyByTiles()
		case *dotted:
			w.multiplyByDots(e)
		case *summedRows:
			w.multiplyByAxpys(e)
		case *streamedPanels:
			w.multiplyByPanelRows(e)
		}
	}
}

// A work is one worker's state on one cell.
type work struct {
	plan    *plan
	call    *backend.Call
	scratch backend.Ptr
	cell
	index   int // of the cell
	out     output
	outlook outlook
}

func (w *work) buffer(offset int) unsafe.Pointer { return w.scratch.Add(offset).Host() }

// rowsOfA and columnsOfB return a cell's lines, for depth elements from start on in its slice.
func (p *plan) rowsOfA(call *backend.Call, c *cell, start, depth int) block {
	if p.sharedA != nil {
		return block{p.sharedA.matrix(p, call, c.batch).from(c.i, c.k+start), c.rows, depth}
	}
	return block{p.view(call, &p.a, c.batch).from(c.i, c.k+start), c.rows, depth}
}

func (p *plan) columnsOfB(call *backend.Call, c *cell, start, depth int) block {
	return block{p.view(call, &p.b, c.batch).from(c.k+start, c.j).transposed(), c.cols, depth}
}
