// Package cached computes attention over a cache of keys and values on the CPU.
//
// The heads that share a key head are its queries, token after token, so each key is read once for all of them.
// A few queries lie in rows, and meet the cache as it streams from memory (rows.go). Many lie along the vectors'
// lanes, and meet it in small matrix products (lanes.go). The counts choose between the two as a call runs.
package cached

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/attention"
	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// Register adds the algorithms to a machine.
func Register(m *host.Machine) {
	m.Register(op.FamilyCachedAttention, backend.For("paged", func(d op.CachedAttention) (*backend.Plan, error) {
		p := newPlan(m, d)
		return &backend.Plan{Workspace: 4 * (p.sharedFloats + m.Threads*p.workerFloats), Run: p.run}, nil
	}))
}

const (
	// mostRowQueries is the most queries of several tokens that lie in rows.
	mostRowQueries = 16
	// A block has about so many queries. Larger ones copy the keys less often, and smaller ones are easier to share out.
	smallBlock, largeBlock = 64, 192
	// leastSharedWork is the work that is worth a second thread, and leastPartWork that of a part of a block's keys.
	leastSharedWork, leastPartWork = 1 << 15, 1 << 16
)

// A plan cuts each sequence's new tokens into blocks. A task is one block and one key head or, for a sequence of one
// block, a part of that block's keys. The last part to finish merges them, always in the same order.
type plan struct {
	op.CachedAttention
	*kernels
	steps
	multiplier attention.Multiplier
	task       host.Task

	group       int // the heads that share a key head
	width       int // Width in whole vectors
	blockTokens int
	mostParts   int
	slots       int // the tasks of a sequence and a key head, of which some may have no work

	// The workspace starts with a record for each sequence and key head: a counter, and a partial for each part.
	partialFloats, recordFloats, sharedFloats int
	// Then each worker has so many floats, with these at fixed places in them.
	workerFloats                                 int
	ownPartial, heads, factors, stage            int
	queries, scores, peaks, totals, shrinks, mix int
	rowPlan
}

// A partial is the state of some queries' softmax after some keys: the peak of each query's scores, the total
// of its weights, and a row with its weighted sum of values.
type partial struct{ peaks, totals, sums []float32 }

// lineFloats is the floats in a cache line.
const lineFloats = 16

func newPlan(m *host.Machine, d op.CachedAttention) *plan {
	p := &plan{CachedAttention: d, kernels: chooseKernels(m.ISA), multiplier: attention.NewMultiplier(m.ISA), group: d.Heads / d.KeyHeads, mostParts: 1}
	p.task, p.width, p.steps = p.runTask, op.RoundUp(d.Width, p.lanes), compileSteps(m.ISA, &d)
	block := smallBlock
	if d.Sequences*d.Tokens*d.Heads >= 8*m.Threads*largeBlock {
		block = largeBlock
	}
	p.blockTokens = min(max(block/p.group, 1), d.Tokens)
	if d.Sequences*d.KeyHeads < 8*m.Threads {
		for p.mostParts*d.KeyHeads%m.Threads != 0 {
			p.mostParts++
		}
	}
	p.slots = max(p.mostParts, op.CeilDiv(d.Tokens, p.blockTokens))

	queries := op.RoundUp(p.blockTokens*p.group, lineFloats)
	if p.partialFloats = queries * (2 + p.width); p.mostParts > 1 {
		p.recordFloats = lineFloats + p.mostParts*p.partialFloats
		p.sharedFloats = d.Sequences * d.KeyHeads * p.recordFloats
	}
	p.reserveWorkerMemory(queries)
	p.planRows()
	p.compileTransposes(m.ISA, p.width, p.multiplier.Columns())
	return p
}

func (p *plan) reserveWorkerMemory(queries int) {
	reserve := func(floats int) int {
		p.workerFloats += op.RoundUp(floats, lineFloats)
		return p.workerFloats - op.RoundUp(floats, lineFloats)
	}
	rows, panel := max(min(mostRowQueries, queries), p.group), p.multiplier.Columns()
	lanes := op.RoundUp(queries, panel)
	p.ownPartial, p.heads, p.factors = reserve(p.partialFloats), reserve(queries*p.width), reserve(queries)
	p.stage = reserve(2 * laneSpan * p.stageRow())
	p.queries, p.scores, p.mix = reserve(max(rows*fixedRow, lanes*p.Width)), reserve(max(rows*fixedRow, laneSpan*panel)), reserve(lanes*p.Width)
	states := max(rows*p.lanes, lanes)
	p.peaks, p.totals, p.shrinks = reserve(states), reserve(states), reserve(states)
}

