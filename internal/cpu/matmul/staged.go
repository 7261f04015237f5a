package matmul

import (
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// A staged product leaves plain sums in the workspace, a matrix for each slice
// of K. A second round adds those up and applies the epilogue.
type staged struct {
	grid
	offset, rowBytes    int
	tasks, cellsPerTask int
}

func (p *plan) stage() {
	const pieceCols, pieceSums = 2048, 8192
	const remoteTicks = 64 // for passing a vector of sums from one core to another
	k := p.kernels
	s := &staged{rowBytes: op.RoundUp(p.n*k.word, k.vectorBytes)}
	s.offset = p.shared.take(p.batches * p.slices.parts * p.m * s.rowBytes)
	s.grid = grid{batches: p.batches, slices: newAxis(0, 1, 1), cols: newAxis(p.n, cacheLine, 1).cutTo(pieceCols)}
	s.rows = newAxis(p.m, k.tileRows(), 1).cutTo(pieceSums / p.slices.parts / s.cols.longest())
	s.cols = s.cols.cut(s.cols.parts * op.CeilDiv(p.machineThreads, s.cells()))
	vectorTicks := 3 + int(remoteTicks*host.Crowding(p.machineThreads))
	ticks := cellTicks + vectorTicks*p.slices.parts*s.rows.longest()*op.CeilDiv(s.cols.longest(), k.lanes())
	s.cellsPerTask = min(op.CeilDiv(taskTicks, ticks), s.cells())
	s.tasks = op.CeilDiv(s.cells(), s.cellsPerTask)
	p.ticks += float64(op.CeilDiv(s.tasks, p.machineThreads) * s.cellsPerTask * ticks)
	p.staged = s
}

func (s *staged) sums(p *plan, call *backend.Call, batch, slice int) view {
	start := call.Workspace.Add(s.offset + (batch*p.slices.parts+slice)*p.m*s.rowBytes)
	return view{start.Host(), s.rowBytes, p.kernels.word}
}

func (p *plan) finishStaged(call *backend.Call, _, _, task int) {
	s, slices := p.staged, p.slices.parts
	for index := task * s.cellsPerTask; index < min((task+1)*s.cellsPerTask, s.cells()); index++ {
		c := s.cell(index)
		sums := func(slice int) view { return s.sums(p, call, c.batch, slice).from(c.i, c.j) }
		// Adding in pairs keeps the error of many slices small.
		for gap := 1; gap < slices; gap *= 2 {
			for slice := 0; slice+gap < slices; slice += 2 * gap {
				adder := output{epilogue: epilogue{flags: addOld}, c: sums(slice)}
				adder.finish(p.kernels, sums(slice+gap), 0, c.rows, c.cols)
			}
		}
		var out output
		out.bind(p, call, c.batch, c.i, c.j)
		out.finish(p.kernels, sums(0), 0, c.rows, c.cols)
	}
}
