package op

import "fmt"

// A Pool takes the maximum or the average of each window of X, for each
// channel, to give Y; or, backward, overwrites X's gradient from Y's. Both are
// channels-last with no gaps, in a float type, and no size is 0.
//
// A maximum ignores padding, and is −Inf for a window of padding alone. A NaN
// wins it, and among equals the first tap does.
//
// The CPU also takes Uint8 and Int8, where PoolsBytes holds.
type Pool struct {
	Type        DType
	N, Channels int
	Window
	Average bool
	// CountPad makes an average divide by the taps within the padded input
	// (Pad and PadAfter), not by those within the input.
	CountPad bool
	Backward bool
	// Argmax adds an operand with Y's layout and the type ArgmaxType, which the
	// forward maximum writes and the backward one reads: the winning tap,
	// row·Size[1] + column, or Taps() where no gradient flows.
	Argmax bool
	// AfterReLU records no winner for a maximum of 0 or less. The backward pass
	// then applies the gradient of the ReLU that made X, at no cost.
	AfterReLU  bool
	Misaligned OperandSet
}

// The operands of a Pool.
const (
	PoolX = iota
	PoolY
	PoolArgmax
)

// ArgmaxType is the narrowest type that holds 0 to Taps().
func (d *Pool) ArgmaxType() DType {
	if d.Taps() < 256 {
		return Uint8
	}
	return Int32
}

// Divisor is the number of taps that an average counts along one axis. An
// average that counts none is 0.
func (d *Pool) Divisor(axis, out int) int {
	start, _ := d.Source(axis, out, 0)
	tapsBefore := func(limit int) int { return min(CeilDiv(max(limit-start, 0), d.Dilation[axis]), d.Size[axis]) }
	if d.CountPad {
		return tapsBefore(d.In[axis] + d.PadAfter[axis])
	}
	return tapsBefore(d.In[axis]) - tapsBefore(0)
}

// FamilyPool is the family of every Pool.
var FamilyPool = newFamily("pool")

// Family implements Desc.
func (Pool) Family() Family { return FamilyPool }

// Operands implements Desc.
func (d Pool) Operands() []Operand {
	xRole, yRole := In, Out
	if d.Backward {
		xRole, yRole = Out, In
	}
	return []Operand{
		PoolX:      operand("x", xRole, ChannelsLast(d.Type, d.N, d.Channels, d.In[0], d.In[1])),
		PoolY:      operand("y", yRole, ChannelsLast(d.Type, d.N, d.Channels, d.Out[0], d.Out[1])),
		PoolArgmax: operand("argmax", yRole, ChannelsLast(typeIf(d.Argmax, d.ArgmaxType()), d.N, d.Channels, d.Out[0], d.Out[1])).indexing(d.Taps() + 1),
	}
}

// Validate implements Desc.
func (d Pool) Validate() error {
	for axis := range 2 {
		if pad := max(d.Pad[axis], d.PadAfter[axis]); pad >= d.Reach(axis) {
			return fmt.Errorf("the padding must be less than the window's span of %d, not %d", d.Reach(axis), pad)
		}
	}
	if d.PoolsBytes() {
		return nil
	}
	return needFloat(d.Type)
}

// PoolsBytes reports whether the problem is a plain maximum of bytes, in which every window has an element.
func (d *Pool) PoolsBytes() bool {
	return (d.Type == Uint8 || d.Type == Int8) && !d.Average && !d.Backward && !d.Argmax && d.Dilation == [2]int{1, 1}
}

func (d Pool) String() string {
	return fmt.Sprintf("%v batch %d channels %d %v", d.Type, d.N, d.Channels, d.Window) + flag(!d.Average, "max") +
		flag(d.Average, "average") + flag(d.CountPad, "count-pad") + flag(d.Argmax, "argmax") +
		flag(d.AfterReLU, "after-relu") + flag(d.Backward, "backward")
}
