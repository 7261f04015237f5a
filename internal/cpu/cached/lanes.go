package cached

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

// laneSpan is the most keys in one step of the softmax. It is a multiple of the rows of both a product's tile and a quad.
const laneSpan = 96

// attendInLanes is attend for many queries. They lie in panels as wide as a product's tile, with a lane for each query
// and a row for each feature. A panel's scores have a row for each key, so the softmax never sums across a vector.
func (w *worker) attendInLanes(result *partial, tokens, keys span) {
	queries, panel := tokens.len()*w.group, w.multiplier.Columns()
	lanes, heads := op.RoundUp(queries, panel), w.memory[w.heads:]
	fill(w.memory[w.peaks:][:lanes], lowestPeak)
	clear(w.memory[w.totals:][:lanes])
	clear(w.memory[w.mix:][:lanes*w.Width])
	if queries < lanes { // Stray denormals in the spare lanes would slow the products down.
		clear(w.memory[w.queries:][(lanes-panel)*w.Width : lanes*w.Width])
	}
	w.loadQueries(heads, w.width, tokens)
	for q := 0; q < queries; q += panel {
		w.intoLanes.Run(w.Width, min(panel, queries-q), rowwise.Of(heads[q*w.width:], 1), rowwise.Of(w.memory[w.queries+q*w.Width:], panel))
	}
	for first := keys.first; first < keys.end; first += laneSpan {
		step := span{first, min(first+laneSpan, keys.end)}
		stagedKeys, stagedValues := w.stageRows(op.CachedKeys, step), w.stageRows(op.CachedValues, step)
		for q := 0; q < queries; q += panel {
			w.attendInPanel(tokens.first, span{q, min(q+panel, queries)}, step, stagedKeys, stagedValues)
		}
	}
	for q := 0; q < queries; q += panel {
		w.intoRows.Run(min(panel, queries-q), w.Width, rowwise.Of(w.memory[w.mix+q*w.Width:], 1), rowwise.Of(result.sums[q*w.width:], w.width))
	}
	copy(result.peaks, w.memory[w.peaks:][:queries])
	copy(result.totals, w.memory[w.totals:][:queries])
}

// attendInPanel takes one step for one panel's queries, which are counted from those of the block's first token.
func (w *worker) attendInPanel(firstToken int, queries, step span, keys, values rowwise.Rows) {
	tokens := span{firstToken + queries.first/w.group, firstToken + (queries.end-1)/w.group + 1}
	seen := w.seenBy(tokens).within(step)
	if seen.len() <= 0 {
		return
	}
	panel, skipped, quads := w.multiplier.Columns(), (seen.first-step.first)*keys.Step, op.CeilDiv(seen.len(), 4)
	scores := w.memory[w.scores:][:4*quads*panel]
	rows := rowwise.Of(scores, panel)
	w.multiplier.Multiply(rows, shifted(keys, skipped), rowwise.Of(w.memory[w.queries+queries.first*w.Width:], panel), seen.len(), queries.len(), w.Width)
	if w.SoftCap > 0 {
		w.capScores.Run(seen.len(), queries.len(), rows, rows)
	}

	// firstLane returns the first lane of the token at a position.
	firstLane := func(position int) int { return (position-w.length-firstToken)*w.group - queries.first }
	for key := max(seen.first, w.length+tokens.first+1); key < seen.end; key++ {
		fill(scores[(key-seen.first)*panel:][:firstLane(key)], hiddenScore)
	}
	for key := seen.first; key < min(seen.end, w.FirstSeen(w.length+tokens.end-1)); key++ {
		fill(scores[(key-seen.first)*panel:][firstLane(key+w.Window):panel], hiddenScore)
	}
	fill(scores[seen.len()*panel:], hiddenScore)

	w.weighLanes(w.weighing(queries.first, 4*panel, 4*w.lanes, quads, op.CeilDiv(queries.len(), w.lanes)))
	sums, shrinks := rowwise.Of(w.memory[w.mix+queries.first*w.Width:], panel), unsafe.Pointer(&w.memory[w.shrinks+queries.first])
	w.multiplier.AddTransposed(sums, shrinks, shifted(values, skipped), rows, w.Width, queries.len(), seen.len())
}
