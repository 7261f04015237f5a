package op

import "fmt"

// A Norm normalises each row of X, which is [Rows, Length], row-major, with no
// size 0:
//
//	y = (x − mean) / √(variance + ε) · weight + bias
//
// The variance is the mean of (x − mean)², and must not be lost when the mean
// is large. The one scalar is ε.
//
// Backward, it recomputes the statistics from X, and gives the gradients from
// Y's. Those of the weight and the bias are summed over the rows in a fixed order.
type Norm struct {
	Type DType
	// WeightType is the type of the weight, the bias and their gradients, which
	// are all [Length]: Type, or Float32 for a half type. It is set even if
	// they are all absent.
	WeightType   DType
	Rows, Length int
	// RMS takes the mean to be 0.
	RMS bool
	// Weight and Bias say which are present. Backward, Bias is never set.
	Weight, Bias bool
	Backward     bool
	// Each gradient is overwritten (Out) or added to (InOut). Those of the weight
	// and the bias may be Absent, and forward all three are.
	XGrad, WeightGrad, BiasGrad Role
	Misaligned                  OperandSet
}

// The operands of a Norm.
const (
	NormX = iota
	NormWeight
	NormBias
	NormY // backward, its gradient
	NormXGrad
	NormWeightGrad
	NormBiasGrad
)

// FamilyNorm is the family of every Norm.
var FamilyNorm = newFamily("norm")

// Family implements Desc.
func (Norm) Family() Family { return FamilyNorm }

// Operands implements Desc.
func (d Norm) Operands() []Operand {
	rows := func(present bool) Layout { return Dense(typeIf(present, d.Type), d.Rows, d.Length) }
	vector := func(present bool) Layout { return Dense(typeIf(present, d.WeightType), d.Length) }
	y := operand("y", Out, rows(true))
	if d.Backward {
		y = operand("dy", In, rows(true))
	}
	return []Operand{
		NormX:          operand("x", In, rows(true)),
		NormWeight:     operand("weight", In, vector(d.Weight)),
		NormBias:       operand("bias", In, vector(d.Bias)),
		NormY:          y,
		NormXGrad:      operand("dx", d.XGrad, rows(d.Backward)),
		NormWeightGrad: operand("weight gradient", d.WeightGrad, vector(d.WeightGrad != Absent)),
		NormBiasGrad:   operand("bias gradient", d.BiasGrad, vector(d.BiasGrad != Absent)),
	}
}

// Validate implements Desc.
func (d Norm) Validate() error {
	if err := needFloat(d.Type); err != nil {
		return err
	}
	if d.WeightType != d.Type && d.WeightType != d.Type.Wide() {
		return typeErrorf("the weight and the bias must be %v, not %v", orWide(d.Type), d.WeightType)
	}
	return nil
}

// orWide names the types that may go with data of type t.
func orWide(t DType) string {
	if t.IsHalf() {
		return t.String() + " or float32"
	}
	return t.String()
}

func (d Norm) String() string {
	return fmt.Sprintf("%v[%d %d]", d.Type, d.Rows, d.Length) + flag(d.RMS, "rms") + flag(d.Weight, "weight") + flag(d.Bias, "bias") +
		flag(d.Backward, "backward") + flag(d.XGrad == InOut, "accumulate")
}
