package lower

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// Forward runs the program in s. Where a gradient could flow, the nodes run one by one on the tape. Otherwise the run may be a replay.
func (p *Program) Forward(s *tenon.Scope, inputs map[string]*tenon.Tensor) map[string]*tenon.Tensor {
	if s.Device() != p.device {
		panic(&tenon.Error{Op: "Forward", Kind: tenon.ErrMixed, Err: errors.New("the model is on another device")})
	}
	within, taped := s.Infer, p.needsTape(s, inputs)
	if taped {
		within = s.Nested
	}
	p, err := formFor(p, inputs)
	if err != nil {
		panic(asError(err))
	}
	r, outputs := &run{Program: p, ctx: s.Context(), givesTensors: true}, map[string]*tensor{}
	defer r.blame()
	within(func(s *tenon.Scope) {
		s.SetPolicy(s.Device().Policy())
		r.base = s
		arrays, entry := r.admit(inputs), &replay{}
		if p.ReplayBytes > 0 && !taped && !s.Capturing() && !p.continuesSequence(arrays) {
			entry = p.findReplay(r.ctx, arrays)
			defer p.replays.leave(entry, p.ReplayBytes)
		}
		replayed := r.runFrom(entry)
		r.eachOutput(func(c *call, port ir.Port, v *value) {
			y := c.tensor(v)
			if v.fresh && v.array == nil && !taped {
				v.fresh = false // A second output of this value gets memory of its own.
			} else if !slices.Contains(replayed, v) {
				y = c.Clone(y) // It keeps the caller from writing to a weight or an input.
			}
			outputs[port.Name] = s.Return(c.Return(newHandle(c.Scope, y)))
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

// admit checks the inputs and sets them. It returns their types and shapes, with the elements of those that the host keeps.
func (r *run) admit(inputs map[string]*tensor) []tenon.Array {
	described := map[string]tenon.Array{}
	for name, x := range inputs {
		if x != nil {
			described[name] = tenon.Array{Type: x.Type(), Shape: x.Shape()}
		}
	}
	arrays, err := r.checkInputs(described)
	if err != nil {
		panic(&tenon.Error{Op: "Forward", Kind: ErrInput, Err: fmt.Errorf("%w: %w", ErrInput, err)})
	}
	r.values = make([]*value, r.slots)
	for i, port := range r.inputs {
		x := inputs[port.Name]
		if x != nil && r.steersOnHost(i, arrays[i]) && !r.base.Tracks(x) {
			arrays[i], x = tenon.ToArray(r.base, x), nil
		} else if x != nil {
			x = newHandle(r.base, x)
		}
		r.setInput(i, arrays[i], x)
	}
	return arrays
}
