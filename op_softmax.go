package tenon

import (
	"math"
	"slices"

	"github.com/tenon/tenon/internal/op"
)

// Softmax returns eˣ over its sum along an axis. A row of −Inf gives NaN.
func (s *Scope) Softmax(x *Tensor, axis int) *Tensor { return s.softmax("Softmax", false, x, axis) }

// LogSoftmax returns the logarithm of [Scope.Softmax], without its underflow.
func (s *Scope) LogSoftmax(x *Tensor, axis int) *Tensor {
	return s.softmax("LogSoftmax", true, x, axis)
}

func (s *Scope) softmax(name string, log bool, x *Tensor, axis int) *Tensor {
	defer s.takeTurn().end()
	m := s.begin(name, x)
	s.needFloat(x)
	x, order := s.asRows(x, s.axis(axis, x.Rank()))
	y := s.empty(x.layout.Packed(x.layout.Type))
	d := op.Softmax{Type: x.layout.Type, Rows: op.Product(x.layout.Dims()[:x.Rank()-1]), Length: x.Dim(-1), Log: log}
	s.runSoftmax(d, x, y, nil)
	if n := s.track(y, x); n != nil {
		y := n.save(y)
		d.Backward = true
		n.backward = func(s *Scope, dy *Tensor) {
			dx := s.empty(n.layout)
			s.runSoftmax(d, dx, y, s.contiguous(dy))
			s.give(n.inputs[0], dx)
		}
	}
	if order != nil {
		y = s.permute(y, inverse(order))
	}
	return s.end(m, y)
}

// asRows returns x contiguous with an axis moved to the end, and the order of
// its axes if that has changed.
func (s *Scope) asRows(x *Tensor, axis int) (*Tensor, []int) {
	if axis == x.Rank()-1 {
		return s.contiguous(x), nil
	}
	order := append(slices.Delete([]int{0, 1, 2, 3, 4, 5, 6, 7}[:x.Rank()], axis, axis+1), axis)
	return s.contiguous(s.permute(x, order)), order
}

func (s *Scope) runSoftmax(d op.Softmax, x, y, dy *Tensor) {
	if x.Len() == 0 {
		return
	}
	var a arguments
	a.set(op.SoftmaxX, x, d.Backward)
	a.set(op.SoftmaxY, y, !d.Backward)
	a.set(op.SoftmaxYGrad, dy, false)
	d.Misaligned = s.misaligned(&a)
	launch(s, &d, op.FamilySoftmax, &a)
}

// IgnoredLabel marks a position that takes no part in [Scope.CrossEntropy].
const IgnoredLabel = op.IgnoredLabel

// CrossEntropy returns the mean of −log softmax(logits) at the labels, as a
// scalar. The logits are [N, Classes, ...], and the labels [N, ...], of [Int32]
// or [Int64]. A label out of range is an [ErrIndex], as in [Scope.Gather].
func (s *Scope) CrossEntropy(logits, labels *Tensor) *Tensor {
	defer s.takeTurn().end()
	m := s.begin("CrossEntropy", logits, labels)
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
