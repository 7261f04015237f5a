package op

import (
	"errors"
	"fmt"
)

// A Softmax normalises each row of X to give Y; or, backward, overwrites X's
// gradient from Y and Y's gradient. All are [Rows, Length], row-major, in one
// float type, and no size is 0. A row of −Inf, or with a NaN or +Inf, gives NaN.
type Softmax struct {
	Type         DType
	Rows, Length int
	// Log gives the logarithm, without ever forming the probability.
	Log        bool
	Backward   bool
	Misaligned OperandSet
}

// The operands of a Softmax.
const (
	SoftmaxX = iota
	SoftmaxY
	SoftmaxYGrad
)

// FamilySoftmax is the family of every Softmax.
var FamilySoftmax = newFamily("softmax")

// Family implements Desc.
func (Softmax) Family() Family { return FamilySoftmax }

// Operands implements Desc.
func (d Softmax) Operands() []Operand {
	rows := Dense(d.Type, d.Rows, d.Length)
	if d.Backward {
		return []Operand{operand("dx", Out, rows), operand("y", In, rows), operand("dy", In, rows)}
	}
	return []Operand{operand("x", In, rows), operand("y", Out, rows), {Name: "dy"}}
}

// Validate implements Desc.
func (d Softmax) Validate() error { return needFloat(d.Type) }

func (d Softmax) String() string {
	return fmt.Sprintf("%v[%d %d]", d.Type, d.Rows, d.Length) + flag(d.Log, "log") + flag(d.Backward, "backward")
}

// IgnoredLabel marks a row that takes no part in a cross-entropy, as in PyTorch.
const IgnoredLabel = -100

// A CrossEntropy gives the mean of −log softmax(logits)[label] over the rows
// that are not ignored (NaN if all are), and the count of those rows. Backward,
// it overwrites the logits' gradient from the loss's gradient and that count,
// recomputing the softmax; an ignored row gets zeros. Logits are [Rows,
// Classes], row-major, and no size is 0. A label out of range is treated as a
// Gather treats an index.
type CrossEntropy struct {
	Type, LabelType DType
	Rows, Classes   int
	Backward        bool
	Misaligned      OperandSet
}

// The operands of a CrossEntropy.
const (
	CrossEntropyLogits = iota
	CrossEntropyLabels
	CrossEntropyLoss  // one element of Type: the loss or, backward, its gradient
	CrossEntropyCount // one float64
	CrossEntropyLogitsGrad
)

// FamilyCrossEntropy is the family of every CrossEntropy.
var FamilyCrossEntropy = newFamily("cross-entropy")

// Family implements Desc.
func (CrossEntropy) Family() Family { return FamilyCrossEntropy }

// Operands implements Desc.
func (d CrossEntropy) Operands() []Operand {
	role := Out
	if d.Backward {
		role = In
	}
	return []Operand{
		CrossEntropyLogits:     operand("logits", In, Dense(d.Type, d.Rows, d.Classes)),
		CrossEntropyLabels:     operand("labels", In, Dense(d.LabelType, d.Rows)).indexing(d.Classes),
		CrossEntropyLoss:       operand("loss", role, Dense(d.Type)),
		CrossEntropyCount:      operand("count", role, Dense(Float64)),
		CrossEntropyLogitsGrad: operand("logits gradient", Out, Dense(typeIf(d.Backward, d.Type), d.Rows, d.Classes)),
	}
}

// Validate implements Desc.
func (d CrossEntropy) Validate() error {
	return errors.Join(needFloat(d.Type), needIndex(d.LabelType))
}

func (d CrossEntropy) String() string {
	return fmt.Sprintf("%v[%d %d] by %v", d.Type, d.Rows, d.Classes, d.LabelType) + flag(d.Backward, "backward")
}
