package op

import "errors"

// A QuantizedLayer is a small QuantizedConv with the Recoding before it, the one after it, or both, in one launch.
// It writes every operand that the separate launches would. Only GPUs run it, as a launch costs a CPU next to nothing.
//
// The call's scalars are the convolution's one, and then the two of each Recoding.
type QuantizedLayer struct {
	Conv      QuantizedConv
	Quantizes bool
	Pool      Window // of the conversion to floats, or zero if there is none
	// Flattens has those floats written a second time, in row-major order.
	Flattens bool
}

// The operands of a QuantizedLayer that follow those of its convolution.
const (
	LayerInput = QuantizedOperands + iota
	LayerOutput
	LayerDenseOutput
)

// FamilyQuantizedLayer is the family of every QuantizedLayer.
var FamilyQuantizedLayer = newFamily("quantized-layer")

// Family implements Desc.
func (QuantizedLayer) Family() Family { return FamilyQuantizedLayer }

// Dequantizes reports whether the layer ends in floats.
func (d *QuantizedLayer) Dequantizes() bool { return d.Pool != Window{} }

// Before returns the conversion to codes.
func (d *QuantizedLayer) Before() Recoding {
	return Recoding{Code: d.Conv.X, N: d.Conv.N, Channels: d.Conv.InChannels, Window: PixelWindow(d.Conv.In), ToCodes: true}
}

// After returns the conversion to floats.
func (d *QuantizedLayer) After() Recoding {
	return Recoding{Code: d.Conv.Y, N: d.Conv.N, Channels: d.Conv.OutChannels, Window: d.Pool}
}

// Operands implements Desc.
func (d QuantizedLayer) Operands() []Operand {
	operands := append(d.Conv.Operands(), Operand{}, Operand{},
		operand("dense output", Out, Dense(typeIf(d.Flattens, Float32), d.Conv.N, d.Conv.OutChannels, d.Pool.Out[0], d.Pool.Out[1])))
	if d.Quantizes {
		operands[QuantizedX].Role, operands[LayerInput] = Out, d.Before().Operands()[RecodingFloats]
	}
	if d.Dequantizes() {
		operands[LayerOutput] = d.After().Operands()[RecodingFloats]
	}
	operands[LayerInput].Name, operands[LayerOutput].Name = "input", "output"
	return operands
}

// IsSmallImage reports whether one block of a GPU's threads converts an image in less time than a launch takes.
func IsSmallImage(channels int, size [2]int) bool {
	return CeilDiv(channels, Lanes)*size[0]*size[1] <= 8192
}

// FitsLayer reports whether d can be part of a QuantizedLayer. There one block of threads takes a whole image,
// which pays only while the convolution takes about as long as the launches that it saves.
func (d *QuantizedConv) FitsLayer() bool {
	// A step multiplies 16 pixels by 16 output channels, over 32 terms.
	const mostImageSteps, mostSteps = 1 << 10, 1 << 18
	if !d.Y.IsNarrow() || d.Misaligned != 0 || !IsSmallImage(d.InChannels, d.In) || !IsSmallImage(d.OutChannels, d.Out) {
		return false
	}
	inputs := min(max(d.InChannels/d.Groups, 16), d.InChannels)
	steps := CeilDiv(d.Out[0]*d.Out[1], 16) * CeilDiv(d.OutChannels, 16) * CeilDiv(CeilDiv(inputs, Lanes)*d.Taps(), 4)
	conversions := CeilDiv(d.InChannels, Lanes) * d.In[0] * d.In[1] / 32 // A warp takes about a step's time for one.
	return steps <= mostImageSteps && d.N <= mostSteps/max(steps, conversions)
}

// Validate implements Desc.
func (d QuantizedLayer) Validate() error {
	if err := d.Conv.Validate(); err != nil {
		return err
	}
	switch {
	case !d.Conv.FitsLayer():
		return errors.New("the convolution must be small and aligned, with a result of uint4, uint8 or int8")
	case !d.Dequantizes() && !d.Flattens:
		return nil
	case d.Pool.In != d.Conv.Out:
		return errors.New("the pooling must take the convolution's result")
	}
	return d.After().Validate()
}

func (d QuantizedLayer) String() string {
	text := d.Conv.String()
	if d.Quantizes {
		text = "float32 to " + text
	}
	if after := d.After(); d.Dequantizes() {
		text = "float32" + flag(after.Pools(), "max "+d.Pool.String()) + flag(d.Flattens, "flattened") + " of " + text
	}
	return text
}
