package op

import (
	"errors"
	"fmt"
)

// An Excite is a whole squeeze-and-excitation block. X and Y are [N, Pixels, Channels]. For each image,
//
//	hidden = Activation(Squeeze · (the mean of X over its pixels) + SqueezeBias)
//	Y = X · gate(Weights · hidden + Bias)
//
// where Squeeze is [Hidden, Channels] and Weights is [Channels, Hidden]. All operands are dense
// and have one float type, and only Y is rounded to a half type. No size is 0.
//
// A back end need not have an algorithm, as the operator can also be composed of others.
type Excite struct {
	Type                        DType
	N, Pixels, Channels, Hidden int
	Activation                  Activation
	// HardGate makes the gate of z the value z · scalar 0 + scalar 1, clamped between 0 and 1. Otherwise it is the sigmoid.
	HardGate                bool
	HasSqueezeBias, HasBias bool
	// ConstWeights says that no work in the same recording writes the two matrices.
	ConstWeights bool
	Misaligned   OperandSet
}

// The operands of an Excite.
const (
	ExciteX = iota
	ExciteSqueeze
	ExciteSqueezeBias
	ExciteWeights
	ExciteBias
	ExciteY
)

// FamilyExcite is the family of every Excite.
var FamilyExcite = newFamily("squeeze-excite")

// Family implements Desc.
func (Excite) Family() Family { return FamilyExcite }

// Operands implements Desc.
func (d Excite) Operands() []Operand {
	images := Dense(d.Type, d.N, d.Pixels, d.Channels)
	operands := []Operand{
		ExciteX:           operand("x", In, images),
		ExciteSqueeze:     operand("squeezing weights", In, Dense(d.Type, d.Hidden, d.Channels)),
		ExciteSqueezeBias: {Name: "squeezing bias"},
		ExciteWeights:     operand("exciting weights", In, Dense(d.Type, d.Channels, d.Hidden)),
		ExciteBias:        {Name: "exciting bias"},
		ExciteY:           operand("y", Out, images),
	}
	if d.HasSqueezeBias {
		operands[ExciteSqueezeBias] = operand("squeezing bias", In, Dense(d.Type, d.Hidden))
	}
	if d.HasBias {
		operands[ExciteBias] = operand("exciting bias", In, Dense(d.Type, d.Channels))
	}
	return operands
}

// Validate implements Desc.
func (d Excite) Validate() error {
	return errors.Join(needFloat(d.Type), Epilogue{Activation: d.Activation}.validate())
}

func (d Excite) String() string {
	return fmt.Sprintf("%v batch %d pixels %d channels %d through %d %v", d.Type, d.N, d.Pixels, d.Channels, d.Hidden, d.Activation) +
		flag(d.HardGate, "hard-gate") + flag(d.ConstWeights, "constant")
}
