package main

import (
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/nn"
	"github.com/tenon/tenon/onnx"
)

// A classifier is a pretrained encoder with a new last layer. An optimiser finds the parameters of both.
type classifier struct {
	Encoder *onnx.Model
	Head    *nn.Linear
}

// embed returns the mean of the encoder's states over each example's tokens.
func (c classifier) embed(s *tenon.Scope, batch []example) *tenon.Tensor {
	length := 0
	for _, e := range batch {
		length = max(length, len(e.tokens))
	}
	ids, present := make([]int, len(batch)*length), make([]int, len(batch)*length)
	for row, e := range batch {
		for i, token := range e.tokens {
			ids[row*length+i], present[row*length+i] = token, 1
		}
	}
	mask := tenon.FromSlice(s, present, len(batch), length)
	states := c.Encoder.Forward(s, map[string]*tenon.Tensor{
		"input_ids":      tenon.FromSlice(s, ids, len(batch), length),
		"attention_mask": mask,
		"token_type_ids": s.Zeros(tenon.Int64, len(batch), length),
	})[c.Encoder.Info().Outputs[0].Name]
	counted := s.Unsqueeze(s.Cast(mask, tenon.Float32), 2)
	return s.Div(s.Sum(s.Mul(states, counted), 1), s.Sum(counted, 1))
}

func (c classifier) loss(s *tenon.Scope, batch []example) *tenon.Tensor {
	classes := make([]int, len(batch))
	for i, e := range batch {
		classes[i] = e.class
	}
	return s.CrossEntropy(c.Head.Forward(s, c.embed(s, batch)), tenon.FromSlice(s, classes))
}

// countRight returns how many of the examples get their own class.
func (c classifier) countRight(s *tenon.Scope, examples []example) (right int) {
	for batch := range slices.Chunk(examples, batchSize) {
		s.Infer(func(s *tenon.Scope) {
			for i, class := range tenon.ToSlice[int](s, s.ArgMax(c.Head.Forward(s, c.embed(s, batch)), 1)) {
				if class == batch[i].class {
					right++
				}
			}
		})
	}
	return right
}
