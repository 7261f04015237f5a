package attention

import (
	"math"
	"unsafe"

	"github.com/tenon/tenon/internal/cpu/host"
	"github.com/tenon/tenon/internal/cpu/rowwise"
	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// masks holds what changes the scores: the bias, the caller's mask, and the causal rule.
type masks struct {
	bias, mask             addend
	hideLater, scaleScores rowwise.Kernel
}

// An addend is the mask or the bias: an operand with a value for each pair of a query and a key.
type addend struct {
	operand int
	dtype   op.DType // Invalid if there is none
	strides [4]int

	apply, transpose rowwise.Kernel
	// transposes says that it differs from query to query, so each span of it is first copied to transposed.
	transposes bool
	transposed region
}

// counting holds 0, 1, 2 and so on.
var counting = func() (numbers [max(blockQueries, blockKeys)]float32) {
	for i := range numbers {
		numbers[i] = float32(i)
	}
	return numbers
}()

func (p *problem[T]) compileMasks(isa host.ISA) {
	p.bias, p.mask = p.newAddend(isa, op.AttentionBias, p.BiasType, p.BiasStrides), p.newAddend(isa, op.AttentionMask, p.MaskType, p.MaskStrides)
	if p.Causal {
		b := rowwise.New(isa, p.Type)
		score, key, query := b.Wide(), b.Strided(op.Float32, 0), b.Dense(op.Float32)
		p.hideLater = b.Keep(expr.Select(expr.Apply(expr.OpLessEqual, key.Add(expr.Scalar(0)), query), score, hiddenScore)).Compile()
	}
	if b := rowwise.New(isa, p.Type); p.Plain && p.MaskType == op.Invalid || p.tiles != nil {
		p.scaleScores = b.Keep(b.Wide().Mul(expr.Scalar(0))).Compile()
	}
}

var hiddenScore = expr.Const(math.Inf(-1))

func isHidden(score *expr.Expr) *expr.Expr { return expr.Apply(expr.OpLessEqual, score, hiddenScore) }

func (p *problem[T]) newAddend(isa host.ISA, operand int, t op.DType, strides [4]int) addend {
	a, stride := addend{operand: operand, dtype: t, strides: strides}, 0
	if t == op.Invalid {
		return a
	}
	if a.transposes = p.Queries > 1 && strides[2] != 0; a.transposes {
		a.transpose, a.transposed, stride = rowwise.Copy(isa, t, strides[2], t), p.reserve(blockKeys, blockQueries), 1
	}
	b := rowwise.New(isa, p.Type)
	score, value := b.Wide(), b.Strided(t, stride)
	switch {
	case t == op.Bool:
		b.Keep(expr.Select(value, score, hiddenScore))
	case p.Plain:
		b.Keep(score.Mul(expr.Scalar(0)).Add(value))
	default:
		b.Keep(expr.Select(isHidden(value), hiddenScore, score.Add(value)))
	}
	a.apply = b.Compile()
	return a
}

func (b *block[T]) applyAddend(a *addend, s *span) {
	queries, size := b.count-s.lane, a.dtype.Size()
	offset := b.batch*a.strides[0] + b.head*a.strides[1] + (b.query+s.lane)*a.strides[2] + s.first*a.strides[3]
	values := rowwise.Rows{First: unsafe.Add(b.call.Args[a.operand].Host(), offset*size), Step: a.strides[3] * size}
	if a.transposes {
		a.transpose.Run(s.count, queries, values, b.at(a.transposed, 0))
		values = b.at(a.transposed, 0)
	}
	a.apply.RunWith(b.call.Scalars[0], s.count, queries, b.at(b.scores, s.lane), values, b.at(b.scores, s.lane))
}

func (b *block[T]) applyMasks(s *span) {
	query, queries := b.query+s.lane, b.count-s.lane
	if b.tiles != nil && !b.Plain || b.Plain && b.MaskType == op.Invalid && !b.weigherScales {
		b.scaleScores.RunWith(b.call.Scalars[0], s.count, queries, b.at(b.scores, s.lane), b.at(b.scores, s.lane))
	}
	if b.BiasType != op.Invalid {
		b.applyAddend(&b.bias, s)
	}
	if b.MaskType != op.Invalid {
		b.applyAddend(&b.mask, s)
	}
	if seen := max(b.Visible(query)-s.first, 0); seen < s.count {
		scores := b.at(b.scores, seen*blockQueries+s.lane)
		b.hideLater.RunWith(float64(s.first+seen-b.Offset-query), s.count-seen, queries,
			scores, rowwise.Of(counting[:], 1), rowwise.Of(counting[:], 0), scores)
	}
}
