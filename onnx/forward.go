package onnx

import (
	"errors"

	"github.com/tenon/tenon"
)

// Forward is [Model.Run] as an operator, for tensors that stay on the device, such as a decoder's cache.
// An error ends the scope, and it follows the device's policy. It has no derivative: if an input depends
// on a parameter, Backward fails when it reaches the outputs.
func (m *Model) Forward(s *tenon.Scope, inputs map[string]*tenon.Tensor) map[string]*tenon.Tensor {
	m.running.RLock()
	defer m.running.RUnlock()
	if m.closed {
		panic(&tenon.Error{Op: "Forward", Kind: tenon.ErrFreed, Err: errors.New("the model was closed")})
	}
	return m.program.Forward(s, inputs)
}
