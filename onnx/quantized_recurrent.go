package onnx

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon"
)

func init() { defineAll(microsoft+"DynamicQuantizeLSTM", quantizedLSTM) }

// quantizedLSTM leaves the activations in floats. ONNX Runtime rounds them to bytes, over parts of the batch that depend on its threads.
func quantizedLSTM(c *call) []*value {
	const inputScale, stateScale = peepholes + 1, peepholes + 3
	float := *c
	float.in = slices.Clone(c.in)
	float.in[inputWeights] = c.gateWeights(c.input(inputWeights), c.input(inputScale), c.input(inputScale+1))
	float.in[stateWeights] = c.gateWeights(c.input(stateWeights), c.input(stateScale), c.input(stateScale+1))
	return operators["LSTM"].compute(&float)
}

// gateWeights turns codes of [Directions, Width, Gates], with a scale for each direction or for each of its gates, into an LSTM's weights.
func (c *call) gateWeights(codes, scale, zero *value) *value {
	dequantize := func(c *call) *tensor {
		overWidth := func(v *value) *tensor { return c.Reshape(c.tensor(v), codes.shape[0], -1, 1) }
		return c.Contiguous(c.eval("(code - zero) * scale", c.Transpose(c.tensor(codes), 1, 2), overWidth(zero), overWidth(scale)))
	}
	if !scale.constant || !zero.constant {
		return computed(dequantize(c))
	}
	return computed(c.derive(codes, fmt.Sprintf("gates %p %p", scale, zero), func(s *tenon.Scope, _ *tensor) *tensor {
		return dequantize(&call{Scope: s, run: &run{Model: c.Model, ctx: c.ctx}, node: c.node, hosted: c.hosted})
	}))
}