// A sequence is what a call's count, length and table say of one.
type sequence struct {
	count, length int
	table         []int32
}

func (p *plan) sequenceAt(call *backend.Call, i int) sequence {
	s := sequence{p.Tokens, int(*(*int32)(call.Args[op.CachedLengths].Add(4 * i).Host())), nil}
	if p.HasCounts {
		s.count = int(*(*int32)(call.Args[op.CachedCounts].Add(4 * i).Host()))
	}
	s.table = backend.Slice[int32](call.Args[op.CachedTable].Add(4*i*p.TableLength), p.TableLength)
	return s
}

// work estimates a sequence's cost for one key head, in multiply-adds. Reading a key costs as much as a few queries do.
func (p *plan) work(s *sequence) int {
	if s.count == 0 {
		return 0
	}
	return (s.length + s.count - p.FirstSeen(s.length)) * (s.count*p.group + 4) * 2 * p.width
}

// The phases of a call. Only sequences of several blocks need the first; the others write their new rows as they attend.
const (
	writing = iota
	attending
)

func (p *plan) run(stream backend.Stream, call *backend.Call) error {
	work, first := 0, attending
	for i := range p.Sequences {
		s := p.sequenceAt(call, i)
		if err := p.CheckSequence(s.count, s.length, s.table); err != nil {
			return err
		}
		if work += p.KeyHeads * p.work(&s); s.count > p.blockTokens {
			first = writing
		}
		if p.parts(&s) > 1 {
			for keyHead := range p.KeyHeads {
				*p.unfinished(call, i, keyHead) = int32(p.parts(&s))
			}
		}
	}
	tasks := p.Sequences * p.KeyHeads * p.slots
	for phase := first; phase <= attending; phase++ {
		if work >= leastSharedWork {
			host.For(stream, tasks, p.task, call, phase)
			continue
		}
		for task := range tasks {
			p.runTask(call, phase, 0, task)
		}
	}
	return nil
}

// parts is the number of parts into which a sequence's keys are cut. They cut only the old keys, so that the last has all the new ones.
func (p *plan) parts(s *sequence) int {
	if s.count > p.blockTokens {
		return 1
	}
	return max(min(p.mostParts, p.work(s)/leastPartWork, (s.length-p.FirstSeen(s.length))/(2*partAlign)), 1)
}

// partAlign is a number of positions of which parts start at a multiple, so that they have whole tiles of keys.
const partAlign = 16

func (p *plan) record(call *backend.Call, sequence, keyHead int) unsafe.Pointer {
	return call.Workspace.Add(4 * (sequence*p.KeyHeads + keyHead) * p.recordFloats).Host()
}

// unfinished points to the count of the parts that a sequence and a key head still wait for.
func (p *plan) unfinished(call *backend.Call, sequence, keyHead int) *int32 {
	return (*int32)(p.record(call, sequence, keyHead))
}

// A worker has one sequence and one key head in hand.
type worker struct {
	*plan
	sequence
	call           *backend.Call
	memory         []float32
	index, keyHead int // index is the sequence's
}

// A span is the numbers from first up to end: new tokens of a sequence, or positions in it.
type span struct{ first, end int }

func (s span) len() int { return s.end - s.first }

func (s span) within(t span) span { return span{max(s.first, t.first), min(s.end, t.end)} }

// seenBy returns the positions that any of some new tokens sees.
func (w *worker) seenBy(tokens span) span {
	return span{w.FirstSeen(w.length + tokens.first), w.length + tokens.end}
}

func (p *plan) runTask(call *backend.Call, phase, thread, task int) {
	unit, slot := task/p.slots, task%p.slots
	w := worker{plan: p, call: call, index: unit / p.KeyHeads, keyHead: unit % p.KeyHeads}
	w.sequence = p.sequenceAt(call, w.index)
	w.memory = backend.Slice[float32](call.Workspace.Add(4*(p.sharedFloats+thread*p.workerFloats)), p.workerFloats)
	if phase == attending && slot == 0 && w.count < p.Tokens {
		w.clearPadding()
	}
	if w.count <= p.blockTokens {
		if parts := p.parts(&w.sequence); phase == attending && slot < parts && w.count > 0 {
			w.attendToPart(slot, parts)
		}
		return
	}
	// Later blocks see more keys. They go first, so that the threads finish close together.
	block := op.CeilDiv(w.count, p.blockTokens) - 1 - slot
	switch tokens := (span{block * p.blockTokens, min((block+1)*p.blockTokens, w.count)}); {
	case block < 0:
	case phase == writing:
		w.writeCache(tokens)
	default:
		result := p.partialAt(unsafe.Pointer(&w.memory[p.ownPartial]))
		w.attend(&result, tokens, w.seenBy(tokens))
		w.writeResult(&result, tokens)
	}
}

