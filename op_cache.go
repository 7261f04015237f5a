package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// A KeyValueCache holds the keys and values of earlier tokens for [Scope.CachedAttention]. It is made of pages, which
// a table deals out to sequences: position p of sequence s lies in row p % PageLength of the page Table[s, p / PageLength].
// For one unbroken cache for each sequence, give each a single long page.
//
// Rows and table entries that no query sees may hold anything, so a cache needs no clearing, and pages that have left a
// [Window] can be used again. Sequences may share rows that a call only reads, such as those of a common prompt. A row that
// a call writes must stand for no other position that the call uses: the results that depend on it would be undefined.
type KeyValueCache struct {
	// Keys and Values are [Pages, KeyHeads, PageLength, Width], and are written in place. Their type is [Float32],
	// [Float16] or [BFloat16], whatever that of the queries. A view that is not contiguous is copied whole, twice, at each call.
	Keys, Values *Tensor
	// Table is [Int32], [Sequences, TableLength].
	Table *Tensor
	// Lengths is [Int32], [Sequences], and counts the tokens that each sequence has in the cache before the call.
	// The call does not change it.
	Lengths *Tensor
	// Counts, unless it is nil, is [Int32], [Sequences], and says how many of each sequence's new tokens are real.
	// The rest are padding: they are not read or cached, and their results are 0.
	Counts *Tensor
}

// cachedSettings holds the options that only CachedAttention takes.
type cachedSettings struct {
	window                       int
	softCap, epsilon             float64
	queryNorm, keyNorm, cos, sin *Tensor
}

// Window lets each query of [Scope.CachedAttention] see only the last n keys, its own among them. An n of 0 sets no limit.
func Window(n int) Option { return option{optWindow, func(s *settings) { s.cached.window = n }} }

// SoftCap turns each scaled score x of [Scope.CachedAttention] into c·tanh(x / c), as Gemma 2 does. A c of 0 sets no cap.
func SoftCap(c float64) Option { return option{optSoftCap, func(s *settings) { s.cached.softCap = c }} }

// HeadsNormed has [Scope.CachedAttention] first apply [Scope.RMSNorm] to each head of q and of k, as Qwen3 does.
// Both weights are [Width], of any float type; all but [Float32] are converted at each call.
func HeadsNormed(queryWeight, keyWeight *Tensor, epsilon float64) Option {
	return option{optHeadsNormed, func(s *settings) {
		s.cached.queryNorm, s.cached.keyNorm, s.cached.epsilon = queryWeight, keyWeight, epsilon
	}}
}

// Rotated has [Scope.CachedAttention] turn each head of q and of k as [Scope.Rotary] does, after any [HeadsNormed].
// The tables are [Float32], share a shape, and broadcast to [Sequences, Tokens, Pairs]: a row for each new token.
func Rotated(cos, sin *Tensor) Option {
	return option{optRotated, func(s *settings) { s.cached.cos, s.cached.sin = cos, sin }}
}

