package conv

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/op"
)

// partials shares out a filter gradient. A job sums a fixed run of tiles, a
// split, for one panel and one block of source channels. The splits are then
// added in order, so that the result does not depend on which worker did what.
//
// A panel of a split has a row for each source channel and tap, in that order,
// and a last one for the bias.
type partials struct {
	*problem
	tiling
	blockDepth, blocks int
	splits             int
	reducedRows        int    // by one task
	rows               []move // in the filter's order
	biasRow            []move
	panelBytes         int
	memory             region
	one                unsafe.Pointer
	zeros              []int
}

// A job is one task's share of a filter gradient.
type job struct {
	*panel
	firstTile, endTile     int
	firstChannel, channels int            // of the source, within the panel's group
	sums                   unsafe.Pointer // the row of its first channel and tap
	biasSums               unsafe.Pointer // nil unless the bias is this job's to sum
}

func (p *problem) newPartials(grid extent, points, blockDepth int) *partials {
	ps := &partials{problem: p, blockDepth: blockDepth, blocks: op.CeilDiv(p.depth, blockDepth)}
	for channel := range p.depth {
		for tap := range p.Taps() {
			ps.rows = append(ps.rows, move{len(ps.rows) * p.pitch, channel*p.depthStride + p.tapOffset(tap/p.Size[1], tap%p.Size[1])})
		}
	}
	sortMoves(ps.rows)
	ps.biasRow = []move{{row: len(ps.rows) * p.pitch}}
	ps.panelBytes = (len(ps.rows) + 1) * p.pitch
	splitBytes := len(p.panels) * ps.panelBytes
	ps.splits = 1
	if jobs := ps.jobs(); p.threads > 1 && jobs < 8*p.threads {
		ps.splits = op.CeilDiv(p.threads, jobs)
		if jobs*ps.splits%p.threads != 0 {
			ps.splits = op.CeilDiv(4*p.threads, jobs)
		}
		for ps.jobs() < 4*p.threads && 2*ps.splits*splitBytes <= p.partialBytes*p.threads && 2*ps.splits*4*points <= grid.points() {
			ps.splits *= 2
		}
	}
	ps.tiling = newTiling(grid, min(points, op.CeilDiv(grid.points(), ps.splits)))
	ps.splits = min(ps.splits, ps.tiles())
	ps.memory = p.reserve(ps.splits, splitBytes)
	// A task adds up rows of every split. It takes enough of them to write whole cache lines of the filter.
	ps.reducedRows = min(op.RoundUp(op.CeilDiv(len(ps.rows)*len(p.panels), p.threads), cacheLine/4), packRows)
	ps.allowRows(max(ps.splits, ps.tile.points()))
	ps.one = unsafe.Pointer(new(float64))
	p.Type.Wide().Store(ps.one, 1)
	return ps
}

func (ps *partials) jobs() int { return ps.splits * len(ps.panels) * ps.blocks }

func (ps *partials) job(call *backend.Call, task int) job {
	split, index, block := task/ps.blocks/len(ps.panels), task/ps.blocks%len(ps.panels), task%ps.blocks
	j := job{
		panel: &ps.panels[index], firstChannel: block * ps.blockDepth, channels: min(ps.blockDepth, ps.depth-block*ps.blockDepth),
		firstTile: split * ps.tiles() / ps.splits, endTile: (split + 1) * ps.tiles() / ps.splits,
	}
	sums := unsafe.Add(ps.memory.at(call, split), index*ps.panelBytes)
	j.sums = unsafe.Add(sums, j.firstChannel*ps.Taps()*ps.pitch)
	if ps.BiasGrad && block == 0 {
		j.biasSums = unsafe.Add(sums, ps.biasRow[0].row)
	}
	return j
}

// allowRows lets addRows take at least so many rows.
func (ps *partials) allowRows(rows int) { ps.zeros = make([]int, max(rows, len(ps.zeros))) }

// addRows sums some rows of vectors that lie step apart, as a product with a row of ones.
func (ps *partials) addRows(dst, src unsafe.Pointer, rows, step, vectors int, accumulate bool) {
	zeros := &ps.zeros[0]
	pr := product{rows: 1, vectors: vectors, depth: rows, a: ps.one, aRows: zeros, aDepth: zeros, b: src, bStep: step, c: dst, cRows: zeros}
	if accumulate {
		pr.finish.addend = dst
	}
	ps.multiply(ps.kernels.multiply, &pr)
}

// plan returns the plan that runs every job and then gathers their sums.
func (ps *partials) plan(runJob host.Task) *backend.Plan {
	var reduce host.Task = ps.reduce
	return &backend.Plan{Workspace: ps.workspaceBytes, Run: func(s backend.Stream, call *backend.Call) error {
		ps.each(s, ps.jobs(), runJob, call)
		ps.each(s, len(ps.panels)*op.CeilDiv(len(ps.rows), ps.reducedRows), reduce, call)
		return nil
	}}
}

func (ps *partials) reduce(call *backend.Call, _, _, task int) {
	blocks := op.CeilDiv(len(ps.rows), ps.reducedRows)
	pn, sums := &ps.panels[task/blocks], unsafe.Add(ps.memory.at(call, 0), task/blocks*ps.panelBytes)
	store := func(operand, first int, rows []move, stride int, accumulate bool) {
		for i := 0; i < len(rows) && ps.splits > 1; i++ {
			row := unsafe.Add(sums, rows[i].row)
			ps.addRows(row, row, ps.splits, ps.memory.step, pn.vectors, false)
		}
		ps.scatterRows(unsafe.Add(call.Args[operand].Host(), first*ps.size), sums, rows, pn.channels, stride, accumulate)
	}
	first := task % blocks * ps.reducedRows
	store(op.ConvW, pn.filter, ps.rows[first:min(first+ps.reducedRows, len(ps.rows))], ps.targetStride, ps.Accumulate)
	if ps.BiasGrad && task%blocks == 0 {
		store(op.ConvBias, pn.first, ps.biasRow, 1, ps.BiasGradAccumulate)
	}
}
