package onnx

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tenon/tenon"
)

// Forward is [Model.Run] as an operator, for tensors that stay on the device, such as a decoder's cache.
// An error ends the scope, and it follows the device's policy. It has no derivative: if an input depends
// on a parameter, Backward fails when it reaches the outputs.
func (m *Model) Forward(s *tenon.Scope, inputs map[string]*tenon.Tensor) map[string]*tenon.Tensor {
	var names []string
	var given []*tensor
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		if inputs[name] != nil {
			names, given = append(names, name), append(given, inputs[name])
		}
	}
	outputs := map[string]*tensor{}
	for i, y := range s.Apply(tenon.Operator{Name: "Forward", Forward: func(s *tenon.Scope, given []*tensor) []*tensor {
		named := map[string]*tensor{}
		for i, name := range names {
			named[name] = given[i]
		}
		return m.forward(s, named)
	}}, given...) {
		outputs[m.info.Outputs[i].Name] = y
	}
	return outputs
}

// forward returns the outputs in the graph's order.
func (m *Model) forward(s *tenon.Scope, inputs map[string]*tensor) (outputs []*tensor) {
	m.running.RLock()
	defer m.running.RUnlock()
	if m.closed {
		panic(&tenon.Error{Op: "Forward", Kind: tenon.ErrFreed, Err: errors.New("the model was closed")})
	} else if s.Device() != m.device {
		panic(&tenon.Error{Op: "Forward", Kind: tenon.ErrMixed, Err: errors.New("the model is on another device")})
	}
	m, err := formFor(m, inputs)
	if err != nil {
		panic(asError(err))
	}
	r := &run{Model: m, ctx: s.Context()}
	defer r.blame()
	s.Infer(func(s *tenon.Scope) {
		s.SetPolicy(s.Device().Policy())
		arrays, tensors := m.admit(s, inputs)
		entry := &replay{}
		if m.replayBytes > 0 && !s.Capturing() {
			entry = m.findReplay(r.ctx, arrays)
			defer m.replays.leave(entry, m.replayBytes)
		}
		r.base = s
		r.setInputs(arrays, tensors)
		replayed := r.runFrom(entry)
		r.eachOutput(func(c *call, port Port, v *value) {
			// A copy keeps the caller from writing to a weight or an input.
			y := c.tensor(v)
			if !slices.Contains(replayed, v) {
				y = c.Cast(y, y.Type())
			}
			outputs = append(outputs, s.Return(c.Return(c.Detach(y))))
		})
	})
	return outputs
}

// blame names the node in an error that passes, and makes room if that is what it lacked.
func (r *run) blame() {
	switch recovered := recover().(type) {
	case nil:
	case *tenon.Error:
		if errors.Is(recovered, tenon.ErrOutOfMemory) {
			r.replays.trim(-1) // This scope is lost, but the next has the room.
		}
		if r.at != nil {
			recovered = &tenon.Error{Op: r.at.String(), Kind: recovered.Kind, Err: recovered}
		}
		panic(recovered)
	default:
		panic(recovered)
	}
}

// admit returns what setInputs takes.
func (m *Model) admit(s *tenon.Scope, inputs map[string]*tensor) (arrays []tenon.Array, tensors []*tensor) {
	described := map[string]tenon.Array{}
	for name, x := range inputs {
		if x != nil {
			described[name] = tenon.Array{Type: x.Type(), Shape: x.Shape()}
		}
	}
	arrays, err := m.checkInputs(described)
	if err != nil {
		panic(&tenon.Error{Op: "Forward", Kind: ErrInput, Err: fmt.Errorf("%w: %w", ErrInput, err)})
	}
	for i, p := range m.info.Inputs {
		if x := inputs[p.Name]; x == nil {
			continue // It keeps its default.
		} else if m.steersOnHost(i, arrays[i]) {
			arrays[i] = tenon.ToArray(s, x)
		} else {
			tensors = append(tensors, s.Detach(x))
		}
	}
	return arrays, tensors
}
