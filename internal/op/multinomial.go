package op

import "fmt"

// A Multinomial turns uniform numbers into classes. Totals, [Rows, Classes], holds
// the running sums of each row's weights, and Points, [Rows, Count], holds numbers
// from [0, 1); both are float64. Out, [Rows, Count], gets the first class whose running
// sum exceeds the point times the row's total, or equals that total. All are
// row-major, and no size is 0.
//
// A row whose total is not positive and finite gives an IndexError that names the
// row, from the call or from the stream's next Sync.
type Multinomial struct {
	Rows, Classes, Count int
}

// The operands of a Multinomial.
const (
	MultinomialTotals = iota
	MultinomialPoints
	MultinomialOut
)

// FamilyMultinomial is the family of every Multinomial.
var FamilyMultinomial = newFamily("multinomial")

// Family implements Desc.
func (Multinomial) Family() Family { return FamilyMultinomial }

// Operands implements Desc.
func (d Multinomial) Operands() []Operand {
	return []Operand{
		MultinomialTotals: operand("totals", In, Dense(Float64, d.Rows, d.Classes)),
		MultinomialPoints: operand("points", In, Dense(Float64, d.Rows, d.Count)),
		MultinomialOut:    operand("out", Out, Dense(Int64, d.Rows, d.Count)),
	}
}

// Validate implements Desc.
func (Multinomial) Validate() error { return nil }

// BadRow returns the error for a row that cannot be drawn from.
func (d Multinomial) BadRow(row int) error {
	return &IndexError{Family: FamilyMultinomial, Index: int64(row), Length: int64(d.Rows)}
}

func (d Multinomial) String() string {
	return fmt.Sprintf("%d draws from [%d %d]", d.Count, d.Rows, d.Classes)
}
