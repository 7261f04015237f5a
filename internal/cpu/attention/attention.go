// Package attention computes attention on the CPU, a block of scores at a time.
//
// A block is held transposed: a row for each key, with the queries along the
// vectors' lanes. So the softmax never sums across a vector, and keys and values
// are read as they lie, whatever the size of a head.
package attention

import (
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms to a machine.
func Register(m *host.Machine) {
	if m.Tiles {
		m.Register(op.FamilyAttention, backend.For("amx", func(d op.Attention) (*backend.Plan, error) { return planAMX(m, d) }))
	}
	m.Register(op.FamilyAttention, backend.For("blocked", func(d op.Attention) (*backend.Plan, error) {
		if d.Type == op.Float64 {
			return plan[float64](m, d, false), nil
		}
		return plan[float32](m, d, false), nil
	}))
}

func plan[T float](m *host.Machine, d op.Attention, onTiles bool) *backend.Plan {
	if d.Backward {
		return planBackward[T](m, d, onTiles)
	}
	return planForward[T](m, d, onTiles)
}

const (
	blockQueries = 64
	blockKeys    = 64
	// Blocks that the causal rule cuts are shorter, so that less of them is wasted.
	diagonalKeys = 32
	// leastTileWork is the multiply-adds that are worth handing to another thread.
	leastTileWork = 1 << 18
)

// A problem is what the forward and the backward pass share.
type problem[T float] struct {
	op.Attention
	multiplier
	blocks           int // of queries, in each head
	blockLength      int // at most blockQueries
	width, wideWidth int // Dim and ValueDim, in whole vectors
	laneUnit         int // A span starts at a multiple of so many queries.
	// stages says that keys and values are copied a block at a time: to widen
	// them, or because a large stride would crowd them into a few sets of the cache.
	stages bool
	// weigherScales says that the scores stay unscaled until they are weighed.
	weigherScales bool

	widen, scale, transposeKeyed, transposeValued, untranspose, checksum rowwise.Kernel
	masks
	dropout dropout
	tiles   *tiles // nil without the matrix unit

	// Each worker has so many elements of the workspace, with these at fixed places in them.
	workerElements                           int
	queryRows, queries, scores, keys, values region
	carefulRegions
}

// A region is a part of a worker's memory, with rows so many elements apart.
type region struct{ start, rows, step int }

func newProblem[T float](m *host.Machine, d op.Attention, onTiles bool) problem[T] {
	p := problem[T]{Attention: d, multiplier: chooseMultiplier[T](m.ISA), blockLength: blockQueries}
	if !d.Backward {
		p.blockLength = chooseBlockLength(&d, m.Threads, p.lanes)
	}
	p.blocks = op.CeilDiv(d.Queries, p.blockLength)
	p.width, p.wideWidth = op.RoundUp(d.Dim, p.lanes), op.RoundUp(d.ValueDim, p.lanes)
	p.laneUnit = p.lanes
	p.stages = d.Type.IsHalf() || d.K.Token > d.Dim || d.V.Token > d.ValueDim

	wide, b := d.Type.Wide(), rowwise.New(m.ISA, d.Type)
	p.scale = b.Keep(b.Dense(d.Type).Mul(expr.Scalar(0))).Compile()
	p.widen, p.untranspose = rowwise.Copy(m.ISA, d.Type, 1, wide), rowwise.Copy(m.ISA, wide, blockQueries, wide)
	p.transposeKeyed, p.transposeValued = rowwise.Copy(m.ISA, wide, p.width, wide), rowwise.Copy(m.ISA, wide, p.wideWidth, wide)
	b = rowwise.New(m.ISA, d.Type)
	p.checksum = b.Sum(b.Wide()).Compile()

	p.queryRows, p.queries, p.scores = p.reserve(blockQueries, p.width), p.reserve(d.Dim, blockQueries), p.reserve(blockKeys, blockQueries)
	if p.stages {
		p.keys, p.values = p.reserve(blockKeys, p.width), p.reserve(blockKeys, p.wideWidth)
	}
	if onTiles {
		p.planTiles(m.ISA)
	}
	if p.compileMasks(m.ISA); d.Dropout {
		p.compileDropout(m.ISA)
	}
	return p
}

// chooseBlockLength takes shorter blocks, which are less efficient, where whole ones would leave threads idle.
func chooseBlockLength(d *op.Attention, threads, lanes int) int {
	const overhead = 10 // Reading a block's keys and values takes as long as so many queries.
	time := func(length int) float64 {
		return host.Rounds(d.Batch*d.Heads*op.CeilDiv(d.Queries, length), threads) * float64(min(length, d.Queries)+overhead)
	}
	best := blockQueries
	for length := blockQueries / 2; length >= max(lanes, 16); length /= 2 {
		if 10*time(length) < 9*time(best) {
			best = length
		}
	}
	return best
}

func (p *problem[T]) reserve(rows, step int) region {
	r := region{p.workerElements, rows, step}
	p.workerElements += op.RoundUp(rows*step, 16)
	return r
}

// perTile is the number of blocks of queries that make a task worth sharing.
func (p *problem[T]) perTile() int {
	return op.CeilDiv(leastTileWork, op.RoundUp(min(p.Queries, p.blockLength), 16)*(p.Keys+16)*(p.Dim+p.ValueDim))
}

// A block is some queries of one head, in the hands of a worker.
type block[T float] struct {
	*problem[T]
	call                      *backend.Call
	memory                    []T
	batch, head, query, count int
	careful                   bool   // see hidden.go
	zeroed                    uint64 // a bit for each query whose weights the guard replaces by zeros
}

// blockAt returns a block by its position among those of all heads.
func (p *problem[T]) blockAt(call *backend.Call, worker, position int) block[T] {
	head, query := position/p.blocks, position%p.blocks*p.blockLength
	memory := backend.Slice[T](call.Workspace, (worker+1)*p.workerElements)[worker*p.workerElements:]
	return block[T]{p, call, memory, head / p.Heads, head % p.Heads, query, min(p.blockLength, p.Queries-query), false, 0}
}

func (b *block[T]) slice(r region) []T { return b.memory[r.start:][:r.rows*r.step] }

// at places the rows of a region, from a column on.
func (b *block[T]) at(r region, col int) rowwise.Rows {
	return rowwise.Of(b.memory[r.start+col:], r.step)
}

// perQuery reserves a value for each query, which is the same for every key.
func (p *problem[T]) perQuery() region { return region{start: p.reserve(1, blockQueries).start} }

func (b *block[T]) lanesOf(r region) []T { return b.memory[r.start:][:blockQueries] }

func (p *problem[T]) tokens(call *backend.Call, operand int, s op.HeadStrides, batch, head, token int) rowwise.Rows {
	size := p.Type.Size()
	return rowwise.Rows{First: unsafe.Add(call.Args[operand].Host(), s.At(batch, head, token)*size), Step: s.Token * size}
}

// own places the block's rows of an operand that has one for each query.
func (b *block[T]) own(operand int, s op.HeadStrides) rowwise.Rows {
	return b.tokens(b.call, operand, s, b.batch, b.head, b.query)
}

// firstRow is the position of the block's first query among those of all heads.
func (b *block[T]) firstRow() int { return (b.batch*b.Heads+b.head)*b.Queries + b.query }

// ownValues returns the block's part of an operand that has one value for each query.
func (b *block[T]) ownValues(operand int) []T {
	return backend.Slice[T](b.call.Args[operand], b.Batch*b.Heads*b.Queries)[b.firstRow():][:b.count]
}

// transpose turns a row for each query into a lane for each. Spare lanes get
// zeros, as stray denormals would slow the products down.
func (b *block[T]) transpose(k rowwise.Kernel, from, to region) {
	if b.count%b.lanes != 0 {
		clear(b.slice(to))
	}
	k.Run(to.rows, b.count, rowwise.Of(b.slice(from), 1), b.at(to, 0))
}

func (b *block[T]) loadQueries() {
	scale := b.call.Scalars[0]
	if b.ScalesQueries {
		scale = b.call.Scalars[1]
	} else if b.Plain || b.tiles != nil { // The scale waits for the scores, which then overflow just where the formula's do.
		scale = 1
	}
	b.scale.RunWith(scale, b.count, b.Dim, b.own(op.AttentionQ, b.Q), b.at(b.queryRows, 0))
	if b.onTiles() {
		b.packColumns(b.tiles.queries, byToken(b.own(op.AttentionQ, b.Q), b.count, b.Dim))
	} else {
		b.transpose(b.transposeKeyed, b.queryRows, b.queries)
	}
}

// A span is some keys that are scored together, against the queries from a lane on.
type span struct {
	first, count, lane int
	keys, values       rowwise.Rows
}

// next moves on from the zero span to each that the block's queries see, and leaves its masked scores.
func (b *block[T]) next(s *span) bool {
	s.first += s.count
	if s.count = min(blockKeys, b.Visible(b.query+b.count-1)-s.first); s.count <= 0 {
		return false
	}
	if seenByAll := b.Visible(b.query); s.first+s.count > seenByAll {
		s.count = min(s.count, op.RoundUp(max(seenByAll-s.first, 1), diagonalKeys))
		if s.first > 0 { // The first span starts every lane's sums.
			s.lane = max(s.first-b.Offset-b.query, 0) / b.laneUnit * b.laneUnit
		}
	}
	s.keys = b.tokens(b.call, op.AttentionK, b.K, b.batch, b.head/b.Group(), s.first)
	s.values = b.tokens(b.call, op.AttentionV, b.V, b.batch, b.head/b.Group(), s.first)
	if b.stages && !b.onTiles() {
		b.widen.Run(s.count, b.Dim, s.keys, b.at(b.keys, 0))
		b.widen.Run(s.count, b.ValueDim, s.values, b.at(b.values, 0))
		s.keys, s.values = b.at(b.keys, 0), b.at(b.values, 0)
	}
	if b.onTiles() {
		b.scoreOnTiles(s, b.scores, s.keys, b.tiles.queries, b.Dim)
	} else {
		b.multiply(b.at(b.scores, s.lane), nil, asRows(s.keys, b.size), b.at(b.queries, s.lane), s.count, b.count-s.lane, b.Dim)
	}
	if b.applyMasks(s); b.careful {
		b.noteHidden(s)
	}
	return true
}

func filled[T float](v T, n int) []T { return slices.Repeat([]T{v}, n) }
