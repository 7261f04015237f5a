package op

import (
	"errors"
	"fmt"
)

// A Recoding converts between channels-last float32 and blocked codes of uint4, uint8 or int8. The call's scalars are the scale and the zero point.
//
// A code is x / scale, rounded half to even, plus the zero point, clamped. NaN, and lanes past the last channel, get the zero point.
// A float is (code − zero point) · scale, for the greatest code under its window, so a max pooling can come in the same pass.
type Recoding struct {
	Code        Code
	N, Channels int
	Window      // In is the size of the codes, and Out that of the floats.
	ToCodes     bool
	Misaligned  OperandSet // Only the floats may be.
}

// The operands of a Recoding.
const (
	RecodingFloats = iota
	RecodingCodes
)

// FamilyRecoding is the family of every Recoding.
var FamilyRecoding = newFamily("recoding")

// Family implements Desc.
func (Recoding) Family() Family { return FamilyRecoding }

// Operands implements Desc.
func (d Recoding) Operands() []Operand {
	floats, codes := Out, In
	if d.ToCodes {
		floats, codes = In, Out
	}
	return []Operand{
		RecodingFloats: operand("floats", floats, Dense(Float32, d.N, d.Out[0], d.Out[1], d.Channels)),
		RecodingCodes:  operand("codes", codes, d.Code.Blocked(d.N, d.Channels, d.In[0], d.In[1])),
	}
}

// PixelWindow returns the window that sees each pixel of an image by itself.
func PixelWindow(size [2]int) Window {
	ones := [2]int{1, 1}
	return Window{In: size, Out: size, Size: ones, Stride: ones, Dilation: ones}
}

// MostRecodingTaps is the largest window that a Recoding pools.
const MostRecodingTaps = 64

// Pools reports whether the window is any other than a PixelWindow.
func (d *Recoding) Pools() bool { return d.Window != PixelWindow(d.In) }

// Validate implements Desc.
func (d Recoding) Validate() error {
	switch {
	case !d.Code.IsNarrow():
		return typeErrorf("the code must be uint4, uint8 or int8, not %v", d.Code)
	case min(d.N, d.Channels, d.In[0], d.In[1]) < 1:
		return fmt.Errorf("%v has no elements", d)
	case d.Misaligned.Has(RecodingCodes):
		return errors.New("the codes must be aligned")
	case d.Pools() && (d.ToCodes || d.Taps() > MostRecodingTaps || d.Dilation != [2]int{1, 1}):
		return fmt.Errorf("only a conversion to floats pools, with at most %d taps and no dilation", MostRecodingTaps)
	}
	return Pool{Type: Float32, Window: d.Window}.Validate()
}

func (d Recoding) String() string {
	from, to := d.Code.String(), Float32.String()
	if d.ToCodes {
		from, to = to, from
	}
	return fmt.Sprintf("%s to %s batch %d channels %d %v", from, to, d.N, d.Channels, d.Window) + flag(d.Pools(), "max")
}
