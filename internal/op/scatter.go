package op

import "fmt"

// A Combine says how a Scatter joins an update with the value that is there. The kernel has a copy of these numbers.
type Combine uint8

// The ways to combine. A NaN wins a maximum and a minimum.
const (
	CombineReplace Combine = iota
	CombineSum
	CombineProduct
	CombineMax
	CombineMin
	// CombineMean is the mean of a value and its updates, rounded down. No sum overflows on the way.
	CombineMean
	// CombineMeanOfUpdates is CombineMean without the value, which stays only if it has no updates.
	CombineMeanOfUpdates
)

func (c Combine) String() string {
	if c > CombineMeanOfUpdates {
		return fmt.Sprintf("Combine(%d)", uint8(c))
	}
	return [...]string{"replace", "sum", "product", "max", "min", "mean", "mean of updates"}[c]
}

// A Scatter combines blocks of updates, in their order, with the blocks of data that
// a Gather of the same sizes would read. Its operands and its errors are that Gather's,
// with the updates in the place of out.
//
// CombineReplace takes any type. The others take wide types, and the means only integers.
type Scatter struct {
	Type, IndexType             DType
	Outer, Length, Block, Count int
	MatchOuter, Wrap            bool
	Combine                     Combine
	Misaligned                  OperandSet
}

// Gather returns the problem that reads the places which d writes.
func (d *Scatter) Gather() Gather {
	return Gather{
		Type: d.Type, IndexType: d.IndexType, Outer: d.Outer, Length: d.Length, Block: d.Block, Count: d.Count,
		MatchOuter: d.MatchOuter, Wrap: d.Wrap, Misaligned: d.Misaligned,
	}
}

// FamilyScatter is the family of every Scatter.
var FamilyScatter = newFamily("scatter")

// Family implements Desc.
func (Scatter) Family() Family { return FamilyScatter }

// Operands implements Desc.
func (d Scatter) Operands() []Operand {
	operands := d.Gather().Operands()
	operands[GatherData].Role, operands[GatherOut].Role, operands[GatherOut].Name = InOut, In, "updates"
	return operands
}

// Validate implements Desc.
func (d Scatter) Validate() error {
	if d.Combine != CombineReplace && d.Type != d.Type.Wide() || d.Combine >= CombineMean && d.Type.IsFloat() {
		return typeErrorf("a scatter cannot take the %v of %v", d.Combine, d.Type)
	}
	return needIndex(d.IndexType)
}

func (d Scatter) String() string { return fmt.Sprint(d.Gather(), " ", d.Combine) }
