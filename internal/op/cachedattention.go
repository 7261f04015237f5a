package op

import (
	"errors"
	"fmt"
)

// A CachedAttention adds the keys and values of new tokens to a cache, and lets each new token attend to its
// sequence so far. No size is 0. All arithmetic is float32, except that an algorithm may round the queries and the
// softmax's weights to CacheType. New keys and values are rounded to CacheType before any query meets them. In a float16
// cache, a key's feature that rounds to an infinity is stored as NaN, since a score of −Inf would drop the key in silence.
//
// The cache is made of pages, each [KeyHeads, PageLength, Width]. Position p of sequence s lies in row p % PageLength
// of the page table[s, p / PageLength]. The sequence has lengths[s] tokens there, and the first counts[s] of its
// Tokens new ones follow those. The others are padding: nothing is written for them, and their results are 0.
// Lengths are read on the device, so one plan and one recording serve every position.
//
// Rows and table entries that no query sees are never used, and may hold anything. Any number of positions may share
// a row that is only read. If a row that is written also stands for another position in use, the values that depend
// on that row are undefined, but there is no error.
//
// A bad count, length or page gives the IndexError of CheckSequence, from the call or from the stream's next Sync. Of
// several, any may be reported. The result and the rows of the new tokens are then undefined, and nothing else is written.
type CachedAttention struct {
	// Type is that of q, k, v and the result. Both types are float32, float16 or bfloat16.
	Type, CacheType                           DType
	Sequences, Tokens, Heads, KeyHeads, Width int
	Pages, PageLength, TableLength            int
	// Rows has, for q, k and v, the elements from one token to the next, which is also the step from a sequence's last
	// token to the next sequence's first. A token's heads are adjacent. The result is dense.
	Rows      [3]int
	HasCounts bool // without counts, no token is padding
	// Window, if positive, lets a query see only that many keys, its own among them.
	Window int
	// Scale multiplies each score. With a positive SoftCap, the score x then becomes SoftCap·tanh(x / SoftCap).
	Scale, SoftCap float32
	// Normed first divides each head of q and of k by √(mean of its squares + Epsilon), and multiplies it by a float32 vector.
	Normed  bool
	Epsilon float32
	// Pairs, if positive, then turns q and k as a Rotary does, with float32 tables that have a row for each new token.
	Pairs       int
	Interleaved bool
	Misaligned  OperandSet
}

// The operands of a CachedAttention. The table, the lengths and the counts are int32.
const (
	CachedQ = iota
	CachedK
	CachedV
	CachedY
	CachedKeys
	CachedValues
	CachedTable
	CachedLengths
	CachedCounts
	CachedQueryNorm
	CachedKeyNorm
	CachedCos
	CachedSin
)

// MaxCachedWidth is the largest head of a CachedAttention.
const MaxCachedWidth = 256

// FamilyCachedAttention is the family of every CachedAttention.
var FamilyCachedAttention = newFamily("cached-attention")

// Family implements Desc.
func (CachedAttention) Family() Family { return FamilyCachedAttention }

