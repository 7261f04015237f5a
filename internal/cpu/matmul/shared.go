package matmul

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// A sharedA is all of A as rows of words in the workspace. A first round packs
// it, where each of many cells side by side would otherwise pack the same rows.
type sharedA struct {
	pieces           grid // of A: its slices cut K
	offset, rowBytes int
	matrixBytes      int
	staging          int // an offset in a worker's scratch memory
}

// pieceSide is the most rows, and words, that one task packs.
const pieceSide = 256

// suitsSharing holds where B takes so many blocks that packing A for each costs more than a round of its own.
func suitsSharing(x *product) bool {
	k := x.kernels
	return x.n*min(k.words(x.k), k.blockDepth())*k.word > 2*k.blockBytes
}

// planShared is planBlocked with a sharedA.
func planShared(x *product, slices, threads int) (*plan, error) {
	const mostBytes = 128 << 20
	k, s := x.kernels, &sharedA{}
	s.rowBytes = k.lineBytes(k.words(x.k))
	s.matrixBytes = s.rowBytes * op.RoundUp(x.m, k.lanes())
	switch {
	case x.k == 0 || x.chooseFeed() == asItIs:
		return nil, backend.Refuse("needs an A that the kernels cannot read as it is")
	case x.matrices()*s.matrixBytes > mostBytes:
		return nil, backend.Refuse("needs an A of at most %s, once packed", backend.FormatBytes(mostBytes))
	}
	p := planBlocks(x, asItIs, slices, threads)
	s.pieces = grid{batches: p.batches, cols: newAxis(0, 1, 1), slices: newAxis(x.k, sliceUnit, 1), rows: newAxis(x.m, k.lanes(), 1)}
	if x.chooseFeed() == copiedRows {
		s.pieces.rows = s.pieces.rows.cutTo(pieceSide * pieceSide / x.k)
	} else {
		s.pieces.rows, s.pieces.slices = s.pieces.rows.cutTo(pieceSide), s.pieces.slices.cutTo(pieceSide)
	}
	p.ticks += float64(p.batches*x.m*k.words(x.k))*packTicks/float64(p.threads) + shareTicks
	p.sharedA = s
	return p, nil
}

func (s *sharedA) reserve(p *plan) {
	k := p.kernels
	s.offset = p.shared.take(p.batches * s.matrixBytes)
	s.staging = p.scratch.take(k.stagingBytes(pieceSide))
}

func (s *sharedA) matrix(p *plan, call *backend.Call, batch int) view {
	return view{call.Workspace.Add(s.offset + batch*s.matrixBytes).Host(), s.rowBytes, p.kernels.a.packed}
}

// tasks is 1 for a plan with one thread, which has scratch memory for no other.
func (s *sharedA) tasks(p *plan) int {
	if p.threads == 1 {
		return 1
	}
	return s.pieces.cells()
}

func (p *plan) packA(call *backend.Call, _, worker, task int) {
	s := p.sharedA
	for piece := task; piece < s.pieces.cells(); piece += s.tasks(p) {
		s.pack(p, call, s.pieces.cell(piece), p.scratchOf(call, worker).Add(s.staging).Host())
	}
}

func (s *sharedA) pack(p *plan, call *backend.Call, c cell, staging unsafe.Pointer) {
	k := p.kernels
	from := block{p.view(call, &p.a, c.batch).from(c.i, c.k), c.rows, c.depth}
	to := s.matrix(p, call, c.batch).from(c.i, c.k)
	switch p.chooseFeed() {
	case copiedRows:
		k.packLines(k.a, to.p, to.row, from)
	case turnedRows:
		k.turn(k.a, to.p, to.row, block{from.transposed(), from.depth, from.lines}, staging)
	default:
		step, depth := k.lineBytes(from.lines), k.lanes()*k.group
		for start := 0; start < from.depth; start += depth {
			k.weave(k.a, staging, step, block{from.from(0, start), from.lines, min(depth, from.depth-start)}, depth*from.col)
			k.transpose(onStack(&move{to.at(0, start), staging, to.row, step, k.lanes(), from.lines, 0}))
		}
	}
}
