package attention

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A backward pass has a task for each head of keys, which takes that head's blocks
// of queries in order, and sums dk and dv in memory of its own. Where the heads
// are too few for the threads, several parts take turns at a head's blocks, and
// their sums are added afterwards.
type backward[T float] struct {
	problem[T]
	parts, threads int
	ones           []T

	dot, differentiate, add, write rowwise.Kernel

	outGradRows, outGrads, scoreGrads, queryGrads region
	lses, deltas                                  region

	biasPass
}

func planBackward[T float](m *host.Machine, d op.Attention, onTiles bool) *backend.Plan {
	g := &backward[T]{problem: newProblem[T](m, d, onTiles), parts: 1, threads: m.Threads}
	heads, slots := d.Batch*d.KVHeads, m.Threads
	for g.parts < d.Group()*g.blocks/g.perTile() && heads*g.parts%m.Threads != 0 && heads*g.parts < 4*m.Threads {
		g.parts++
		slots = heads * g.parts
	}
	g.ones = filled(T(1), max(g.width, g.wideWidth, blockQueries))
	g.outGradRows, g.outGrads = g.reserve(blockQueries, g.wideWidth), g.reserve(d.ValueDim, blockQueries)
	g.scoreGrads, g.queryGrads = g.reserve(blockKeys, blockQueries), g.reserve(d.Dim, blockQueries)
	g.lses, g.deltas = g.perQuery(), g.perQuery()
	if d.HasBiasGrad() {
		g.planBiasPass(m.ISA)
	}
	g.reserveCareful()
	g.compile(m.ISA)

	part, join, sumBias := g.part, g.join, g.sumBias
	return &backend.Plan{
		Workspace: (m.Threads*g.workerElements + slots*g.slotElements()) * g.size,
		Run: func(s backend.Stream, call *backend.Call) error {
			if host.For(s, heads*g.parts, part, call, 0); g.parts > 1 {
				host.For(s, heads*op.CeilDiv(g.Keys, joinKeys), join, call, 0)
			}
			if g.biasTasks > 0 {
				host.For(s, g.biasTasks, sumBias, call, 0)
			}
			return nil
		},
	}
}

func (g *backward[T]) compile(isa host.ISA) {
	b := rowwise.New(isa, g.Type)
	g.dot = b.Sum(b.Wide().Mul(b.Dense(g.Type))).Compile()

	b = rowwise.New(isa, g.Type)
	weight := b.Wide().Sub(b.Wide()).Then(expr.OpExp)
	g.differentiate = b.Keep(weight, weight.Mul(b.Wide().Sub(b.Wide()))).Compile()

	b = rowwise.New(isa, g.Type)
	g.add = b.Keep(b.Wide().Add(b.Wide())).Compile()

	b = rowwise.New(isa, g.Type)
	g.write = b.Store(g.Type, b.Wide().Mul(expr.Scalar(0))).Compile()
}

func (g *backward[T]) slotElements() int { return op.RoundUp(g.Keys*(g.width+g.wideWidth), 16) }

// slot returns the memory in which a task sums dk and dv.
func (g *backward[T]) slot(call *backend.Call, i int) (keyGrads, valueGrads []T) {
	start := g.threads*g.workerElements + i*g.slotElements()
	both := backend.Slice[T](call.Workspace, start+g.slotElements())[start:]
	return both[:g.Keys*g.width], both[g.Keys*g.width:]
}

func (g *backward[T]) part(call *backend.Call, _, worker, task int) {
	slot := task
	if g.parts == 1 {
		slot = worker
	}
	if !g.sumPart(call, worker, task, slot, false) {
		g.sumPart(call, worker, task, slot, true)
	}
	if g.parts == 1 {
		g.writeKeys(call, task, slot, 0, g.Keys)
	}
}

// sumPart takes a task's blocks. Unless it is careful, it gives up at the first sign of a value
// that is not finite. One in q shows there, and any other that meets a hidden pair shows in dq.
func (g *backward[T]) sumPart(call *backend.Call, worker, task, slot int, careful bool) (finished bool) {
	head, blocks := task/g.parts, g.Group()*g.blocks
	keyGrads, valueGrads := g.slot(call, slot)
	clear(keyGrads)
	clear(valueGrads)
	for i := task % g.parts; i < blocks; i += g.parts {
		b := g.blockAt(call, worker, head*blocks+i)
		b.careful = careful
		if g.load(&b); !careful && !b.allFinite(g.queryRows, g.Dim) {
			return false
		}
		if g.propagate(&b, keyGrads, valueGrads); !careful && !b.allFinite(g.queryRows, g.Dim) {
			return false
		}
	}
	return true
}

