package attention

import (
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/rowwise"
)

// The products give a hidden pair of a query and a key the weight 0. That leaves the pair
// out unless its token holds a NaN or an infinity, and then the result is NaN. So a pass
// that finds a NaN runs again carefully: its products see only finite features, and the
// others are added one by one, for the pairs that are not hidden.

// carefulRegions are the memory of a careful pass, and of the test for one.
type carefulRegions struct {
	hidden       region // 1 for each hidden pair of a span, laid out as its scores
	finiteTokens region
	checksums    region
}

// reserveCareful comes after all else, so that the memory that is in constant use stays together.
func (p *problem[T]) reserveCareful() {
	p.checksums = p.perQuery()
	p.hidden, p.finiteTokens = p.reserve(blockKeys, blockQueries), p.reserve(max(blockKeys, blockQueries), max(p.width, p.wideWidth))
}

func isFinite[T float](v T) bool { return v-v == 0 }

// allFinite reports whether the first features of the block's rows in a region are finite.
// Its answer may also be no when they are so large that their sum overflows.
func (b *block[T]) allFinite(r region, features int) bool {
	rows := b.count
	if features == r.step {
		rows, features = 1, rows*features
	}
	sums := b.lanesOf(b.checksums)[:rows]
	b.checksum.Run(rows, features, b.at(r, 0), rowwise.Of(sums, 1))
	return !slices.ContainsFunc(sums, func(v T) bool { return !isFinite(v) })
}

// noteHidden records which of a span's scores are −Inf, before they become weights.
func (b *block[T]) noteHidden(s *span) {
	scores, hidden := b.slice(b.scores), b.slice(b.hidden)
	for key := range s.count {
		for at := key*blockQueries + s.lane; at < key*blockQueries+b.count; at++ {
			if hidden[at] = 0; scores[at] == T(math.Inf(-1)) {
				hidden[at] = 1
			}
		}
	}
}

// clearHidden sets the hidden pairs of a region like the scores to 0.
func (b *block[T]) clearHidden(s *span, r region) {
	values, hidden := b.slice(r), b.slice(b.hidden)
	for key := range s.count {
		for at := key*blockQueries + s.lane; at < key*blockQueries+b.count; at++ {
			if hidden[at] != 0 {
				values[at] = 0
			}
		}
	}
}

func rowOf[T float](r rowwise.Rows, row, length int) []T {
	return unsafe.Slice((*T)(unsafe.Add(r.First, row*r.Step)), length)
}

// splitTokens returns a copy of some tokens with zeros for all that is not finite,
// and a bit for each token that differs from its copy.
func (b *block[T]) splitTokens(tokens rowwise.Rows, count, features int) (finite rowwise.Rows, changed uint64) {
	finite = b.at(b.finiteTokens, 0)
	for token := range count {
		to := rowOf[T](finite, token, b.finiteTokens.step)
		clear(to)
		for i, v := range rowOf[T](tokens, token, features) {
			if isFinite(v) {
				to[i] = v
			} else {
				changed |= 1 << token
			}
		}
	}
	return finite, changed
}

// addNonFinite adds a weight times what splitTokens left out of a token, to sums that lie step apart.
func addNonFinite[T float](sums []T, step int, weight T, token []T) {
	for i, v := range token {
		if !isFinite(v) {
			sums[i*step] += weight * v
		}
	}
}

// mixKeys adds weights times a span's keys or values to sums, which has a row for each feature.
// The old sums are first multiplied by keep, or dropped if that is nil.
func (b *block[T]) mixKeys(s *span, sums region, keep unsafe.Pointer, weights region, tokens rowwise.Rows) {
	if b.onTiles() {
		b.mixKeysOnTiles(s, sums, keep, weights, tokens)
		return
	}
	finite, changed := tokens, uint64(0)
	if b.careful {
		finite, changed = b.splitTokens(tokens, s.count, sums.rows)
	}
	b.multiply(b.at(sums, s.lane), keep, asColumns(finite, b.size), b.at(weights, s.lane), sums.rows, b.count-s.lane, s.count)
	for ; changed != 0; changed &= changed - 1 {
		key := bits.TrailingZeros64(changed)
		for query := s.lane; query < b.count; query++ {
			if pair := key*blockQueries + query; b.slice(b.hidden)[pair] == 0 {
				addNonFinite(b.slice(sums)[query:], blockQueries, b.slice(weights)[pair], rowOf[T](tokens, key, sums.rows))
			}
		}
	}
}

// mixQueries adds weights times the block's rows of a region to sums, which has such a row
// for each of the span's keys. It needs a row of ones.
func (b *block[T]) mixQueries(s *span, sums []T, ones unsafe.Pointer, weights, tokens region, features int) {
	queries, rows := b.count-s.lane, b.at(tokens, s.lane*tokens.step)
	finite, changed := rows, uint64(0)
	if b.careful {
		finite, changed = b.splitTokens(rows, queries, features)
	}
	b.multiply(rowwise.Of(sums, tokens.step), ones, asRows(b.at(weights, s.lane), b.size), finite, s.count, features, queries)
	for ; changed != 0; changed &= changed - 1 {
		row := bits.TrailingZeros64(changed)
		for key := range s.count {
			if pair := key*blockQueries + s.lane + row; b.slice(b.hidden)[pair] == 0 {
				addNonFinite(sums[key*tokens.step:], 1, b.slice(weights)[pair], rowOf[T](rows, row, features))
			}
		}
	}
}
