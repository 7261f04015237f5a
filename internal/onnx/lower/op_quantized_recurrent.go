package lower

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon"
)

func init() { defineAll(microsoft+"DynamicQuantizeLSTM", quantizedLSTM) }

// quantizedLSTM rounds the input, and the hidden state of each step, to bytes with one scale for the whole batch.
// That is what ONNX Runtime, which defines the operator, does on one thread. On more, it splits the batch among them.
func quantizedLSTM(c *call) []*value {
	const inputScale, stateScale = peepholes + 1, peepholes + 3
	float := *c
	float.in = slices.Clone(c.in)
	float.in[inputWeights] = c.gateWeights(c.input(inputWeights), c.input(inputScale), c.input(inputScale+1))
	float.in[stateWeights] = c.gateWeights(c.input(stateWeights), c.input(stateScale), c.input(stateScale+1))
	layer := lstm()
	layer.roundsToBytes = true
	return layer.compute(&float)
}

// roundedToBytes returns what DynamicQuantizeLinear and then DequantizeLinear make of x.
func (p *Program) roundedToBytes(s *tenon.Scope, x *tensor) *tensor {
	scale, zero := p.byteParameters(s, x)
	return p.kernel("(clamp(round(x / scale) + zero, 0, 255) - zero) * scale", 0).Apply(s, x, scale, zero)
}

// roundedInput takes its scale from the steps up to the end of the longest sequence.
func (c cell) roundedInput(x *tensor) *tensor {
	if c.has(sequenceLengths) {
		used := c.Less(c.along(c.positions(x.Dim(0)), 0, 3), c.Cast(c.Max(c.x(sequenceLengths)), tenon.Int64))
		x = c.Where(used, x, c.Zeros(x.Type()))
	}
	return c.roundedToBytes(c.Scope, x)
}

// gateWeights turns codes of [Directions, Width, Gates], with a scale for each direction or for each of its gates, into an LSTM's weights.
func (c *call) gateWeights(codes, scale, zero *value) *value {
	for _, v := range []*value{scale, zero} {
		if !slices.Equal(v.shape, codes.shape[:1]) && !slices.Equal(v.shape, []int{codes.shape[0], codes.shape[2]}) {
			c.fail("a scale or zero point of the shape %v does not fit weights of %v", v.shape, codes.shape)
		}
	}
	dequantize := func(c *call) *tensor {
		overWidth := func(v *value) *tensor { return c.Reshape(c.tensor(v), codes.shape[0], product(v.shape[1:]), 1) }
		return c.Contiguous(c.eval("(code - zero) * scale", c.Transpose(c.tensor(codes), 1, 2), overWidth(zero), overWidth(scale)))
	}
	if !scale.constant || !zero.constant {
		return computed(dequantize(c))
	}
	return computed(c.derive(codes, fmt.Sprintf("gates %p %p", scale, zero), func(s *tenon.Scope, _ *tensor) *tensor {
		return dequantize(&call{Scope: s, run: &run{Program: c.Program, ctx: c.ctx}, node: c.node, hosted: c.hosted})
	}))
}
