package op

import (
	"errors"
	"fmt"
)

// A ConvPass says which of a convolution's three tensors is computed from the other two.
type ConvPass uint8

// The passes. A transposed convolution is the same three with X and Y changing parts.
const (
	ConvForward    ConvPass = iota // Y from X and W
	ConvInputGrad                  // X from Y and W
	ConvFilterGrad                 // W from X and Y
)

// A Conv is one pass of the convolution (without flipping) of X, which is
// [N, InChannels, In...], with the filter W, which is [OutChannels,
// InChannels/Groups, Size...], to Y, which is [N, OutChannels, Out...].
//
// X and Y are channels-last with no gaps. All operands have one float type;
// half types are summed in float32 and rounded once. Algorithms may rely on
// every size being positive, but not on Out being the most that fits.
type Conv struct {
	Pass                               ConvPass
	Type                               DType
	N, InChannels, OutChannels, Groups int
	Window
	FilterStrides [4]int
	// Epilogue applies to the computed tensor, and has neither Scaled nor Aux.
	// The bias has a value for each channel of that tensor, and the residual has
	// its layout. The filter gradient only takes Accumulate.
	Epilogue
	// BiasGrad makes the filter gradient also sum Y over all but its channels,
	// into the bias operand.
	BiasGrad, BiasGradAccumulate bool
	// TF32 allows float32 inputs to be rounded to 10 bits of mantissa.
	TF32 bool
	// ConstFilter says that W will be met again unchanged, so a plan may ask for it packed.
	ConstFilter bool
	// Compact allows no packing that enlarges the filter.
	Compact    bool
	Misaligned OperandSet
}

// The operands of a Conv.
const (
	ConvX = iota
	ConvW
	ConvY
	ConvBias
	ConvResidual
	ConvOperands
)

// Result is the operand that the pass computes.
func (d *Conv) Result() int { return [...]int{ConvY, ConvX, ConvW}[d.Pass] }

// XLayout places X.
func (d *Conv) XLayout() Layout { return ChannelsLast(d.Type, d.N, d.InChannels, d.In[0], d.In[1]) }

// YLayout places Y.
func (d *Conv) YLayout() Layout { return ChannelsLast(d.Type, d.N, d.OutChannels, d.Out[0], d.Out[1]) }

// WLayout places W.
func (d *Conv) WLayout() Layout {
	l := Dense(d.Type, d.OutChannels, d.InChannels/d.Groups, d.Size[0], d.Size[1])
	copy(l.Strides[:], d.FilterStrides[:])
	return l
}

// FamilyConv is the family of every Conv.
var FamilyConv = newFamily("conv")

// Family implements Desc.
func (Conv) Family() Family { return FamilyConv }

// Operands implements Desc.
func (d Conv) Operands() []Operand {
	operands := []Operand{
		ConvX:        operand("x", In, d.XLayout()),
		ConvW:        operand("filter", In, d.WLayout()),
		ConvY:        operand("y", In, d.YLayout()),
		ConvBias:     {Name: "bias"},
		ConvResidual: {Name: "residual"},
	}
	result := &operands[d.Result()]
	result.Role = output(d.Accumulate)
	if d.HasBias {
		operands[ConvBias] = operand("bias", In, Dense(d.Type, result.Shape[1]))
	}
	if d.BiasGrad {
		operands[ConvBias] = operand("bias gradient", output(d.BiasGradAccumulate), Dense(d.Type, d.OutChannels))
	}
	if d.HasResidual {
		operands[ConvResidual] = operand("residual", In, result.Layout)
	}
	return operands
}

// Validate implements Desc.
func (d Conv) Validate() error {
	switch {
	case d.Groups < 1:
		return fmt.Errorf("groups must be at least 1, not %d", d.Groups)
	case d.InChannels%d.Groups != 0 || d.OutChannels%d.Groups != 0:
		return fmt.Errorf("%d input and %d output channels do not divide into %d groups", d.InChannels, d.OutChannels, d.Groups)
	case d.Scaled || d.Aux != AuxNone:
		return errors.New("a convolution has no alpha and saves nothing")
	case d.Custom != nil && d.Accumulate:
		return errors.New("a convolution with an expression cannot accumulate")
	case d.Pass == ConvFilterGrad && d.Epilogue != Epilogue{Accumulate: d.Accumulate}:
		return errors.New("a filter gradient can only accumulate")
	case d.Pass != ConvFilterGrad && d.BiasGrad:
		return errors.New("only a filter gradient gives a bias gradient")
	}
	return errors.Join(needFloat(d.Type), d.validate())
}

func (d Conv) String() string {
	return fmt.Sprintf("%s %v batch %d channels %d->%d %v", [...]string{"forward", "input-grad", "filter-grad"}[d.Pass],
		d.Type, d.N, d.InChannels, d.OutChannels, d.Window) + flag(d.Groups > 1, fmt.Sprint("groups ", d.Groups)) +
		d.describe() + flag(d.BiasGrad, "bias-grad") + flag(d.TF32, "tf32") + flag(d.ConstFilter, "constant") + flag(d.Compact, "compact")
}
