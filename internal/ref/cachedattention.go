package ref

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tenon/tenon/internal/op"
)

func init() { define(cachedAttention) }

func cachedAttention(d op.CachedAttention, args [][]float64, _ []float64) error {
	clear(args[op.CachedY])
	for s := range d.Sequences {
		length, count := int(args[op.CachedLengths][s]), d.Tokens
		if d.HasCounts {
			count = int(args[op.CachedCounts][s])
		}
		table := make([]int32, d.TableLength)
		for i := range table {
			table[i] = int32(args[op.CachedTable][s*d.TableLength+i])
		}
		if err := d.CheckSequence(count, length, table); err != nil {
			return err
		}
		row := func(operand, keyHead, position int) []float64 {
			page := int(table[position/d.PageLength])
			return args[operand][((page*d.KeyHeads+keyHead)*d.PageLength+position%d.PageLength)*d.Width:][:d.Width]
		}
		for t := range count {
			token, position := s*d.Tokens+t, length+t
			head := func(operand, heads, h int) []float64 { return args[operand][(token*heads+h)*d.Width:][:d.Width] }
			for h := range d.KeyHeads {
				key := row(op.CachedKeys, h, position)
				storeAs(d.CacheType, key, normAndTurn(&d, args, head(op.CachedK, d.KeyHeads, h), op.CachedKeyNorm, token))
				for i, v := range key {
					if d.CacheType == op.Float16 && math.IsInf(v, 0) {
						key[i] = math.NaN()
					}
				}
				storeAs(d.CacheType, row(op.CachedValues, h, position), head(op.CachedV, d.KeyHeads, h))
			}
			for h := range d.Heads {
				var keys, values [][]float64
				for p, keyHead := d.FirstSeen(position), h/(d.Heads/d.KeyHeads); p <= position; p++ {
					keys, values = append(keys, row(op.CachedKeys, keyHead, p)), append(values, row(op.CachedValues, keyHead, p))
				}
				attendToRows(&d, head(op.CachedY, d.Heads, h), normAndTurn(&d, args, head(op.CachedQ, d.Heads, h), op.CachedQueryNorm, token), keys, values)
			}
		}
	}
	return nil
}

// storeAs copies values, rounded to a type.
func storeAs(t op.DType, dst, src []float64) {
	var element uint64
	for i, v := range src {
		t.Store(unsafe.Pointer(&element), v)
		dst[i] = t.Load(unsafe.Pointer(&element))
	}
}

// normAndTurn returns one head of a token's q or k, normed by the weights in an operand, and rotated.
func normAndTurn(d *op.CachedAttention, args [][]float64, head []float64, weights, token int) []float64 {
	x := slices.Clone(head)
	if d.Normed {
		x = rmsNormed(head, args[weights], float64(d.Epsilon))
	}
	for i := range d.Pairs {
		a, b, cos, sin := i, d.Pairs+i, args[op.CachedCos][token*d.Pairs+i], args[op.CachedSin][token*d.Pairs+i]
		if d.Interleaved {
			a, b = 2*i, 2*i+1
		}
		x[a], x[b] = x[a]*cos-x[b]*sin, x[a]*sin+x[b]*cos
	}
	return x
}

// attendToRows adds one query's result to y.
func attendToRows(d *op.CachedAttention, y, q []float64, keys, values [][]float64) {
	scores := make([]float64, len(keys))
	for j, key := range keys {
		for i, v := range key {
			scores[j] += q[i] * v
		}
		scores[j] *= float64(d.Scale)
		if c := float64(d.SoftCap); c > 0 {
			scores[j] = c * math.Tanh(scores[j]/c)
		}
	}
	peak, total := slices.Max(scores), 0.0
	for j, score := range scores {
		scores[j] = math.Exp(score - peak)
		total += scores[j]
	}
	for j, value := range values {
		weight := scores[j] / total
		for i, v := range value {
			y[i] += weight * v
		}
	}
}
