package onnx

import (
	"errors"

	"github.com/tenon/tenon"
)

// Forward is [Model.Run] as an operator, for tensors that stay on the device, such as a decoder's cache.
// An error ends the scope, and it follows the device's policy. A decoder's presents come from [tenon.Scope.Append],
// so feeding them back as the next pasts does not copy them.
//
// Gradients flow through it to its inputs and, with [WithTraining], to the weights. If [tenon.Scope.Backward] reaches a
// node that has no derivative, it fails with [tenon.ErrGradient], names the node, and changes no gradient.
// A whole training step may be captured, unless the model needs a computed value on the host, as NonZero does.
func (m *Model) Forward(s *tenon.Scope, inputs map[string]*tenon.Tensor) map[string]*tenon.Tensor {
	m.running.RLock()
	defer m.running.RUnlock()
	if m.closed {
		panic(&tenon.Error{Op: "Forward", Kind: tenon.ErrFreed, Err: errors.New("the model was closed")})
	}
	return m.program.Forward(s, inputs)
}

// Parameters returns the weights that [WithTraining] made trainable, by their names in the file, or nil without that option.
// A weight that several nodes use is there once. Each has the file's type and shape, and lives until [Model.Close].
//
// Package nn finds them, so its optimisers and checkpoints take the model. Every later run uses their new values.
func (m *Model) Parameters() map[string]*tenon.Tensor {
	if len(m.program.Parameters()) == 0 {
		return nil
	}
	byName := map[string]*tenon.Tensor{}
	for _, p := range m.program.Parameters() {
		byName[p.Name] = p.Tensor
	}
	return byName
}