func (g *backward[T]) load(b *block[T]) {
	b.loadQueries()
	g.widen.Run(b.count, g.ValueDim, b.own(op.AttentionOutGrad, g.OutGrad), b.at(g.outGradRows, 0))
	if b.onTiles() {
		b.packColumns(g.tiles.outGrads, byToken(b.own(op.AttentionOutGrad, g.OutGrad), b.count, g.ValueDim))
	} else {
		b.transpose(g.transposeValued, g.outGradRows, g.outGrads)
	}
	g.dot.Run(b.count, g.ValueDim, b.at(g.outGradRows, 0), b.own(op.AttentionOut, g.Out), rowwise.Of(b.lanesOf(g.deltas), 1))
	lses := b.lanesOf(g.lses)
	for i, lse := range b.ownValues(op.AttentionLSE) {
		if lses[i] = lse; lse == T(math.Inf(-1)) { // Taking +Inf from the scores gives weights of 0.
			lses[i] = -lse
		}
	}
}

// differentiateSpan has a kernel turn a span's scores into p, and leave ds in scoreGrads.
func (g *backward[T]) differentiateSpan(b *block[T], s *span, differentiate rowwise.Kernel) {
	queries, weights, scoreGrads := b.count-s.lane, b.at(g.scores, s.lane), b.at(g.scoreGrads, s.lane)
	if b.onTiles() {
		b.scoreOnTiles(s, g.scoreGrads, s.values, g.tiles.outGrads, g.ValueDim)
	} else {
		g.multiply(scoreGrads, nil, asRows(s.values, g.size), b.at(g.outGrads, s.lane), s.count, queries, g.ValueDim)
	}
	if g.Dropout {
		b.drawKept(s)
		b.drop(s, g.scoreGrads)
	}
	differentiate.Run(s.count, queries, weights, b.at(g.lses, s.lane), scoreGrads, b.at(g.deltas, s.lane), weights, scoreGrads)
}

// propagate writes a block's dq, which it also leaves unscaled in queryRows, and adds its share to dk and dv.
func (g *backward[T]) propagate(b *block[T], keyGrads, valueGrads []T) {
	ones := unsafe.Pointer(&g.ones[0])
	var s span
	var keep unsafe.Pointer
	for ; b.next(&s); keep = ones {
		if g.differentiateSpan(b, &s, g.differentiate); g.Dropout {
			b.drop(&s, g.scores)
		}
		if b.careful {
			b.clearHidden(&s, g.scores)
			b.clearHidden(&s, g.scoreGrads)
		}
		b.mixKeys(&s, g.queryGrads, keep, g.scoreGrads, s.keys)
		if b.onTiles() {
			b.mixQueriesOnTiles(&s, rowwise.Of(keyGrads[s.first*g.width:], g.width), g.scoreGrads, b.own(op.AttentionQ, g.Q), g.Dim)
			b.mixQueriesOnTiles(&s, rowwise.Of(valueGrads[s.first*g.wideWidth:], g.wideWidth), g.scores, b.own(op.AttentionOutGrad, g.OutGrad), g.ValueDim)
			continue
		}
		b.mixQueries(&s, keyGrads[s.first*g.width:], ones, g.scoreGrads, g.queryRows, g.Dim)
		b.mixQueries(&s, valueGrads[s.first*g.wideWidth:], ones, g.scores, g.outGradRows, g.ValueDim)
	}
	if s.first == 0 {
		clear(b.slice(g.queryGrads))
	}
	g.untranspose.Run(b.count, g.Dim, rowwise.Of(b.slice(g.queryGrads), 1), b.at(g.queryRows, 0))
	g.write.RunWith(b.call.Scalars[0], b.count, g.Dim, b.at(g.queryRows, 0), b.own(op.AttentionQGrad, g.QGrad))
}

// joinKeys is the number of keys whose parts a task adds up.
const joinKeys = 256

func (g *backward[T]) join(call *backend.Call, _, _, task int) {
	pieces := op.CeilDiv(g.Keys, joinKeys)
	head, first := task/pieces, task%pieces*joinKeys
	count := min(joinKeys, g.Keys-first)
	keySums, valueSums := g.slotRows(call, head*g.parts, first)
	for part := 1; part < g.parts; part++ {
		keyGrads, valueGrads := g.slotRows(call, head*g.parts+part, first)
		g.add.Run(count, g.Dim, keySums, keyGrads, keySums)
		g.add.Run(count, g.ValueDim, valueSums, valueGrads, valueSums)
	}
	g.writeKeys(call, head, head*g.parts, first, count)
}

func (g *backward[T]) slotRows(call *backend.Call, slot, first int) (keyGrads, valueGrads rowwise.Rows) {
	keys, values := g.slot(call, slot)
	return rowwise.Of(keys[first*g.width:], g.width), rowwise.Of(values[first*g.wideWidth:], g.wideWidth)
}

// writeKeys stores some keys' dk and dv. The scale came into dk with the queries, unless they were packed for the matrix unit.
func (g *backward[T]) writeKeys(call *backend.Call, head, slot, first, count int) {
	keyGrads, valueGrads := g.slotRows(call, slot, first)
	batch, head := head/g.KVHeads, head%g.KVHeads
	scale := 1.0
	if g.tiles != nil {
		scale = call.Scalars[0]
	}
	g.write.RunWith(scale, count, g.Dim, keyGrads, g.tokens(call, op.AttentionKGrad, g.KGrad, batch, head, first))
	g.write.RunWith(1, count, g.ValueDim, valueGrads, g.tokens(call, op.AttentionVGrad, g.VGrad, batch, head, first))
}