func (p *plan) partialAt(at unsafe.Pointer) partial {
	memory, queries := floats(at, 0, p.partialFloats), p.partialFloats/(2+p.width)
	return partial{memory[:queries], memory[queries : 2*queries], memory[2*queries:]}
}

func (w *worker) sharedPartial(part int) partial {
	return w.partialAt(unsafe.Add(w.record(w.call, w.index, w.keyHead), 4*(lineFloats+part*w.partialFloats)))
}

// partKeys returns the positions of one part.
func (w *worker) partKeys(part, parts int) span {
	keys := w.seenBy(span{0, w.count})
	start := func(part int) int { return (keys.first + (w.length-keys.first)*part/parts) / partAlign * partAlign }
	if part == parts-1 {
		return keys.within(span{start(part), keys.end})
	}
	return keys.within(span{start(part), start(part + 1)})
}

// fetchStart prefetches some bytes of the keys or the values, from a position on.
func (w *worker) fetchStart(operand, position, bytes int) {
	rows, _ := w.piece(operand, position)
	w.fetch(fetching{rows.First, op.CeilDiv(bytes, 4*lineFloats)})
}

func (w *worker) attendToPart(part, parts int) {
	tokens := span{0, w.count}
	keys := w.partKeys(part, parts)
	w.fetchStart(op.CachedKeys, keys.first, 1024) // These lines arrive while the heads are prepared.
	if part == parts-1 {
		w.fetchStart(op.CachedKeys, w.length, w.Width*w.CacheType.Size())
		w.fetchStart(op.CachedValues, w.length, w.Width*w.CacheType.Size())
		w.writeCache(tokens)
	}
	if parts == 1 {
		result := w.partialAt(unsafe.Pointer(&w.memory[w.ownPartial]))
		w.attend(&result, tokens, keys)
		w.writeResult(&result, tokens)
		return
	}
	result := w.sharedPartial(part)
	w.attend(&result, tokens, keys)
	if atomic.AddInt32(w.unfinished(w.call, w.index, w.keyHead), -1) == 0 {
		result = w.sharedPartial(0)
		for part := 1; part < parts; part++ {
			w.merge(&result, w.sharedPartial(part), w.count*w.group)
		}
		w.writeResult(&result, tokens)
	}
}

// attend sets a partial to that of some tokens over those of some keys that each sees.
func (w *worker) attend(result *partial, tokens, keys span) {
	queries := tokens.len() * w.group
	if queries <= max(mostRowQueries, w.group) {
		w.attendInRows(result, tokens, keys)
	} else {
		w.attendInLanes(result, tokens, keys)
	}
	if tokens.len() == 1 || w.allFinite(result.sums, queries) {
		return
	}
	// A hidden value has the weight 0, but would still pass on a NaN or an infinity. A lone token meets no hidden values.
	for token := tokens.first; token < tokens.end; token++ {
		query, one := (token-tokens.first)*w.group, span{token, token + 1}
		w.attendInRows(&partial{result.peaks[query:], result.totals[query:], result.sums[query*w.width:]}, one, keys.within(w.seenBy(one)))
	}
}

func (w *worker) allFinite(sums []float32, queries int) bool {
	checksums := w.memory[w.factors:][:queries]
	w.checksum.Run(queries, w.Width, rowwise.Of(sums, w.width), rowwise.Of(checksums, 1))
	for _, sum := range checksums {
		if sum-sum != 0 {
			return false
		}
	}
	return true
}

// merge adds another partial to the result, and uses it up.
func (w *worker) merge(result *partial, other partial, queries int) {
	shrinks := w.memory[w.factors:][:queries]
	for q := range shrinks {
		peak := max(result.peaks[q], other.peaks[q])
		shrinks[q], other.peaks[q] = powerOfTwo(result.peaks[q]-peak), powerOfTwo(other.peaks[q]-peak)
		result.peaks[q], result.totals[q] = peak, result.totals[q]*shrinks[q]+other.totals[q]*other.peaks[q]
	}
	sums := rowwise.Of(result.sums, w.width)
	w.blend.Run(queries, w.Width, sums, rowwise.Of(shrinks, 1), rowwise.Of(other.sums, w.width), rowwise.Of(other.peaks, 1), sums)
}

// lowestPeak is where the peaks start. As it is finite, a hidden score of −Inf weighs 0, and not NaN.
const lowestPeak = -math.MaxFloat32

var hiddenScore = float32(math.Inf(-1))
