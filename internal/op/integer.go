package op

import (
	"errors"
	"fmt"
	"math"

	"github.com/tenon/tenon/internal/expr"
)

// An IntegerConv is a convolution of bytes whose exact sums, Σ (x − x's zero)(w − w's zero), go through an epilogue
// in float32. Padding adds nothing. X, Y and the other operand are channels-last, and no size is 0. A matrix product is
// a convolution with a 1×1 filter. The filter is constant, so every plan may ask for it packed.
type IntegerConv struct {
	N, InChannels, OutChannels, Groups int
	Window
	X, W          DType  // Uint8 or Int8
	FilterStrides [4]int // of [OutChannels, InChannels/Groups, Size...]
	// XZero is the input's zero point, unless ReadsZero says that an operand holds it.
	XZero     int
	ReadsZero bool
	// WZeros has a byte for the filter's zero point, or one for each output channel.
	WZeros string
	// ScaleStride is 1 if each output channel has its own scale, and otherwise 0.
	ScaleStride int
	// Bias is Invalid, Int32 or Float32. An int32 bias is added before the scale, and a float32 one after it.
	Bias DType
	// Finish, if not nil, comes last. Its inputs are the value and, if Other is not Invalid, an operand of Y's shape.
	Finish   *expr.Program
	Other, Y DType // each Float32, Uint8 or Int8
	// Compact rules out a packing that enlarges the filter.
	Compact bool
}

// The operands of an IntegerConv.
const (
	IntegerX = iota
	IntegerW
	IntegerY
	IntegerZero
	IntegerScale
	IntegerBias
	IntegerOther
)

// FamilyIntegerConv is the family of every IntegerConv.
var FamilyIntegerConv = newFamily("integer-conv")

// Family implements Desc.
func (IntegerConv) Family() Family { return FamilyIntegerConv }

// Operands implements Desc.
func (d IntegerConv) Operands() []Operand {
	filter := Dense(d.W, d.OutChannels, d.InChannels/d.Groups, d.Size[0], d.Size[1])
	copy(filter.Strides[:], d.FilterStrides[:])
	return []Operand{
		IntegerX:     operand("x", In, Dense(d.X, d.N, d.In[0], d.In[1], d.InChannels)),
		IntegerW:     operand("filter", In, filter),
		IntegerY:     operand("y", Out, Dense(d.Y, d.N, d.Out[0], d.Out[1], d.OutChannels)),
		IntegerZero:  operand("zero point", In, Dense(typeIf(d.ReadsZero, d.X), 1)),
		IntegerScale: operand("scale", In, Dense(Float32, max(d.ScaleStride*d.OutChannels, 1))),
		IntegerBias:  operand("bias", In, Dense(d.Bias, d.OutChannels)),
		IntegerOther: operand("other", In, Dense(d.Other, d.N, d.Out[0], d.Out[1], d.OutChannels)),
	}
}

// WZero returns the filter's zero point for an output channel.
func (d *IntegerConv) WZero(channel int) int {
	zero := d.WZeros[channel%len(d.WZeros)]
	if d.W == Int8 {
		return int(int8(zero))
	}
	return int(zero)
}

// WCentre is the zero point at which the filter's codes, less that, fit an int8.
func (d *IntegerConv) WCentre() int {
	if d.W == Int8 {
		return 0
	}
	return 128
}

// IsCentred reports whether each of the filter's zero points is WCentre.
func (d *IntegerConv) IsCentred() bool {
	for channel := range len(d.WZeros) {
		if d.WZero(channel) != d.WCentre() {
			return false
		}
	}
	return true
}

// IsDepthwise reports whether each channel has a filter of its own, so small that float32 holds every sum.
func (d *IntegerConv) IsDepthwise() bool {
	return d.Groups > 1 && d.Groups == d.InChannels && d.Groups == d.OutChannels && d.Taps() <= 1<<24/(255*255)
}

// MostIntegerTerms is the length of the longest sum of products of bytes that always fits an int32.
const MostIntegerTerms = math.MaxInt32 / (255 * 255)

// Program returns the epilogue. Its inputs are the sum, the scale, the bias and the other operand.
func (d *IntegerConv) Program() *expr.Program {
	v, scale, bias := expr.Input(0), expr.Input(1), expr.Input(2)
	if d.Bias == Int32 {
		v = v.Add(bias)
	}
	if v = v.Mul(scale); d.Bias == Float32 {
		v = v.Add(bias)
	}
	if d.Finish == nil {
		return expr.Compile(4, v)
	}
	return expr.Manner{FastMath: d.Finish.FastMath}.Compile(4, d.Finish.Inline(v, expr.Input(3))[0])
}

// Validate implements Desc.
func (d IntegerConv) Validate() error {
	const mostRowBytes = 16 << 20
	isByte := func(t DType) bool { return t == Uint8 || t == Int8 }
	columns := float64(d.Reach(1))
	if !d.IsLine() { // A line is read a stretch at a time.
		columns += float64(d.Out[1]-1) * float64(d.Stride[1])
	}
	switch {
	case !isByte(d.X) || !isByte(d.W):
		return typeErrorf("the input and the filter must be uint8 or int8, not %v and %v", d.X, d.W)
	case !isByte(d.Y) && d.Y != Float32 || !isByte(d.Other) && d.Other != Float32 && d.Other != Invalid:
		return typeErrorf("the result and the other operand must be float32, uint8 or int8, not %v and %v", d.Y, d.Other)
	case d.Groups < 1 || d.InChannels%d.Groups != 0 || d.OutChannels%d.Groups != 0:
		return fmt.Errorf("%d input and %d output channels do not divide into %d groups", d.InChannels, d.OutChannels, d.Groups)
	case len(d.WZeros) != 1 && len(d.WZeros) != d.OutChannels:
		return fmt.Errorf("the filter needs one zero point or %d, not %d", d.OutChannels, len(d.WZeros))
	case d.Taps()*d.InChannels/d.Groups > MostIntegerTerms:
		return fmt.Errorf("a sum of more than %d terms could overflow int32", MostIntegerTerms)
	case d.Groups > 1 && !d.IsDepthwise() && !d.IsCentred():
		return errors.New("a filter in groups must be depthwise, or have its zero point in the middle of its range")
	case max(d.N*d.In[0]*d.In[1], d.N*d.Out[0]*d.Out[1], 32*d.OutChannels) > math.MaxInt32:
		return errors.New("there must be fewer than 2³¹ pixels, and 2²⁶ output channels")
	case columns*float64(d.Reach(0))*float64(d.InChannels) > mostRowBytes:
		return errors.New("the rows under a window must take at most 16 MiB")
	}
	return nil
}

// IsLine reports whether the input and the result have one row each, as in a 1-D convolution.
func (d *IntegerConv) IsLine() bool {
	return d.In[0] == 1 && d.Out[0] == 1 && d.Size[0] == 1 && d.Pad[0] == 0
}

func (d IntegerConv) String() string {
	return fmt.Sprintf("%v by %v to %v batch %d channels %d->%d %v", d.X, d.W, d.Y, d.N, d.InChannels, d.OutChannels, d.Window) +
		flag(d.Groups > 1, fmt.Sprint("groups ", d.Groups)) + flag(d.Bias != Invalid, "bias") + flag(d.Other != Invalid, "operand") + flag(d.Finish != nil, "expression")
}