// CachedAttention adds the keys and values of new tokens to a cache, and lets each new token attend to itself and
// to all earlier tokens of its sequence. It returns softmax(q·keysᵀ / √Width) · values for each head.
//
//	q, result  [Sequences, Tokens, Heads,    Width]
//	k, v       [Sequences, Tokens, KeyHeads, Width]
//
// All have one type: [Float32], [Float16] or [BFloat16]. Width is at most 256. Heads is a multiple of KeyHeads, and
// neighbouring heads share their keys and values. Views that are cut from one projection need no copy.
//
// New keys and values are rounded to the cache's type before any query meets them, so it makes no difference, beyond
// rounding, how a text is divided among calls. An algorithm may also round the queries and the softmax's weights to that type.
// A key's feature that is too large for a [Float16] cache is stored as NaN, so the results that see it are NaN.
//
// The lengths, the counts and the table are read on the device, so one [Graph] serves every position. A negative length,
// a count outside 0 to Tokens, a position beyond the table, or a page in use that the cache does not have is an [ErrIndex].
// The rows of the new tokens are then undefined, and the rest of the cache is as it was.
//
// It takes [Window], [SoftCap], [HeadsNormed], [Rotated] with or without [Interleaved], [Algorithm], and [Alpha] in place
// of 1 / √Width. It has no gradient; train with [Scope.Attention].
func (s *Scope) CachedAttention(q, k, v *Tensor, cache KeyValueCache, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("CachedAttention", q, k, v, cache.Keys, cache.Values, cache.Table, cache.Lengths)
	s.optional(cache.Counts)
	o := s.readOptions(options, optAlpha|optWindow|optSoftCap|optHeadsNormed|optRotated|optInterleaved|optAlgorithm)
	d, extra := s.describeCache(q, k, v, cache), o.cached
	s.readCachedOptions(&d, o)
	s.validate(op.CachedAttention{Type: d.Type, CacheType: d.CacheType, KeyHeads: 1, Width: d.Width})
	for _, t := range [...]*Tensor{cache.Keys, cache.Values} {
		s.needOffTape(t)
		s.checkDestination(t, q, k, v, cache.Table, cache.Lengths, cache.Counts, extra.queryNorm, extra.keyNorm, extra.cos, extra.sin)
	}
	s.checkDestination(cache.Keys, cache.Values)
	result := s.empty(op.Dense(d.Type, q.layout.Dims()...))
	if k.Len() == 0 {
		return s.end(m, result)
	}
	if d.Pages == 0 || d.Capacity() == 0 {
		s.fail(ErrShape, "the cache or its table has no room for a token")
	}
	y := result
	if d.Heads == 0 { // The cache must still be written.
		q, y, d.Heads = k, s.empty(op.Dense(d.Type, k.layout.Dims()...)), d.KeyHeads
	}

	a := arguments{algorithm: o.algorithm, patchy: 1<<op.CachedKeys | 1<<op.CachedValues}
	for i, t := range [...]*Tensor{op.CachedQ: q, op.CachedK: k, op.CachedV: v} {
		t, d.Rows[i] = s.tokenRows(t)
		a.set(i, t, false)
	}
	keys, values := s.contiguous(cache.Keys), s.contiguous(cache.Values)
	a.set(op.CachedY, y, true)
	a.set(op.CachedKeys, keys, true)
	a.set(op.CachedValues, values, true)
	a.set(op.CachedTable, s.contiguous(cache.Table), false)
	a.set(op.CachedLengths, s.contiguous(cache.Lengths), false)
	a.set(op.CachedCounts, s.plain(cache.Counts, op.Int32, d.Sequences), false)
	a.set(op.CachedQueryNorm, s.plain(extra.queryNorm, op.Float32, d.Width), false)
	a.set(op.CachedKeyNorm, s.plain(extra.keyNorm, op.Float32, d.Width), false)
	if d.Pairs == 0 {
		extra.cos, extra.sin = nil, nil
	}
	a.set(op.CachedCos, s.plain(extra.cos, op.Float32, d.Sequences, d.Tokens, d.Pairs), false)
	a.set(op.CachedSin, s.plain(extra.sin, op.Float32, d.Sequences, d.Tokens, d.Pairs), false)
	d.Misaligned = s.misaligned(&a)
	launch(s, &d, op.FamilyCachedAttention, &a)
	if keys.mem != cache.Keys.mem {
		s.copyInto(cache.Keys, keys)
	}
	if values.mem != cache.Values.mem {
		s.copyInto(cache.Values, values)
	}
	return s.end(m, result)
}

// describeCache checks the shapes and types of CachedAttention's operands, and returns their part of the descriptor.
func (s *Scope) describeCache(q, k, v *Tensor, cache KeyValueCache) op.CachedAttention {
	s.needRank(q, "q", "[Sequences, Tokens, Heads, Width]", 4)
	s.needRank(k, "k", "[Sequences, Tokens, KeyHeads, Width]", 4)
	s.needRank(cache.Keys, "the cache's Keys", "[Pages, KeyHeads, PageLength, Width]", 4)
	s.needRank(cache.Table, "the cache's Table", "[Sequences, TableLength]", 2)
	s.sameType(q, k, v)
	s.sameType(cache.Keys, cache.Values)
	d := op.CachedAttention{
		Type: q.layout.Type, CacheType: cache.Keys.layout.Type, HasCounts: cache.Counts != nil,
		Sequences: q.Dim(0), Tokens: q.Dim(1), Heads: q.Dim(2), KeyHeads: k.Dim(2), Width: q.Dim(3),
		Pages: cache.Keys.Dim(0), PageLength: cache.Keys.Dim(2), TableLength: cache.Table.Dim(1),
	}
	s.needCachedShape(k, "k", d.Sequences, d.Tokens, d.KeyHeads, d.Width)
	s.needCachedShape(v, "v", d.Sequences, d.Tokens, d.KeyHeads, d.Width)
	s.needCachedShape(cache.Keys, "the cache's Keys", d.Pages, d.KeyHeads, d.PageLength, d.Width)
	s.needCachedShape(cache.Values, "the cache's Values", d.Pages, d.KeyHeads, d.PageLength, d.Width)
	s.needCachedShape(cache.Table, "the cache's Table", d.Sequences, d.TableLength)
	s.needCachedShape(cache.Lengths, "the cache's Lengths", d.Sequences)
	if d.HasCounts {
		s.needCachedShape(cache.Counts, "the cache's Counts", d.Sequences)
	}
	for _, t := range [...]*Tensor{cache.Table, cache.Lengths, cache.Counts} {
		if t != nil && t.layout.Type != op.Int32 {
			s.fail(ErrType, "the cache's Table, Lengths and Counts must be int32, not %v", t.layout.Type)
		}
	}
	if d.Heads > 0 && (d.KeyHeads == 0 || d.Heads%d.KeyHeads != 0) {
		s.fail(ErrShape, "%d heads cannot share %d key heads evenly", d.Heads, d.KeyHeads)
	}
	return d
}

