package attention

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// masks holds what hides scores: the causal rule, and the caller's mask.
type masks struct {
	hideLater, scaleScores, applyMask, transposeMask rowwise.Kernel
	// transposesMask says that the mask differs from query to query.
	transposesMask bool
	mask           region
}

// counting holds 0, 1, 2 and so on.
var counting = func() (numbers [max(blockQueries, blockKeys)]float32) {
	for i := range numbers {
		numbers[i] = float32(i)
	}
	return numbers
}()

func compileMasks(isa host.ISA, d *op.Attention) (m masks) {
	hidden := expr.Const(math.Inf(-1))
	if d.Causal {
		b := rowwise.New(isa, d.Type)
		score, key, query := b.Wide(), b.Strided(op.Float32, 0), b.Dense(op.Float32)
		m.hideLater = b.Keep(expr.Select(expr.Apply(expr.OpLessEqual, key.Add(expr.Scalar(0)), query), score, hidden)).Compile()
	}
	if d.MaskType == op.Invalid {
		if b := rowwise.New(isa, d.Type); d.Plain {
			m.scaleScores = b.Keep(b.Wide().Mul(expr.Scalar(0))).Compile()
		}
		return m
	}
	stride := 0
	if m.transposesMask = d.Queries > 1 && d.MaskStrides[2] != 0; m.transposesMask {
		m.transposeMask, stride = rowwise.Copy(isa, d.MaskType, d.MaskStrides[2], d.MaskType), 1
	}
	b := rowwise.New(isa, d.Type)
	score, mask := b.Wide(), b.Strided(d.MaskType, stride)
	switch {
	case d.MaskType == op.Bool:
		b.Keep(expr.Select(mask, score, hidden))
	case d.Plain:
		b.Keep(score.Mul(expr.Scalar(0)).Add(mask))
	default:
		b.Keep(expr.Select(expr.Apply(expr.OpLessEqual, mask, hidden), hidden, score.Add(mask)))
	}
	m.applyMask = b.Compile()
	return m
}

func (b *block[T]) applyMasks(s *span) {
	query, queries := b.query+s.lane, b.count-s.lane
	if b.MaskType != op.Invalid {
		strides, size := &b.MaskStrides, b.MaskType.Size()
		offset := b.batch*strides[0] + b.head*strides[1] + query*strides[2] + s.first*strides[3]
		mask := rowwise.Rows{First: unsafe.Add(b.call.Args[op.AttentionMask].Host(), offset*size), Step: strides[3] * size}
		if b.transposesMask {
			b.transposeMask.Run(s.count, queries, mask, b.at(b.mask, 0))
			mask = b.at(b.mask, 0)
		}
		b.applyMask.RunWith(b.call.Scalars[0], s.count, queries, b.at(b.scores, s.lane), mask, b.at(b.scores, s.lane))
	} else if b.Plain {
		b.scaleScores.RunWith(b.call.Scalars[0], s.count, queries, b.at(b.scores, s.lane), b.at(b.scores, s.lane))
	}
	if seen := max(b.Visible(query)-s.first, 0); seen < s.count {
		scores := b.at(b.scores, seen*blockQueries+s.lane)
		b.hideLater.RunWith(float64(s.first+seen-b.Offset-query), s.count-seen, queries,
			scores, rowwise.Of(counting[:], 1), rowwise.Of(counting[:], 0), scores)
	}
}
