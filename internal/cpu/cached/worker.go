package cached

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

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
