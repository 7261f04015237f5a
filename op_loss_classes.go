package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/expr"
	"github.com/tenon/tenon/internal/op"
)

// IgnoredLabel marks a position that takes no part in [Scope.CrossEntropy]. It is PyTorch's default ignore_index, −100.
const IgnoredLabel = op.IgnoredLabel

// LabelSmoothing has [Scope.CrossEntropy] move a share, from 0 to 1, of each label's probability evenly to all the classes.
func LabelSmoothing(share float64) Option {
	return option{optLabelSmoothing, func(s *settings) { s.smoothing = share }}
}

// ClassWeights has [Scope.CrossEntropy] multiply each class's term by a weight. The weights are a
// vector of any float type, with a value for each class, or nil for none. They must be constants.
func ClassWeights(w *Tensor) Option {
	return option{optClassWeights, func(s *settings) { s.lossWeights = w }}
}

// CrossEntropy returns the mean of −log softmax(logits) at the labels, as a scalar of the logits'
// type. The logits are [N, Classes, ...], of a float type, and the labels are [N, ...], of [Int32]
// or [Int64]. Logits of [Classes] take a scalar label. A label out of range is an [ErrIndex], as in
// [Scope.Gather].
//
// A position whose label is [IgnoredLabel] has a loss and a gradient of 0, and the mean does not
// count it. The mean of no positions is NaN.
//
// It takes [LabelSmoothing], [ClassWeights] and a [Reduction]. With the probabilities p, the weights
// w and the smoothing ε, the loss of a position with the label y is
//
//	−(1 − ε) · w[y] · log p[y] − ε/Classes · Σ w[c] · log p[c]
//
// and the mean divides by the sum of w[y] over the positions. [NoReduction] gives the labels' shape.
func (s *Scope) CrossEntropy(logits, labels *Tensor, options ...Option) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("CrossEntropy", logits, labels)
	o := s.readLossOptions(options, optLabelSmoothing|optClassWeights)
	if logits.Rank() == 0 {
		s.fail(ErrShape, "the logits must be [N, Classes], not a scalar")
	}
	classAxis := min(1, logits.Rank()-1)
	if want := slices.Delete(logits.Shape(), classAxis, classAxis+1); !slices.Equal(want, labels.layout.Dims()) {
		s.fail(ErrShape, "the labels must have the shape %v: the logits' without the classes, which are axis %d", want, classAxis)
	}
	d := op.CrossEntropy{Type: logits.layout.Type, LabelType: labels.layout.Type, Rows: labels.Len(), Classes: logits.Dim(classAxis)}
	s.validate(d)
	if d.Classes == 0 && d.Rows > 0 {
		s.fail(ErrIndex, "every label is out of range for 0 classes")
	}
	logits, _ = s.asRows(logits, classAxis)
	labels = s.contiguous(labels)
	if o.lossWeights != nil || o.smoothing != 0 || o.reduction != MeanReduction {
		return s.end(m, s.weightedCrossEntropy(op.WeightedCrossEntropy(d), logits, labels, o))
	}
	loss, count := s.empty(op.Dense(d.Type)), s.empty(op.Dense(op.Float64))
	if d.Rows == 0 {
		s.fill(loss, math.NaN())
	}
	s.runCrossEntropy(d, logits, labels, loss, count, nil)
	if n := s.track(loss, logits); n != nil {
		logits, labels, count := n.save(logits), n.save(labels), n.save(count)
		d.Backward = true
		n.backward = func(s *Scope, dy *Tensor) {
			grad := s.empty(op.Dense(d.Type, logits.layout.Dims()...))
			s.runCrossEntropy(d, logits, labels, dy, count, grad)
			s.give(n.inputs[0], grad)
		}
	}
	return s.end(m, loss)
}

