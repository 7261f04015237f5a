package attention

import (
	"math"
	"math/bits"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A forward pass weighs each span by exp(score − peak), with the highest score so
// far as the peak, and shrinks what it has summed when the peak rises.
type forward[T float] struct {
	problem[T]
	tileBlocks, threads int
	// lowest is where the peaks start. As it is finite, a hidden score weighs 0, and not NaN.
	lowest []T

	raise, weigh, merge, conclude, correct, write rowwise.Kernel
	weigher                                       func(weighing) // does the work of raise and weigh, unless it is nil

	sums, outRows                           region
	peak, oldPeak, total, spanTotal, shrink region
}

func planForward[T float](m *host.Machine, d op.Attention, onTiles bool) *backend.Plan {
	f := &forward[T]{problem: newProblem[T](m, headsAsQueries(d), onTiles)}
	f.threads = m.Threads
	f.dropout.rowLength = d.Keys // headsAsQueries leaves out the keys that no query sees.
	lowest := -math.MaxFloat32
	if d.Type == op.Float64 {
		lowest = -math.MaxFloat64
	}
	f.tileBlocks, f.lowest = f.perTile(), filled(T(lowest), blockQueries)
	f.sums, f.outRows = f.reserve(d.ValueDim, blockQueries), f.reserve(blockQueries, f.wideWidth)
	f.peak, f.oldPeak, f.total, f.spanTotal, f.shrink = f.perQuery(), f.perQuery(), f.perQuery(), f.perQuery(), f.perQuery()
	f.reserveCareful()
	f.compile(m.ISA)
	f.weigher = chooseWeigher(m.ISA, d.Type.Wide())
	f.weigherScales = f.weigher != nil && d.Plain && d.MaskType == op.Invalid

	tiles, task := op.CeilDiv(f.Batch*f.Heads*f.blocks, f.tileBlocks), f.tile
	return &backend.Plan{Workspace: m.Threads * f.workerElements * f.size, Run: func(s backend.Stream, call *backend.Call) error {
		host.For(s, tiles, task, call, 0)
		return nil
	}}
}

// headsAsQueries restates a single query as one for each head of a group, so
// that they share the lanes and one reading of their keys.
func headsAsQueries(d op.Attention) op.Attention {
	group := d.Group()
	if d.Queries > 1 || group == 1 {
		return d
	}
	d.Keys, d.Causal, d.Offset = d.Visible(0), false, 0
	d.Heads, d.Queries = d.KVHeads, group
	d.Q.Head, d.Q.Token = d.Q.Head*group, d.Q.Head
	d.Out.Head, d.Out.Token = d.Out.Head*group, d.Out.Head
	d.MaskStrides[1], d.MaskStrides[2] = d.MaskStrides[1]*group, d.MaskStrides[1]
	d.BiasStrides[1], d.BiasStrides[2] = d.BiasStrides[1]*group, d.BiasStrides[1]
	return d
}

func (f *forward[T]) compile(isa host.ISA) {
	zero := expr.Const(0)
	// The peak passes over a NaN, which reaches the result through its weight.
	b := rowwise.New(isa, f.Type)
	score, peak := b.Wide(), b.Wide()
	f.raise = b.Keep(expr.Select(expr.Apply(expr.OpLess, peak, score), score, peak)).Compile()

	b = rowwise.New(isa, f.Type)
	weight := b.Wide().Sub(b.Wide()).Then(expr.OpExp)
	f.weigh = b.Keep(weight, weight.Add(b.Wide())).Compile()

	b = rowwise.New(isa, f.Type)
	oldPeak, peak, total, spanTotal := b.Wide(), b.Wide(), b.Wide(), b.Wide()
	shrink := oldPeak.Sub(peak).Then(expr.OpExp)
	f.merge = b.Keep(peak, total.Mul(shrink).Add(spanTotal), zero, shrink).Compile()

	b = rowwise.New(isa, f.Type)
	peak, total = b.Wide(), b.Wide()
	share := expr.Const(1).Div(total)
	if !f.Plain {
		share = expr.Select(total, share, zero)
	}
	f.conclude = b.Keep(peak.Add(total.Then(expr.OpLog)), share).Compile()

	if f.SaveCorrection {
		b = rowwise.New(isa, f.Type)
		lse, peak, share := b.Wide(), b.Wide(), b.Wide()
		f.correct = b.Keep(expr.Select(share, lse.Sub(peak).Then(expr.OpExp).Mul(share), expr.Const(1))).Compile()
	}

	b = rowwise.New(isa, f.Type)
	f.write = b.Store(f.Type, b.Wide().Mul(b.PerRow())).Compile()
}

func (f *forward[T]) tile(call *backend.Call, _, worker, tile int) {
	for position := tile * f.tileBlocks; position < min((tile+1)*f.tileBlocks, f.Batch*f.Heads*f.blocks); position++ {
		b := f.blockAt(call, worker, position)
		if f.attend(&b); !f.Plain && !b.allFinite(f.outRows, f.ValueDim) {
			b.careful = true
			f.attend(&b)
		} else if f.Guarded {
			f.guard(&b)
		}
		f.finish(&b)
	}
}

// attend leaves a block's weighted sums of values in outRows.
func (f *forward[T]) attend(b *block[T]) {
	copy(b.lanesOf(f.peak), f.lowest)
	copy(b.lanesOf(f.oldPeak), f.lowest)
	clear(b.lanesOf(f.total))
	clear(b.lanesOf(f.spanTotal))
	clear(b.lanesOf(f.shrink))
	b.loadQueries()
	var s span
	for b.next(&s) {
		queries, scores, peak, oldPeak := b.count-s.lane, b.at(f.scores, s.lane), b.at(f.peak, s.lane), b.at(f.oldPeak, s.lane)
		total, spanTotal, shrink := b.at(f.total, s.lane), b.at(f.spanTotal, s.lane), b.at(f.shrink, s.lane)
		if f.weigher != nil {
			f.weighSpan(b, &s)
		} else {
			f.raise.Run(s.count, queries, scores, peak, peak)
			f.weigh.Run(s.count, queries, scores, peak, spanTotal, scores, spanTotal)
		}
		f.merge.Run(1, queries, oldPeak, peak, total, spanTotal, oldPeak, total, spanTotal, shrink)
		for lanes := b.zeroed; lanes != 0; lanes &= lanes - 1 {
			f.zeroWeights(b, bits.TrailingZeros64(lanes), s.count)
		}
		if s.first == 0 {
			shrink.First = nil
		}
		if f.Dropout {
			b.drawKept(&s)
			b.drop(&s, f.scores)
		}
		b.mixKeys(&s, f.sums, shrink.First, f.scores, s.values)
	}
	if s.first == 0 {
		clear(b.slice(f.sums))
	}
	f.untranspose.Run(b.count, f.ValueDim, rowwise.Of(b.slice(f.sums), 1), b.at(f.outRows, 0))
}

// weighSpan runs the weigher on each half of the queries. One prefetches the next span's keys, and the other its values.
func (f *forward[T]) weighSpan(b *block[T], s *span) {
	w, vectors, lane := weighing{keys: s.count, scale: 1}, op.CeilDiv(b.count-s.lane, b.lanes), s.lane
	if f.weigherScales {
		w.scale = float32(b.call.Scalars[0])
	}
	for i, rows := range [...]rowwise.Rows{
		b.tokens(b.call, op.AttentionK, b.K, b.batch, b.head/b.Group(), s.first),
		b.tokens(b.call, op.AttentionV, b.V, b.batch, b.head/b.Group(), s.first),
	} {
		if w.ahead, w.aheadStep = uintptr(rows.First), 0; s.first+s.count < b.Keys {
			w.ahead, w.aheadStep = w.ahead+uintptr(s.count*rows.Step), rows.Step
		}
		if w.vectors = (vectors + 1 - i) / 2; w.vectors > 0 {
			w.scores, w.peaks, w.totals = b.at(f.scores, lane).First, b.at(f.peak, lane).First, b.at(f.spanTotal, lane).First
			f.weigher(w)
			lane += w.vectors * b.lanes
		}
	}
}

// guard computes a block again if some of its queries have weights of NaN, with zeros for those.
func (f *forward[T]) guard(b *block[T]) {
	for lane, total := range b.lanesOf(f.total)[:b.count] {
		if total == 0 || math.IsNaN(float64(total)) {
			b.zeroed |= 1 << lane
		}
	}
	if b.zeroed != 0 {
		f.attend(b)
	}
}

// zeroWeights gives one query weights of 0 for the keys of a span, and a total that leaves its sums as they are.
func (f *forward[T]) zeroWeights(b *block[T], lane, keys int) {
	scores := b.slice(f.scores)
	for key := range keys {
		scores[key*blockQueries+lane] = 0
	}
	b.lanesOf(f.total)[lane], b.lanesOf(f.shrink)[lane] = 1, 1
}

func (f *forward[T]) finish(b *block[T]) {
	out := b.own(op.AttentionOut, f.Out)
	host.WillWrite(f.threads, out.First, b.count, out.Step, f.ValueDim*f.Type.Size())
	// The lse takes the place of the old peak, and the total is inverted in place.
	peak, total, lse := b.at(f.peak, 0), b.at(f.total, 0), b.at(f.oldPeak, 0)
	f.conclude.Run(1, b.count, peak, total, lse, total)
	if f.SaveLSE {
		copy(b.ownValues(op.AttentionLSE), b.lanesOf(f.oldPeak))
	}
	if f.SaveCorrection {
		f.correct.Run(1, b.count, lse, peak, total, rowwise.Of(b.ownValues(op.AttentionCorrection), 0))
	}
	f.write.Run(b.count, f.ValueDim, b.at(f.outRows, 0), rowwise.Of(b.lanesOf(f.total), 1), out)
}
