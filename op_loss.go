package tenon

import (
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// A Reduction says how a loss function combines the losses of its elements. It is an [Option].
type Reduction uint8

// The reductions.
const (
	MeanReduction Reduction = iota // their mean, as a scalar; the default
	SumReduction                   // their sum, as a scalar
	NoReduction                    // the losses themselves
)

func (r Reduction) apply(s *settings) optionSet {
	s.reduction = r
	return optReduction
}

// PositiveWeight has [Scope.BinaryCrossEntropyWithLogits] multiply the term of the positive class
// by w, as PyTorch's pos_weight does. w has a float type and broadcasts to the logits, or is nil for none.
func PositiveWeight(w *Tensor) Option {
	return option{optPositiveWeight, func(s *settings) { s.lossWeights = w }}
}

// MSE returns the mean of (x − target)², as a scalar. It takes a [Reduction].
//
// x and target have one float type, which the result has too, and one shape. They do not broadcast,
// so that [N, 1] against [N] is an error and not a loss over N² pairs. Both get a gradient. Half types
// are computed and summed in float32. The mean of no elements is NaN.
func (s *Scope) MSE(x, target *Tensor, options ...Option) *Tensor {
	return s.elementwiseLoss("MSE", squaredError, x, target, options)
}

// BinaryCrossEntropy returns the mean of −target · log p − (1 − target) · log(1 − p), for
// probabilities p. Its operands, result and option are those of [Scope.MSE].
//
// As in PyTorch, each logarithm is at least −100, so a p of 0 or 1 has a finite loss and gradient.
// A p outside [0, 1] gives NaN. If p comes from a sigmoid, [Scope.BinaryCrossEntropyWithLogits] is more accurate.
func (s *Scope) BinaryCrossEntropy(p, target *Tensor, options ...Option) *Tensor {
	return s.elementwiseLoss("BinaryCrossEntropy", probabilityLoss, p, target, options)
}

// BinaryCrossEntropyWithLogits is [Scope.BinaryCrossEntropy] of sigmoid(logits). It never forms
// the probability, so it is accurate for logits of any size. It also takes [PositiveWeight].
func (s *Scope) BinaryCrossEntropyWithLogits(logits, target *Tensor, options ...Option) *Tensor {
	return s.elementwiseLoss("BinaryCrossEntropyWithLogits", logitLoss, logits, target, options)
}

// A lossFormula is the loss of one element, from the prediction, the target and perhaps a weight.
// Its derivatives are written out, as the derived ones would lose accuracy at the extremes.
type lossFormula struct {
	value *expr.Program
	// gradients has a program for each input. It also takes the result's gradient, and a scalar factor.
	gradients []*expr.Program
	// weighted, if not nil, is the formula that takes a PositiveWeight.
	weighted *lossFormula
}

func newLossFormula(value *expr.Expr, derivatives ...*expr.Expr) *lossFormula {
	inputs := len(derivatives)
	f := &lossFormula{value: expr.Compile(inputs, value)}
	for _, derivative := range derivatives {
		f.gradients = append(f.gradients, expr.Compile(inputs+1, derivative.Mul(expr.Input(inputs).Mul(expr.Scalar(0)))))
	}
	return f
}

var (
	squaredError    = newLossFormula(in0.Sub(in1).Mul(in0.Sub(in1)), in0.Sub(in1).Times(2), in1.Sub(in0).Times(2))
	probabilityLoss = newProbabilityLoss()
	logitLoss       = newLogitLoss()
)

func newProbabilityLoss() *lossFormula {
	const leastLog, leastVariance = -100, 1e-12 // PyTorch's bounds
	p, target, one := in0, in1, expr.Const(1)
	atLeast := func(x *expr.Expr, bound float64) *expr.Expr { return expr.Apply(expr.OpMax, x, expr.Const(bound)) }
	logYes, logNo := atLeast(p.Then(expr.OpLog), leastLog), atLeast(p.Then(expr.OpNeg).Then(expr.OpLog1p), leastLog)
	variance := p.Mul(one.Sub(p))
	// The root of a negative variance is NaN, which a p out of range should give.
	bounded := expr.Select(expr.Apply(expr.OpLess, variance, expr.Const(0)), variance.Then(expr.OpSqrt), atLeast(variance, leastVariance))
	return newLossFormula(target.Sub(one).Mul(logNo).Sub(target.Mul(logYes)), p.Sub(target).Div(bounded), logNo.Sub(logYes))
}

func newLogitLoss() *lossFormula {
	softplus, _ := expr.Lookup("softplus")
	x, minusX, target := in0, in0.Then(expr.OpNeg), in1
	lossIfYes, lossIfNo, no := softplus.Build(minusX), softplus.Build(x), expr.Const(1).Sub(target)
	// A class with no weight adds nothing, even where its loss is infinite.
	term := func(weight, loss *expr.Expr) *expr.Expr { return expr.Select(weight, weight.Mul(loss), expr.Const(0)) }
	value := func(yes *expr.Expr) *expr.Expr { return term(yes, lossIfYes).Add(term(no, lossIfNo)) }
	slope := func(yes *expr.Expr) *expr.Expr {
		return no.Mul(x.Then(expr.OpSigmoid)).Sub(yes.Mul(minusX.Then(expr.OpSigmoid)))
	}
	f, weight := newLossFormula(value(target), slope(target), minusX), in2
	f.weighted = newLossFormula(value(weight.Mul(target)), slope(weight.Mul(target)), weight.Mul(lossIfYes).Sub(lossIfNo), term(target, lossIfYes))
	return f
}

func (s *Scope) readLossOptions(options []Option, allowed optionSet) *settings {
	o := s.readOptions(options, allowed|optReduction)
	if o.reduction > NoReduction {
		s.fail(ErrArgument, "%d is not a reduction", o.reduction)
	}
	return o
}

func (s *Scope) elementwiseLoss(name string, f *lossFormula, x, target *Tensor, options []Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin(name, x, target)
	var allowed optionSet
	if f.weighted != nil {
		allowed = optPositiveWeight
	}
	o := s.readLossOptions(options, allowed)
	s.needFloat(x)
	s.sameType(x, target)
	if !slices.Equal(x.layout.Dims(), target.layout.Dims()) {
		s.fail(ErrShape, "the target must have the prediction's shape %v, not %v", x.Shape(), target.Shape())
	}
	inputs := []*Tensor{x, target}
	if w := o.lossWeights; w != nil {
		s.needFloat(w)
		s.broadcastTo(w, x.layout.Dims())
		f, inputs = f.weighted, append(inputs, w)
	}
	loss, factor := s.reducedLoss(f.value, inputs, o.reduction), 1.0
	if o.reduction == MeanReduction {
		factor /= float64(x.Len())
	}
	if n := s.track(loss, inputs...); n != nil {
		n.trackLoss(f, inputs, factor)
	}
	return s.end(m, loss)
}

// reducedLoss runs a loss's program and reduces the result, off the tape.
func (s *Scope) reducedLoss(value *expr.Program, inputs []*Tensor, r Reduction) *Tensor {
	l := &inputs[0].layout
	t := l.Type
	if r != NoReduction {
		t = t.Wide()
	}
	loss := s.empty(l.Packed(t))
	s.runMap(value, nil, append(slices.Clone(inputs), loss)...)
	if r == NoReduction {
		return loss
	}
	if loss = s.reduceAll([...]op.Reduction{MeanReduction: op.Mean, SumReduction: op.Sum}[r], loss); t != l.Type {
		return s.copyOf(loss, op.Dense(l.Type))
	}
	return loss
}

// reduceAll folds all of x into a scalar, off the tape.
func (s *Scope) reduceAll(kind op.Reduction, x *Tensor) *Tensor {
	return s.reduce(kind, x, []int{0, 1, 2, 3, 4, 5, 6, 7}[:x.Rank()])
}

// trackLoss completes the node of an elementwise loss, in which each element has the given factor.
func (n *node) trackLoss(f *lossFormula, inputs []*Tensor, factor float64) {
	saved := make([]*Tensor, len(inputs))
	for i, x := range inputs {
		saved[i] = n.save(x)
	}
	n.backward = func(s *Scope, dy *Tensor) {
		full := &saved[0].layout
		for i, to := range n.inputs {
			if !to.wanted() {
				continue
			}
			t := to.layout.Type
			if to.layout.Len() != full.Len() {
				t = t.Wide() // It is still to be summed.
			}
			grad := s.empty(full.Packed(t))
			s.runMap(f.gradients[i], []float64{factor}, append(slices.Clone(saved), dy, grad)...)
			s.give(to, grad)
		}
	}
}
