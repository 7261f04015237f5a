package op

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// A Code is the integer type of a quantised tensor.
type Code uint8

// The codes. Sums, in Int32, are a convolution's result before it is requantised.
const (
	CodeNone Code = iota
	CodeUint4
	CodeUint8
	CodeInt8
	CodeInt32
)

func (c Code) String() string {
	if c > CodeInt32 {
		return fmt.Sprintf("Code(%d)", uint8(c))
	}
	return [...]string{"none", "uint4", "uint8", "int8", "int32"}[c]
}

// Range returns the least and the greatest value.
func (c Code) Range() (low, high int) {
	return [...]int{CodeInt8: -128, CodeInt32: math.MinInt32}[c], [...]int{0, 15, 255, 127, math.MaxInt32}[c]
}

// IsNarrow reports whether c is uint4, uint8 or int8.
func (c Code) IsNarrow() bool { return c >= CodeUint4 && c <= CodeInt8 }

// Lanes is the number of channels that lie together in a blocked tensor.
const Lanes = 8

// Blocked returns the NCHW8 layout, [n, channels/8, h, w, 8], with the channels
// rounded up. A uint4 tensor is held as bytes, so its last axis is 4, with the
// even channel in the low nibble.
func (c Code) Blocked(n, channels, h, w int) Layout {
	lanes := Lanes
	if c == CodeUint4 {
		lanes /= 2
	}
	return Dense([...]DType{Invalid, Uint8, Uint8, Int8, Int32}[c], n, CeilDiv(channels, Lanes), h, w, lanes)
}

// A QuantizedConv is sum = bias + Σ (x − XZero)(w − WZero), exactly, in int32,
// where padding adds nothing. X, W, Y and the residual are blocked; W is
// [OutChannels, InChannels/Groups, Size...]. Lanes past the last channel may
// hold anything in an input, and get YZero in Y. No size is 0.
//
// If the bias takes a sum out of int32's range, or an int32 residual then does, the call or
// the stream's next Sync gives ErrSumOverflow.
//
// A Y of CodeInt32 is the sum, plus an int32 residual, then ReLU. Any other is
// requantised, in float32 with each step rounded and none fused:
//
//	v = float32(sum) · multiplier[channel]
//	v = v + float32(residual − ResidualZero) · the call's first scalar
//	y = clamp(roundHalfEven(v) + YZero), with YZero as the floor under ReLU
type QuantizedConv struct {
	N, InChannels, OutChannels, Groups int
	Window
	// X and W are uint4, uint8 or int8, in any mix. Residual is CodeNone, or
	// CodeInt32 exactly when Y is.
	X, W, Y, Residual          Code
	XZero, YZero, ResidualZero int
	// WZeros has a byte for the filter's zero point, or one for each output
	// channel. It is a string so that the descriptor stays comparable.
	WZeros string
	// The bias is int32, and broadcasts to [N, OutChannels, Out...].
	HasBias     bool
	BiasStrides [4]int
	ReLU        bool
	// ConstFilter says that W will be met again unchanged, so a plan may ask for
	// it packed. The packing's format must spell WZeros if it depends on them.
	ConstFilter bool
	Misaligned  OperandSet
}

// ErrSumOverflow comes from a QuantizedConv.
var ErrSumOverflow = errors.New("the bias or the residual takes a sum out of int32's range; use larger scales for the input or the filter")

// The operands of a QuantizedConv.
const (
	QuantizedX = iota
	QuantizedW
	QuantizedY
	QuantizedBias
	QuantizedResidual
	QuantizedMultiplier // float32, finite and positive, for each output channel; absent for CodeInt32
	QuantizedOperands
)

// WZero returns the filter's zero point for an output channel.
func (d *QuantizedConv) WZero(channel int) int {
	zero := d.WZeros[channel%len(d.WZeros)]
	if d.W == CodeInt8 {
		return int(int8(zero))
	}
	return int(zero)
}

// SafeBias is the largest magnitude of a bias that no sum of a valid descriptor can take out of int32's range.
func (d *QuantizedConv) SafeBias() int {
	xReach, _ := reach("input", d.X, d.XZero)
	wReach, _ := d.filterReach()
	return math.MaxInt32 - d.Taps()*d.InChannels/d.Groups*xReach*wReach
}