func (s *Scope) needCachedShape(t *Tensor, role string, shape ...int) {
	if !slices.Equal(t.layout.Dims(), shape) {
		s.fail(ErrShape, "%s must have the shape %v, not %v", role, slices.Clone(shape), t.Shape())
	}
}

// readCachedOptions checks CachedAttention's options, and adds them to the descriptor.
func (s *Scope) readCachedOptions(d *op.CachedAttention, o *settings) {
	c := &o.cached
	d.Window, d.SoftCap, d.Epsilon, d.Scale = c.window, float32(c.softCap), float32(c.epsilon), float32(o.alpha)
	if !o.has(optAlpha) {
		d.Scale = float32(1 / math.Sqrt(float64(max(d.Width, 1))))
	}
	switch {
	case c.window < 0:
		s.fail(ErrArgument, "the window of %d keys is negative", c.window)
	case !(c.softCap == 0 || c.softCap >= 1e-30 && c.softCap <= 1e30):
		s.fail(ErrArgument, "the soft cap must be 0, or between 1e-30 and 1e30, not %v", c.softCap)
	case !(c.epsilon >= 0 && c.epsilon <= math.MaxFloat32):
		s.fail(ErrArgument, "epsilon must be finite and not negative, not %v", c.epsilon)
	case !(math.Abs(o.alpha) <= math.MaxFloat32):
		s.fail(ErrArgument, "Alpha must be finite in float32, not %v", o.alpha)
	case o.has(optInterleaved) && !o.has(optRotated):
		s.fail(ErrArgument, "Interleaved needs Rotated")
	case o.has(optHeadsNormed) && (c.queryNorm == nil || c.keyNorm == nil), o.has(optRotated) && (c.cos == nil || c.sin == nil):
		s.fail(ErrArgument, "an option's tensor is nil")
	}
	if d.Window >= d.Capacity() { // It hides nothing.
		d.Window = 0
	}
	s.optional(c.queryNorm, c.keyNorm, c.cos, c.sin)
	if d.Normed = o.has(optHeadsNormed); d.Normed {
		s.needCachedShape(c.queryNorm, "the queries' norm weight", d.Width)
		s.needCachedShape(c.keyNorm, "the keys' norm weight", d.Width)
		if !c.queryNorm.layout.Type.IsFloat() || !c.keyNorm.layout.Type.IsFloat() {
			s.fail(ErrType, "the norms' weights must have a float type")
		}
	}
	if o.has(optRotated) {
		if c.cos.layout.Type != op.Float32 || c.sin.layout.Type != op.Float32 {
			s.fail(ErrType, "cos and sin must be float32")
		}
		if c.cos.Rank() == 0 || !slices.Equal(c.cos.layout.Dims(), c.sin.layout.Dims()) || 2*c.cos.Dim(-1) > d.Width {
			s.fail(ErrShape, "cos and sin must both be [Sequences, Tokens, Pairs], with at most %d pairs", d.Width/2)
		}
		d.Pairs = c.cos.Dim(-1)
		s.broadcastTo(c.cos, []int{d.Sequences, d.Tokens, d.Pairs})
		d.Interleaved = d.Pairs > 0 && o.has(optInterleaved)
	}
}

// tokenRows returns t, which is [Sequences, Tokens, heads, Width], with each token's heads adjacent and
// all tokens evenly spaced, and the elements from one token to the next. It copies only if it must.
func (s *Scope) tokenRows(t *Tensor) (*Tensor, int) {
	tokens, features := t.Dim(0)*t.Dim(1), t.Dim(2)*t.Dim(3)
	switch l, ok := t.layout.Reshape([]int{tokens, features}); {
	case !ok || features > 1 && l.Strides[1] != 1 || tokens > 1 && l.Strides[0] < features:
		return s.contiguous(t), features
	case tokens > 1:
		return t, l.Strides[0]
	}
	return t, features
}