// Operands implements Desc.
func (d CachedAttention) Operands() []Operand {
	tokens := d.Sequences * d.Tokens
	heads := func(position, count int) Layout {
		return Layout{d.Type, 2, Dims{tokens, count * d.Width}, Dims{d.Rows[position], 1}}
	}
	cache := Dense(d.CacheType, d.Pages, d.KeyHeads, d.PageLength, d.Width)
	norm, angles := Dense(typeIf(d.Normed, Float32), d.Width), Dense(typeIf(d.Pairs > 0, Float32), tokens, d.Pairs)
	return []Operand{
		CachedQ:         operand("q", In, heads(CachedQ, d.Heads)),
		CachedK:         operand("k", In, heads(CachedK, d.KeyHeads)),
		CachedV:         operand("v", In, heads(CachedV, d.KeyHeads)),
		CachedY:         operand("y", Out, Dense(d.Type, tokens, d.Heads*d.Width)),
		CachedKeys:      operand("keys", InOut, cache),
		CachedValues:    operand("values", InOut, cache),
		CachedTable:     operand("table", In, Dense(Int32, d.Sequences, d.TableLength)).indexing(d.Pages),
		CachedLengths:   operand("lengths", In, Dense(Int32, d.Sequences)).indexing(max(d.Capacity()-d.Tokens, 0) + 1),
		CachedCounts:    operand("counts", In, Dense(typeIf(d.HasCounts, Int32), d.Sequences)).indexing(min(d.Tokens, d.Capacity()) + 1),
		CachedQueryNorm: operand("query norm", In, norm),
		CachedKeyNorm:   operand("key norm", In, norm),
		CachedCos:       operand("cos", In, angles),
		CachedSin:       operand("sin", In, angles),
	}
}

// Capacity is the number of positions that a sequence's table can hold.
func (d *CachedAttention) Capacity() int { return d.TableLength * d.PageLength }

// FirstSeen returns the first position that the query at a position sees.
func (d *CachedAttention) FirstSeen(position int) int {
	if d.Window > 0 {
		return max(position+1-d.Window, 0)
	}
	return 0
}

// CheckSequence returns the IndexError for a sequence's count, length or row of the table, in that order, or nil.
// A sequence without new tokens uses no page.
func (d *CachedAttention) CheckSequence(count, length int, table []int32) error {
	bad := func(operand, index, limit int) error {
		return &IndexError{Family: FamilyCachedAttention, Operand: operand, Index: int64(index), Length: int64(limit)}
	}
	switch {
	case count < 0 || count > d.Tokens:
		return bad(CachedCounts, count, d.Tokens)
	case length < 0 || length+count > d.Capacity():
		return bad(CachedLengths, length, d.Capacity())
	case count == 0:
		return nil
	}
	for _, page := range table[d.FirstSeen(length)/d.PageLength : CeilDiv(length+count, d.PageLength)] {
		if page < 0 || int(page) >= d.Pages {
			return bad(CachedTable, int(page), d.Pages)
		}
	}
	return nil
}

func describeCachedIndex(e *IndexError) string {
	switch {
	case e.Operand == CachedCounts:
		return fmt.Sprintf("a count of %d new tokens is not between 0 and %d", e.Index, e.Length)
	case e.Operand == CachedTable:
		return fmt.Sprintf("the table names page %d, and the cache has %d pages", e.Index, e.Length)
	case e.Index < 0:
		return fmt.Sprintf("a sequence has the negative length %d", e.Index)
	}
	return fmt.Sprintf("a sequence of %d tokens and its new ones do not fit in the %d positions of its table", e.Index, e.Length)
}

// Validate implements Desc.
func (d CachedAttention) Validate() error {
	switch {
	case d.Heads%d.KeyHeads != 0:
		return fmt.Errorf("%d heads cannot share %d key heads evenly", d.Heads, d.KeyHeads)
	case d.Width > MaxCachedWidth:
		return fmt.Errorf("a head has %d features, and the most is %d", d.Width, MaxCachedWidth)
	case 2*d.Pairs > d.Width:
		return fmt.Errorf("a head of %d features has no %d pairs to turn", d.Width, d.Pairs)
	}
	return errors.Join(needSingleOrHalf(d.Type), needSingleOrHalf(d.CacheType))
}

func (d CachedAttention) String() string {
	return fmt.Sprintf("%dx%d tokens, %d/%d heads of %d %v, pages of %d %v", d.Sequences, d.Tokens, d.Heads, d.KeyHeads, d.Width, d.Type, d.PageLength, d.CacheType) +
		flag(d.Window > 0, fmt.Sprint("window ", d.Window)) + flag(d.SoftCap > 0, "capped") + flag(d.Normed, "normed") + flag(d.Pairs > 0, "rotary")
}
