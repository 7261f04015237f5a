// Package cached computes attention over a cache of keys and values on the CPU.
//
// The heads that share a key head are its queries, token after token, so each key is read once for all of them.
// A few queries lie in rows, and meet the cache as it streams from memory (rows.go). Many lie along the vectors'
// lanes, and meet it in small matrix products (lanes.go). The counts choose between the two as a call runs.
package cached

import (
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/attention"
	"github.com/tenon/tenon/internal/cpu/host"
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