func (s *Scope) runCrossEntropy(d op.CrossEntropy, logits, labels, loss, count, grad *Tensor) {
	if d.Rows == 0 {
		return
	}
	var a arguments
	a.set(op.CrossEntropyLogits, logits, false)
	a.set(op.CrossEntropyLabels, labels, false)
	a.set(op.CrossEntropyLoss, loss, !d.Backward)
	a.set(op.CrossEntropyCount, count, !d.Backward)
	a.set(op.CrossEntropyLogitsGrad, grad, true)
	d.Misaligned = s.misaligned(&a)
	launch(s, &d, op.FamilyCrossEntropy, &a)
}

// weightedCrossEntropy is the general form of CrossEntropy, for dense logits with the classes last.
func (s *Scope) weightedCrossEntropy(d op.WeightedCrossEntropy, logits, labels *Tensor, o *settings) *Tensor {
	smoothing, perRow := o.smoothing, op.Dense(d.Type.Wide(), labels.layout.Dims()...)
	if !(smoothing >= 0 && smoothing <= 1) {
		s.fail(ErrArgument, "LabelSmoothing must be from 0 to 1, not %v", smoothing)
	}
	weights, losses, labelWeights := s.classWeights(o.lossWeights, op.Dense(perRow.Type, d.Classes)), s.empty(perRow), s.empty(perRow)
	var forward arguments
	forward.set(op.WeightedLabelWeights, labelWeights, true)
	s.runWeightedCrossEntropy(d, &forward, logits, labels, weights, losses, smoothing)

	loss := losses
	var divisor *Tensor
	if o.reduction != NoReduction {
		loss = s.reduceAll(op.Sum, losses)
	}
	if o.reduction == MeanReduction {
		divisor = s.reduceAll(op.Sum, labelWeights)
	}
	loss = s.quotient(loss, divisor, op.Dense(d.Type, loss.layout.Dims()...))
	if n := s.track(loss, logits); n != nil {
		logits, labels, weights, divisor := n.save(logits), n.save(labels), n.save(weights), n.saveIf(divisor != nil, divisor)
		d.Backward = true
		n.backward = func(s *Scope, dy *Tensor) {
			grad := s.empty(op.Dense(d.Type, logits.layout.Dims()...))
			var backward arguments
			backward.set(op.WeightedWeightSum, s.reduceAll(op.Sum, weights), false)
			backward.set(op.WeightedLogitsGrad, grad, true)
			s.runWeightedCrossEntropy(d, &backward, logits, labels, weights, s.quotient(dy, divisor, perRow), smoothing)
			s.give(n.inputs[0], grad)
		}
	}
	return loss
}

// classWeights checks the caller's weights, and returns them in the layout l. If they are nil, it returns ones.
func (s *Scope) classWeights(w *Tensor, l op.Layout) *Tensor {
	if w == nil {
		return s.full(l, 1)
	}
	s.needFloat(w)
	s.needVector(w, "ClassWeights", l.Len())
	if s.tracks(w) {
		s.fail(ErrGradient, "no gradient flows into ClassWeights; Detach them")
	}
	return s.copyOf(w, l)
}

// quotient returns x / divisor in the layout l, off the tape. A nil divisor stands for 1.
func (s *Scope) quotient(x, divisor *Tensor, l op.Layout) *Tensor {
	if divisor == nil {
		return s.copyOf(x, l)
	}
	y := s.empty(l)
	s.runMap(primitives[expr.OpDiv], nil, x, divisor, y)
	return y
}

func (s *Scope) runWeightedCrossEntropy(d op.WeightedCrossEntropy, a *arguments, logits, labels, weights, losses *Tensor, smoothing float64) {
	if d.Rows == 0 {
		return
	}
	a.set(op.WeightedLogits, logits, false)
	a.set(op.WeightedLabels, labels, false)
	a.set(op.WeightedWeights, weights, false)
	a.set(op.WeightedLosses, losses, !d.Backward)
	a.count = op.WeightedLogitsGrad + 1
	d.Misaligned = s.misaligned(a)
	launch(s, &d, op.FamilyWeightedCrossEntropy, a, smoothing)
}
