package cached

import (
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/op"
)

const (
	// rowSpan is the most keys in one step of the softmax.
	rowSpan = 256
	// pieceBytes bounds the rows that one round of kernels reads, while it prefetches the next such piece.
	pieceBytes = 16 << 10
)

// A rowPlan is the part of a plan for queries that lie in rows.
type rowPlan struct {
	readers *readers
	// inPlace says that the kernels read the cache itself. For other types and odd widths they read a staged copy.
	inPlace                bool
	elementSize, pieceKeys int // of what they read
}

func (p *plan) planRows() {
	p.rowPlan = rowPlan{readers: p.single, elementSize: 4, pieceKeys: laneSpan}
	if p.Width == p.width && (p.CacheType == op.Float32 || p.CacheType == op.Float16 && p.half != nil) {
		if p.inPlace, p.elementSize = true, p.CacheType.Size(); p.CacheType == op.Float16 {
			p.readers = p.half
		}
		for p.pieceKeys = 16; 2*p.pieceKeys*p.Width*p.elementSize <= pieceBytes; {
			p.pieceKeys *= 2
		}
	}
}

// attendInRows is attend for a few queries. Each has a row of scores, and a vector for its peak and for its total.
func (w *worker) attendInRows(result *partial, tokens, keys span) {
	queries := tokens.len() * w.group
	peaks, totals := w.memory[w.peaks:][:queries*w.lanes], w.memory[w.totals:][:queries*w.lanes]
	fill(peaks, lowestPeak)
	clear(totals)
	clear(result.sums[:queries*w.width])
	if w.Width < w.width { // The spare lanes must add nothing to the scores.
		clear(w.memory[w.queries:][:queries*fixedRow])
		clear(w.memory[w.stage:][:2*laneSpan*w.stageRow()])
	}
	w.loadQueries(w.memory[w.queries:], fixedRow, tokens)
	for first := keys.first; first < keys.end; {
		step := span{first, min((first/rowSpan+1)*rowSpan, keys.end)}
		next := w.scoreRows(queries, step)
		w.weighScoreRows(tokens, step)
		if first = step.end; first < keys.end {
			next, _ = w.piece(op.CachedKeys, first)
		}
		w.mixRows(result.sums, queries, step, next.First)
	}
	for q := range queries {
		result.peaks[q], result.totals[q] = peaks[q*w.lanes], 0
		for _, total := range totals[q*w.lanes:][:w.lanes] {
			result.totals[q] += total
		}
	}
}

// readPiece returns the first piece of the keys or values at some positions, and its length. It also returns
// the memory to prefetch meanwhile: the piece after it or, if there is none, last.
func (w *worker) readPiece(operand int, positions span, last unsafe.Pointer) (rows rowwise.Rows, count int, ahead unsafe.Pointer) {
	rows, count = w.piece(operand, positions.first)
	if count, ahead = min(count, w.pieceKeys, positions.len()), last; count < positions.len() {
		next, _ := w.piece(operand, positions.first+count)
		ahead = next.First
	}
	if !w.inPlace {
		rows = w.stageRows(operand, span{positions.first, positions.first + count})
	}
	return rows, count, ahead
}

// scoreRows returns the first of the step's values, which it has prefetched.
func (w *worker) scoreRows(queries int, step span) rowwise.Rows {
	values, _ := w.piece(op.CachedValues, step.first)
	tiles := op.CeilDiv(queries, tileQueries)
	for position := step.first; position < step.end; {
		keys, count, ahead := w.readPiece(op.CachedKeys, span{position, step.end}, values.First)
		for tile, q := 0, 0; tile < tiles; tile++ {
			height := (queries - q) / (tiles - tile)
			score, scores := w.readers[height-1].score, w.memory[w.scores+q*fixedRow+position-step.first:]
			s := scoring{
				queries: unsafe.Pointer(&w.memory[w.queries+q*fixedRow]), keys: keys.First, scores: unsafe.Pointer(&scores[0]),
				keyRow: keys.Step, vectors: w.width / w.lanes, quads: count / 4,
			}
			s.ahead, s.aheadStep = uintptr(ahead)+uintptr(tile*count*keys.Step/tiles), op.CeilDiv(4*w.lanes*w.elementSize, tiles)
			if s.quads > 0 {
				score(s)
			}
			// Each key that is left makes a quad with itself, and the next one overwrites the spare scores.
			s.keyRow, s.quads, s.aheadStep = 0, 1, 0
			for key := count &^ 3; key < count; key++ {
				s.keys, s.scores = unsafe.Add(keys.First, key*keys.Step), unsafe.Pointer(&scores[key])
				score(s)
			}
			q += height
		}
		position += count
	}
	return values
}

// weighScoreRows turns a step's scores into weights.
func (w *worker) weighScoreRows(tokens, step span) {
	scores, queries, quads := w.memory[w.scores:], tokens.len()*w.group, op.CeilDiv(step.len(), 4*w.lanes)
	if w.SoftCap > 0 {
		w.capScores.Run(queries, step.len(), rowwise.Of(scores, fixedRow), rowwise.Of(scores, fixedRow))
	}
	for token := tokens.first; token < tokens.end; token++ {
		seen := w.seenBy(span{token, token + 1}).within(step)
		for i := range w.group {
			row := scores[((token-tokens.first)*w.group+i)*fixedRow:][:4*quads*w.lanes]
			fill(row[:min(seen.first-step.first, len(row))], hiddenScore)
			fill(row[max(seen.end-step.first, 0):], hiddenScore)
		}
	}
	w.weighRows(w.weighing(0, 4*w.lanes, 4*fixedRow, quads, queries))
}

// weighing describes a step of the softmax on the worker's scores, whose peaks and totals start so many floats in.
func (w *worker) weighing(state, rowStep, columnStep, quads, columns int) weighing {
	at := func(i int) unsafe.Pointer { return unsafe.Pointer(&w.memory[i]) }
	return weighing{at(w.scores), at(w.peaks + state), at(w.totals + state), at(w.shrinks + state), unsafe.Pointer(&powerConstants), rowStep, columnStep, quads, columns}
}

// mixRows shrinks the sums, and adds a step's weighted values. At the end it prefetches from next.
func (w *worker) mixRows(sums []float32, queries int, step span, next unsafe.Pointer) {
	tiles, vectors, vectorBytes := op.CeilDiv(queries, tileQueries), w.width/w.lanes, w.lanes*w.elementSize
	for position := step.first; position < step.end; {
		values, count, ahead := w.readPiece(op.CachedValues, span{position, step.end}, next)
		m := mixing{keep: unsafe.Pointer(&ones[0]), ahead: uintptr(ahead), valueRow: values.Step, sumRow: 4 * w.width, keys: count}
		for tile, q := 0, 0; tile < tiles; tile++ {
			height := (queries - q) / (tiles - tile)
			if m.weights = unsafe.Pointer(&w.memory[w.scores+q*fixedRow+position-step.first]); position == step.first {
				m.keep = unsafe.Pointer(&w.memory[w.shrinks+q*w.lanes])
			}
			vector := 0
			for i, mix := range &w.readers[height-1].mix {
				for taken := 4 >> i; mix != nil && vector+taken <= vectors; vector += taken {
					m.values, m.sums = unsafe.Add(values.First, vector*vectorBytes), unsafe.Pointer(&sums[q*w.width+vector*w.lanes])
					m.aheadStep = op.CeilDiv(taken*vectorBytes, tiles)
					mix(m)
					m.ahead += uintptr(count * m.aheadStep)
				}
			}
			q += height
		}
		position += count
	}
}
