package workload

import (
	"github.com/tenon/tenon"
	"github.com/tenon/tenon/onnx"
)

// Forward returns a trial that runs a model with its inputs and outputs on the device. It can be measured, but has no check.
func Forward(s *tenon.Scope, model *onnx.Model, arrays map[string]tenon.Array) *Trial {
	inputs := map[string]*tenon.Tensor{}
	for name, a := range arrays {
		inputs[name] = tenon.FromArray(s, a)
	}
	return &Trial{run: func(s *tenon.Scope, _ int) *tenon.Tensor {
		s.Infer(func(s *tenon.Scope) { model.Forward(s, inputs) })
		return nil
	}}
}
