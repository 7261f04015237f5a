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

// A WeightedCrossEntropy gives a loss for each row of logits. With p = softmax(row), the
// row's label y, a weight w for each class, and the call's one scalar ε:
//
//	loss = −(1 − ε) · w[y] · log p[y] − ε/Classes · Σ w[c] · log p[c]
//
// The second term is left out if ε is 0. It also writes each row's w[y]. Backward, it
// overwrites the logits' gradient from that of each loss. An ignored row gets zeros in every
// output. Sizes and labels are as in a CrossEntropy.
type WeightedCrossEntropy CrossEntropy

// The operands of a WeightedCrossEntropy. All but the labels, the logits and their gradient have the wide type.
const (
	WeightedLogits = iota
	WeightedLabels
	WeightedWeights
	WeightedLosses       // or, backward, their gradient
	WeightedLabelWeights // forward only
	WeightedWeightSum    // backward only: Σ w
	WeightedLogitsGrad
)

// FamilyWeightedCrossEntropy is the family of every WeightedCrossEntropy.
var FamilyWeightedCrossEntropy = newFamily("weighted-cross-entropy")

// Family implements Desc.
func (WeightedCrossEntropy) Family() Family { return FamilyWeightedCrossEntropy }

// Operands implements Desc.
func (d WeightedCrossEntropy) Operands() []Operand {
	role, wide := Out, d.Type.Wide()
	if d.Backward {
		role = In
	}
	return []Operand{
		WeightedLogits:       operand("logits", In, Dense(d.Type, d.Rows, d.Classes)),
		WeightedLabels:       operand("labels", In, Dense(d.LabelType, d.Rows)).indexing(d.Classes),
		WeightedWeights:      operand("weights", In, Dense(wide, d.Classes)),
		WeightedLosses:       operand("losses", role, Dense(wide, d.Rows)),
		WeightedLabelWeights: operand("labels' weights", Out, Dense(typeIf(!d.Backward, wide), d.Rows)),
		WeightedWeightSum:    operand("sum of the weights", In, Dense(typeIf(d.Backward, wide))),
		WeightedLogitsGrad:   operand("logits gradient", Out, Dense(typeIf(d.Backward, d.Type), d.Rows, d.Classes)),
	}
}

// Validate implements Desc.
func (d WeightedCrossEntropy) Validate() error { return CrossEntropy(d).Validate() }

func (d WeightedCrossEntropy) String() string { return CrossEntropy(d).String() }
