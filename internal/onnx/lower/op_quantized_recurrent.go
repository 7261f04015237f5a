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
	layer.run = stepsRoundedToBytes
	return layer.compute(&float)
}

// stepsRoundedToBytes runs an LSTM one step at a time, as it must round each hidden state before the next step multiplies it.
func stepsRoundedToBytes(c *call, x *tensor, layer tenon.Recurrence) []*tensor {
	steps, batch, units, lengths := x.Dim(0), x.Dim(1), layer.StateWeight.Dim(1), layer.Lengths
	if steps == 0 || batch == 0 || units == 0 {
		return lstm().run(c, x, layer)
	} else if layer.Reverse && lengths != nil {
		// The states of a step share one scale, so it matters that all sequences start in the same step.
		layer.Reverse = false
		results := stepsRoundedToBytes(c, c.reversedSequences(x, lengths, 1, 0), layer)
		results[0] = c.reversedSequences(results[0], lengths, 1, 0)
		return results
	}
	gates, y := c.Linear(c.roundedInput(x), layer.InputWeight, layer.InputBias), c.Empty(x.Type(), steps, batch, units)
	state := []*tensor{layer.Hidden, layer.Cell}
	for i := range state {
		if state[i] == nil {
			state[i] = c.Zeros(x.Type(), batch, units)
		}
	}
	var live *tensor // [Steps, Batch, 1]
	if lengths != nil {
		live = c.Less(c.along(c.positions(steps), 0, 3), c.along(c.as(lengths, tenon.Int64), 1, 3))
	}
	layer.InputWeight, layer.InputBias, layer.Lengths, layer.CoupleGates = nil, nil, nil, c.flag("input_forget")
	previous := -1
	for t := range steps {
		if layer.Reverse {
			t = steps - 1 - t
		}
		c.Nested(func(s *tenon.Scope) {
			at := func(x *tensor, t int) *tensor { return s.Reshape(s.Slice(x, 0, t, t+1), x.Shape()[1:]...) }
			hidden, next := state[0], make([]*tensor, len(state))
			if previous >= 0 { // A sequence that has ended is zero in y, and so has no say in the scale.
				hidden = at(y, previous)
			}
			layer.Hidden, layer.Cell = c.roundedToBytes(s, hidden), state[1]
			_, next[0], next[1] = s.LSTM(s.Slice(gates, 0, t, t+1), layer)
			if live == nil {
				s.Copy(at(y, t), next[0])
			} else {
				s.Copy(at(y, t), s.Where(at(live, t), next[0], s.Zeros(x.Type())))
			}
			for i, old := range state {
				if live != nil {
					next[i] = s.Where(at(live, t), next[i], old)
				}
				old.Free()
				state[i] = s.Return(next[i])
			}
		})
		previous = t
	}
	return append([]*tensor{y}, state...)
}

// roundedToBytes returns what DynamicQuantizeLinear and then DequantizeLinear make of x.
func (p *Program) roundedToBytes(s *tenon.Scope, x *tensor) *tensor {
	codes, scale := s.DynamicQuantize(x)
	return p.kernel("(code - zero) * scale", 0).Apply(s, codes.Data, codes.Zero, scale)
}

// roundedInput takes its scale from the steps up to the end of the longest sequence.
func (c *call) roundedInput(x *tensor) *tensor {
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
