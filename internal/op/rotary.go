package op

import "fmt"

// A Rotary turns pairs of features in each row of X: (a, b) becomes
// (a·cos − b·sin, a·sin + b·cos), computed in Type.Wide(). A row has Width
// features, of which the first 2·Pairs are turned and the rest are copied.
// Cos and Sin have Pairs values for each row. Within a row, elements are adjacent.
type Rotary struct {
	// TableType is that of Cos and Sin: Type, or Type.Wide().
	Type, TableType DType
	// Rank, from 1 to MaxRank−1, and Shape describe the axes that number the rows.
	Rank         int
	Shape        Dims
	Strides      [RotaryY + 1]Dims // by operand
	Width, Pairs int
	// Interleaved pairs the features 2i and 2i+1. Otherwise i goes with Pairs+i.
	Interleaved bool
	// Inverse negates the sines, which gives the gradient.
	Inverse    bool
	Misaligned OperandSet
}

// The operands of a Rotary.
const (
	RotaryX = iota
	RotaryCos
	RotarySin
	RotaryY
)

// NewRotary describes the operands, which differ in shape only on their last axes.
// It puts the other axes in y's memory order, and merges those that it can.
func NewRotary(x, cos, sin, y Layout) Rotary {
	last, order := x.Rank-1, y.Order()
	d := Rotary{Type: x.Type, TableType: cos.Type, Width: x.Shape[last], Pairs: cos.Shape[last]}
	for _, axis := range order[:x.Rank] {
		if axis != last {
			d.Shape[d.Rank] = x.Shape[axis]
			for i, l := range [...]*Layout{&x, &cos, &sin, &y} {
				d.Strides[i][d.Rank] = l.Strides[axis]
			}
			d.Rank++
		}
	}
	if d.Rank = collapse(d.Rank, &d.Shape, d.Strides[:]); d.Rank == 0 {
		d.Rank, d.Shape[0] = 1, 1
	}
	return d
}

// Rows is the number of rows.
func (d *Rotary) Rows() int { return Product(d.Shape[:d.Rank]) }

// FamilyRotary is the family of every Rotary.
var FamilyRotary = newFamily("rotary")

// Family implements Desc.
func (Rotary) Family() Family { return FamilyRotary }

// Operands implements Desc.
func (d Rotary) Operands() []Operand {
	rows := func(position int, t DType, length int) Layout {
		l := Layout{t, d.Rank + 1, d.Shape, d.Strides[position]}
		l.Shape[d.Rank], l.Strides[d.Rank] = length, 1
		return l
	}
	return []Operand{
		RotaryX:   operand("x", In, rows(RotaryX, d.Type, d.Width)),
		RotaryCos: operand("cos", In, rows(RotaryCos, d.TableType, d.Pairs)),
		RotarySin: operand("sin", In, rows(RotarySin, d.TableType, d.Pairs)),
		RotaryY:   operand("y", Out, rows(RotaryY, d.Type, d.Width)),
	}
}

// Validate implements Desc.
func (d Rotary) Validate() error {
	if err := needFloat(d.Type); err != nil || d.TableType == d.Type || d.TableType == d.Type.Wide() {
		return err
	}
	return typeErrorf("the tables must have the input's type, or float32 for a half type, not %v", d.TableType)
}

func (d Rotary) String() string {
	return fmt.Sprintf("%d pairs of %v%v by %d", d.Pairs, d.Type, d.Shape[:d.Rank], d.Width) +
		flag(d.Interleaved, "interleaved") + flag(d.Inverse, "inverse")
}
