package op

import (
	"errors"
	"fmt"
)

// A PadMode says what lies beyond the ends of an axis. The kernels have a copy of these numbers.
type PadMode uint8

// The padding modes.
const (
	PadConstant PadMode = iota
	PadReflect
	PadReplicate
	PadCircular
)

func (m PadMode) String() string {
	if m > PadCircular {
		return fmt.Sprintf("PadMode(%d)", uint8(m))
	}
	return [...]string{"constant", "reflect", "replicate", "circular"}[m]
}

// A PadAxis is one axis of a Pad. Position i of the result is position i − Before
// of the input, which is counted from the end if Reversed is set.
type PadAxis struct {
	In, Out, Before int
	Reversed        bool
}

// IsCopy reports whether the axis stays as it is.
func (a PadAxis) IsCopy() bool { return a == PadAxis{In: a.In, Out: a.In} }

// Source returns the position of the input that a position of the result reads, or −1 for the constant.
func (a *PadAxis) Source(mode PadMode, position int) int {
	at := position - a.Before
	if at < 0 || at >= a.In {
		switch mode {
		case PadConstant:
			return -1
		case PadReflect:
			period := max(2*(a.In-1), 1)
			at = max(at, -at) % period
			at = min(at, period-at)
		case PadReplicate:
			at = min(max(at, 0), a.In-1)
		case PadCircular:
			at = (at%a.In + a.In) % a.In
		}
	}
	if a.Reversed {
		return a.In - 1 - at
	}
	return at
}

// A Pad copies X to Y, and pads, crops or reverses each axis on the way. Both are
// row-major, of any type, and no size is 0. Rank is at least 1.
type Pad struct {
	Type DType
	Rank int
	Axes [MaxRank]PadAxis
	Mode PadMode
	// HasValue adds an operand that holds the constant, which is otherwise 0.
	HasValue   bool
	Misaligned OperandSet
}

// The operands of a Pad.
const (
	PadX = iota
	PadY
	PadValue
)

// FamilyPad is the family of every Pad.
var FamilyPad = newFamily("pad")

// Family implements Desc.
func (Pad) Family() Family { return FamilyPad }

// Shapes returns those of X and Y.
func (d *Pad) Shapes() (in, out []int) {
	for _, a := range d.Axes[:d.Rank] {
		in, out = append(in, a.In), append(out, a.Out)
	}
	return in, out
}

// Operands implements Desc.
func (d Pad) Operands() []Operand {
	in, out := d.Shapes()
	return []Operand{
		PadX:     operand("x", In, Dense(d.Type, in...)),
		PadY:     operand("y", Out, Dense(d.Type, out...)),
		PadValue: operand("value", In, Dense(typeIf(d.HasValue, d.Type))),
	}
}

// Validate implements Desc.
func (d Pad) Validate() error {
	if d.HasValue && d.Mode != PadConstant {
		return errors.New("only constant padding takes a value")
	}
	return nil
}

func (d Pad) String() string {
	in, out := d.Shapes()
	return fmt.Sprintf("%v%v to %v %v", d.Type, in, out, d.Mode) + flag(d.HasValue, "value")
}
