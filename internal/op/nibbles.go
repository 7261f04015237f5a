package op

import "fmt"

// Nibbles converts between channels-last float32 and blocked uint4 codes. The call's scalars are the scale and the zero point.
// A code is x / scale, rounded half to even, plus the zero point, clamped. NaN, and lanes past the last channel, get the zero point.
type Nibbles struct {
	N, Channels, Pixels int
	ToCodes             bool
}

// The operands of Nibbles.
const (
	NibblesFloats = iota
	NibblesCodes
)

// FamilyNibbles is the family of every Nibbles.
var FamilyNibbles = newFamily("nibbles")

// Family implements Desc.
func (Nibbles) Family() Family { return FamilyNibbles }

// Operands implements Desc.
func (d Nibbles) Operands() []Operand {
	floats, codes := Out, In
	if d.ToCodes {
		floats, codes = In, Out
	}
	return []Operand{
		NibblesFloats: operand("floats", floats, Dense(Float32, d.N, d.Pixels, d.Channels)),
		NibblesCodes:  operand("codes", codes, CodeUint4.Blocked(d.N, d.Channels, d.Pixels, 1)),
	}
}

// Validate implements Desc.
func (d Nibbles) Validate() error {
	if min(d.N, d.Channels, d.Pixels) < 1 {
		return fmt.Errorf("%v has no elements", d)
	}
	return nil
}

func (d Nibbles) String() string {
	return fmt.Sprintf("batch %d channels %d pixels %d", d.N, d.Channels, d.Pixels) + flag(d.ToCodes, "to codes")
}
