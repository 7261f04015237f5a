package lower

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// Forward runs the program as one operator of s, which has no derivative.
func (p *Program) Forward(s *tenon.Scope, inputs map[string]*tenon.Tensor) map[string]*tenon.Tensor {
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
		return p.forward(s, named)
	}}, given...) {
		outputs[p.graph.ports[i].Name] = y
	}
	return outputs
}

// forward returns the outputs in the graph's order.
func (p *Program) forward(s *tenon.Scope, inputs map[string]*tensor) (outputs []*tensor) {
	if s.Device() != p.device {
		panic(&tenon.Error{Op: "Forward", Kind: tenon.ErrMixed, Err: errors.New("the model is on another device")})
	}
	p, err := formFor(p, inputs)
	if err != nil {
		panic(asError(err))
	}
	r := &run{Program: p, ctx: s.Context()}
	defer r.blame()
	s.Infer(func(s *tenon.Scope) {
		s.SetPolicy(s.Device().Policy())
		arrays, tensors := p.admit(s, inputs)
		entry := &replay{}
		if p.ReplayBytes > 0 && !s.Capturing() {
			entry = p.findReplay(r.ctx, arrays)
			defer p.replays.leave(entry, p.ReplayBytes)
		}
		r.base = s
		r.setInputs(arrays, tensors)
		replayed := r.runFrom(entry)
		r.eachOutput(func(c *call, _ ir.Port, v *value) {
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

// blame is deferred. It adds the running node to an error that ends the scope, and drops the recordings if memory ran out.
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

// admit checks the inputs, and returns them in the form that setInputs takes.
func (p *Program) admit(s *tenon.Scope, inputs map[string]*tensor) (arrays []tenon.Array, tensors []*tensor) {
	described := map[string]tenon.Array{}
	for name, x := range inputs {
		if x != nil {
			described[name] = tenon.Array{Type: x.Type(), Shape: x.Shape()}
		}
	}
	arrays, err := p.checkInputs(described)
	if err != nil {
		panic(&tenon.Error{Op: "Forward", Kind: ErrInput, Err: fmt.Errorf("%w: %w", ErrInput, err)})
	}
	for i, port := range p.inputs {
		if x := inputs[port.Name]; x == nil {
			continue // It keeps its default.
		} else if p.steersOnHost(i, arrays[i]) {
			arrays[i] = tenon.ToArray(s, x)
		} else {
			tensors = append(tensors, s.Detach(x))
		}
	}
	return arrays, tensors
}
