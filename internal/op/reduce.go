package op

import "fmt"

// A Reduction is a way to fold values into one.
type Reduction uint8

// The reductions. A NaN wins Max and Min and their Arg forms; among equals the first does.
const (
	Sum Reduction = iota
	Mean
	Max
	Min
	ArgMax
	ArgMin
)

func (r Reduction) String() string {
	return [...]string{"sum", "mean", "max", "min", "argmax", "argmin"}[r]
}

// A Reduce folds the middle axis of X, which is [Outer, Length, Inner], to give
// Y, which is [Outer, Inner]. Both are row-major, and no size is 0. It works in
// Type.Wide(), and a float sum stays within tolerance at any length.
type Reduce struct {
	Kind                 Reduction
	Type                 DType
	Outer, Length, Inner int
	Misaligned           OperandSet
}

// The operands of a Reduce.
const (
	ReduceX = iota
	ReduceY
)

// OutType is the type of Y.
func (d *Reduce) OutType() DType {
	switch {
	case d.Kind == ArgMax || d.Kind == ArgMin:
		return Int64
	case d.Kind == Sum && !d.Type.IsFloat():
		return d.Type.Wide()
	default:
		return d.Type
	}
}

// FamilyReduce is the family of every Reduce.
var FamilyReduce = newFamily("reduce")

// Family implements Desc.
func (Reduce) Family() Family { return FamilyReduce }

// Operands implements Desc.
func (d Reduce) Operands() []Operand {
	return []Operand{
		ReduceX: operand("x", In, Dense(d.Type, d.Outer, d.Length, d.Inner)),
		ReduceY: operand("y", Out, Dense(d.OutType(), d.Outer, d.Inner)),
	}
}

// Validate implements Desc.
func (d Reduce) Validate() error {
	if d.Kind == Mean {
		return needFloat(d.Type)
	}
	return nil
}

func (d Reduce) String() string {
	return fmt.Sprintf("%v %v[%d %d %d]", d.Kind, d.Type, d.Outer, d.Length, d.Inner)
}
