package op

import "fmt"

// A ResampleAxis describes the table of one axis of a Resample. A tap is a position
// of the input with a weight. The taps of position i of the result are those from
// starts[i] up to starts[i+1], in the operands sources and weights.
type ResampleAxis struct {
	In, Out int
	// Taps is their number in all. MostTaps is the most that one position has; any more are ignored.
	Taps, MostTaps int
}

// A Resample makes each pixel of Y a weighted sum of pixels of X, with one table for
// the rows and one for the columns. X is [Outer, In, In, Inner] and Y is [Outer, Out,
// Out, Inner], both row-major, and no size is 0. The weights have the wide type.
//
// The gradient is another Resample, with the tables transposed.
type Resample struct {
	Type         DType
	Outer, Inner int
	Axes         [2]ResampleAxis
	// Copies says that each position has one tap of weight 1. The starts and
	// the weights are then absent, and the type need not be a float type.
	Copies     bool
	Misaligned OperandSet
}

// The operands of a Resample. Each of the last three is followed by its like for the columns.
const (
	ResampleX       = 0
	ResampleY       = 1
	ResampleSources = 2
	ResampleStarts  = 4
	ResampleWeights = 6
)

// FamilyResample is the family of every Resample.
var FamilyResample = newFamily("resample")

// Family implements Desc.
func (Resample) Family() Family { return FamilyResample }

// Operands implements Desc.
func (d Resample) Operands() []Operand {
	operands := make([]Operand, ResampleWeights+2)
	operands[ResampleX] = operand("x", In, Dense(d.Type, d.Outer, d.Axes[0].In, d.Axes[1].In, d.Inner))
	operands[ResampleY] = operand("y", Out, Dense(d.Type, d.Outer, d.Axes[0].Out, d.Axes[1].Out, d.Inner))
	for i, name := range []string{"row", "column"} {
		a := d.Axes[i]
		operands[ResampleSources+i] = operand(name+" sources", In, Dense(Int64, a.Taps)).indexing(a.In)
		operands[ResampleStarts+i] = operand(name+" starts", In, Dense(typeIf(!d.Copies, Int64), a.Out+1)).indexing(a.Taps + 1)
		operands[ResampleWeights+i] = operand(name+" weights", In, Dense(typeIf(!d.Copies, d.Type.Wide()), a.Taps))
	}
	return operands
}

// Validate implements Desc.
func (d Resample) Validate() error {
	if d.Copies {
		return nil
	}
	return needFloat(d.Type)
}

func (d Resample) String() string {
	rows, columns := d.Axes[0], d.Axes[1]
	return fmt.Sprintf("%v[%d %d %d %d] to %dx%d taps %dx%d", d.Type, d.Outer, rows.In, columns.In, d.Inner,
		rows.Out, columns.Out, rows.MostTaps, columns.MostTaps) + flag(d.Copies, "copies")
}
