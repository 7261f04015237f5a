package op

import "fmt"

// A Scan computes running sums or products along the middle axis of X, which is
// [Outer, Length, Inner]. Y has X's shape and type. Both are row-major, and no
// size is 0. Floats are accumulated in float64, and integers wrap.
type Scan struct {
	Type                 DType
	Outer, Length, Inner int
	// Product multiplies in place of adding.
	Product bool
	// Exclusive leaves each element out of its own result, so the first result is 0, or 1 for a product.
	Exclusive bool
	// Reverse starts at the end of the axis.
	Reverse bool
}

// The operands of a Scan.
const (
	ScanX = iota
	ScanY
)

// FamilyScan is the family of every Scan.
var FamilyScan = newFamily("scan")

// Family implements Desc.
func (Scan) Family() Family { return FamilyScan }

// Operands implements Desc.
func (d Scan) Operands() []Operand {
	l := Dense(d.Type, d.Outer, d.Length, d.Inner)
	return []Operand{ScanX: operand("x", In, l), ScanY: operand("y", Out, l)}
}

// Validate implements Desc.
func (d Scan) Validate() error {
	if !d.Type.IsFloat() && d.Type != d.Type.Wide() {
		return typeErrorf("the type must be a float type, int64 or uint64, not %v", d.Type)
	}
	return nil
}

func (d Scan) String() string {
	return fmt.Sprintf("%v[%d %d %d]", d.Type, d.Outer, d.Length, d.Inner) +
		flag(d.Product, "product") + flag(d.Exclusive, "exclusive") + flag(d.Reverse, "reverse")
}