// FamilyQuantizedConv is the family of every QuantizedConv.
var FamilyQuantizedConv = newFamily("quantized-conv")

// Family implements Desc.
func (QuantizedConv) Family() Family { return FamilyQuantizedConv }

// Operands implements Desc.
func (d QuantizedConv) Operands() []Operand {
	bias := Dense(typeIf(d.HasBias, Int32), d.N, d.OutChannels, d.Out[0], d.Out[1])
	copy(bias.Strides[:], d.BiasStrides[:])
	return []Operand{
		QuantizedX:          operand("x", In, d.X.Blocked(d.N, d.InChannels, d.In[0], d.In[1])),
		QuantizedW:          operand("filter", In, d.W.Blocked(d.OutChannels, d.InChannels/d.Groups, d.Size[0], d.Size[1])),
		QuantizedY:          operand("y", Out, d.Y.Blocked(d.N, d.OutChannels, d.Out[0], d.Out[1])),
		QuantizedBias:       operand("bias", In, bias),
		QuantizedResidual:   operand("residual", In, d.Residual.Blocked(d.N, d.OutChannels, d.Out[0], d.Out[1])),
		QuantizedMultiplier: operand("multiplier", In, Dense(typeIf(d.Y != CodeInt32, Float32), d.OutChannels)),
	}
}

// Validate implements Desc.
func (d QuantizedConv) Validate() error {
	switch {
	case !d.X.IsNarrow() || !d.W.IsNarrow():
		return typeErrorf("the input and the filter must be uint4, uint8 or int8, not %v and %v", d.X, d.W)
	case d.Y == CodeNone || d.Y > CodeInt32 || d.Residual != CodeNone && d.Residual.IsNarrow() != d.Y.IsNarrow():
		return typeErrorf("a result of %v cannot have a residual of %v", d.Y, d.Residual)
	case d.Groups < 1 || d.InChannels%d.Groups != 0 || d.OutChannels%d.Groups != 0:
		return fmt.Errorf("%d input and %d output channels do not divide into %d groups", d.InChannels, d.OutChannels, d.Groups)
	case len(d.WZeros) != 1 && len(d.WZeros) != d.OutChannels:
		return fmt.Errorf("the filter needs one zero point or %d, not %d", d.OutChannels, len(d.WZeros))
	case d.Y == CodeInt32 && (d.YZero != 0 || d.ResidualZero != 0):
		return errors.New("int32 sums have no zero point")
	}
	xReach, err := reach("input", d.X, d.XZero)
	_, yErr := reach("result", d.Y, d.YZero)
	_, residualErr := reach("residual", d.Residual, d.ResidualZero)
	wReach, wErr := d.filterReach()
	if err = errors.Join(err, yErr, residualErr, wErr); err != nil {
		return err
	}
	if terms, most := d.Taps()*d.InChannels/d.Groups, math.MaxInt32/(xReach*wReach); terms > most {
		return fmt.Errorf("a sum of %d terms could overflow int32; the most is %d", terms, most)
	}
	return nil
}

// filterReach is the greatest reach of any output channel.
func (d *QuantizedConv) filterReach() (int, error) {
	least, most := math.MaxInt, math.MinInt
	for _, zero := range []byte(d.WZeros) {
		value := int(zero)
		if d.W == CodeInt8 {
			value = int(int8(zero))
		}
		least, most = min(least, value), max(most, value)
	}
	fromLeast, err := reach("filter", d.W, least)
	fromMost, mostErr := reach("filter", d.W, most)
	return max(fromLeast, fromMost), cmp.Or(err, mostErr)
}

// reach returns how far a value can lie from its zero point.
func reach(role string, c Code, zero int) (int, error) {
	low, high := c.Range()
	if zero < low || zero > high {
		return 0, fmt.Errorf("the %s's zero point must be from %d to %d, not %d", role, low, high, zero)
	}
	return max(zero-low, high-zero), nil
}

func (d QuantizedConv) String() string {
	return fmt.Sprintf("%v by %v to %v batch %d channels %d->%d %v", d.X, d.W, d.Y, d.N, d.InChannels, d.OutChannels, d.Window) +
		flag(d.Groups > 1, fmt.Sprint("groups ", d.Groups)) + flag(d.HasBias, "bias") + flag(d.Residual != CodeNone, "residual") +
		flag(d.ReLU, "relu") + flag(d.ConstFilter, "constant")
}
