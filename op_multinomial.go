package tenon

import (
	"math"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// Replacement lets [Scope.Multinomial] draw a class more than once.
func Replacement() Option { return option{name: optReplacement} }

var (
	// fineUniform joins two uniform numbers of 24 bits into one of 48 that is never 0. With 24
	// bits, the unlikely classes of a large vocabulary would not get their fair share.
	fineUniform        = in0.Add(in1.Add(expr.Const(0x1p-25)).Times(0x1p-24))
	fineUniformProgram = expr.Compile(2, fineUniform)
	// weightProgram turns a negative probability into NaN, so that it spoils its row's total.
	weightProgram = expr.Compile(1, expr.Select(expr.Apply(expr.OpLess, in0, expr.Const(0)), expr.Const(math.NaN()), in0))
	// gumbelProgram adds Gumbel noise to the logarithm of a probability, its third input.
	gumbelProgram = expr.Compile(3, in2.Then(expr.OpLog).Sub(fineUniform.Then(expr.OpLog).Then(expr.OpNeg).Then(expr.OpLog)))
	// bothFiniteProgram gives 1 if its inputs are finite, and otherwise 0.
	bothFiniteProgram = expr.Compile(2, expr.Apply(expr.OpLess, in0.Add(in1).Then(expr.OpAbs), expr.Const(math.Inf(1))))
)

// Multinomial draws count classes from each row of probabilities, [..., Classes], and returns
// them as [Int64] of [..., count], in the order drawn. A row need not add up to 1. No class is
// drawn twice from a row, unless the option [Replacement] is given. It moves on the state, which
// comes from [Scope.RandomState], and computes in float64, so devices almost always draw alike.
//
// A row with a negative, infinite or NaN value is an [ErrArgument]. So is a row of zeros and,
// without replacement, one with fewer than count positive values. A GPU reports these at the
// next read or at the end of the Do, as it does a bad index in [Scope.Gather].
func (s *Scope) Multinomial(state, probabilities *Tensor, count int, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("Multinomial", state, probabilities)
	replace := s.readOptions(options, optReplacement).has(optReplacement)
	s.needFloat(probabilities)
	last := s.axis(-1, probabilities.Rank())
	classes := probabilities.Dim(last)
	if count < 0 || count > classes && (!replace || classes == 0) {
		s.fail(ErrArgument, "it cannot draw %d of %d classes", count, classes)
	}
	result := s.dense(op.Int64, append(probabilities.Shape()[:last], count))
	s.needRandomState(state)
	if result.Len() == 0 {
		return s.end(m, s.empty(result))
	}
	var drawn *Tensor
	s.withoutDependence(func() {
		if replace || count == 1 {
			drawn = s.drawIndependently(state, probabilities, result)
		} else {
			drawn = s.drawDistinct(state, probabilities, count)
		}
	})
	return s.end(m, drawn)
}

// drawIndependently looks uniform numbers up in the running sums of the probabilities.
func (s *Scope) drawIndependently(state, probabilities *Tensor, result op.Layout) *Tensor {
	weights, points, coarse := s.empty(op.Dense(op.Float64, probabilities.layout.Dims()...)), s.empty(result.Packed(op.Float64)), result.Packed(op.Float32)
	s.runMap(weightProgram, nil, probabilities, weights)
	s.runMap(fineUniformProgram, nil, s.uniform(state, coarse), s.uniform(state, coarse), points)
	return s.findClasses(s.scan(op.Scan{}, weights, weights.Rank()-1), points)
}

// drawDistinct takes the classes with the largest noisy log-probabilities, which is the same as drawing one after another.
func (s *Scope) drawDistinct(state, probabilities *Tensor, count int) *Tensor {
	coarse, last := op.Dense(op.Float32, probabilities.layout.Dims()...), probabilities.Rank()-1
	keys := s.empty(coarse.Packed(op.Float64))
	s.runMap(gumbelProgram, nil, s.uniform(state, coarse), s.uniform(state, coarse), probabilities, keys)
	best, drawn := s.sortRows(keys, count, true)
	// A bad probability comes first, and one of 0 comes last. Either gives the row a total of 0, which findClasses reports.
	valid := s.empty(op.Dense(op.Float64, append(keys.Shape()[:last], 1)...))
	s.runMap(bothFiniteProgram, nil, s.slice(best, last, 0, 1, 1), s.slice(best, last, count-1, count, 1), valid)
	s.findClasses(valid, valid)
	return drawn
}

func (s *Scope) findClasses(totals, points *Tensor) *Tensor {
	d, out := op.Multinomial{Rows: points.Len() / points.Dim(-1), Classes: totals.Dim(-1), Count: points.Dim(-1)}, s.empty(points.layout.Packed(op.Int64))
	var a arguments
	a.set(op.MultinomialTotals, totals, false)
	a.set(op.MultinomialPoints, points, false)
	a.set(op.MultinomialOut, out, true)
	launch(s, &d, op.FamilyMultinomial, &a)
	return out
}
