package tenon

import (
	"math"

	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/op"
)

// AppendAttention is [Scope.CachedAttention] for a cache that is passed from step to step, and is never written in place.
// It also returns the earlier keys and values followed by the new ones, with the cost and the guarantees of [Scope.Append].
//
//	q, y                   [Sequences, Tokens, Heads,    Width]
//	k, v                   [Sequences, Tokens, KeyHeads, Width]
//	pastKeys, pastValues   [Sequences, KeyHeads, Earlier,          Width]
//	keys, values           [Sequences, KeyHeads, Earlier + Tokens, Width]
//
// It takes the types and the options of CachedAttention, and has no gradient.
func (s *Scope) AppendAttention(q, k, v, pastKeys, pastValues *Tensor, options ...Option) (y, keys, values *Tensor) {
	defer s.takeTurn().end()
	m := s.begin("AppendAttention", q, k, v, pastKeys, pastValues)
	s.needRank(k, "k", "[Sequences, Tokens, KeyHeads, Width]", 4)
	s.needRank(pastKeys, "pastKeys", "[Sequences, KeyHeads, Earlier, Width]", 4)
	const tokenAxis = 2
	sequences, earlier := k.Dim(0), pastKeys.Dim(tokenAxis)
	end := earlier + k.Dim(1)
	s.needCachedShape(pastKeys, "pastKeys", sequences, k.Dim(2), earlier, k.Dim(3))
	s.needCachedShape(pastValues, "pastValues", sequences, k.Dim(2), earlier, k.Dim(3))
	if max(sequences, end) > math.MaxInt32 {
		s.fail(ErrShape, "the sequences and their tokens must each be fewer than 2³¹")
	}

	var cache KeyValueCache // Each sequence has one page.
	if s.mayShare() {
		keys = s.lengthened(pastKeys, tokenAxis, end, 0)
		values = s.lengthened(pastValues, tokenAxis, end, keys.mem.growing.layout.Shape[tokenAxis])
		cache.Keys, cache.Values = s.alias(keys, keys.mem.growing.layout), s.alias(values, values.mem.growing.layout)
		defer keys.mem.writeInPlace()()
		defer values.mem.writeInPlace()()
	} else {
		copied := func(past *Tensor) *Tensor {
			all := s.empty(s.dense(past.layout.Type, []int{sequences, k.Dim(2), end, k.Dim(3)}))
			s.copyInto(s.slice(all, tokenAxis, 0, earlier, 1), past)
			return all
		}
		keys, values = copied(pastKeys), copied(pastValues)
		cache.Keys, cache.Values = keys, values
	}
	if cache.Lengths = s.full(op.Dense(op.Int32, sequences), float64(earlier)); sequences == 1 {
		cache.Table = s.full(op.Dense(op.Int32, 1, 1), 0) // A GPU does this without waiting for the host.
	} else {
		pages := make([]int32, sequences)
		for i := range pages {
			pages[i] = int32(i)
		}
		cache.Table = s.uploadOnce(op.Dense(op.Int32, sequences, 1), backend.Bytes(pages))
	}
	y = s.CachedAttention(q, k, v, cache, options...)
	s.end(m, y, keys, values)
	return y, keys, values
}
