package lower

import (
	"fmt"
	"slices"

	"github.com/tenon/tenon"
	"github.com/tenon/tenon/internal/backend"
	"github.com/tenon/tenon/internal/onnx/ir"
)

// checkReused makes sure that each array belongs to an output, and that writing it changes no input and no other output.
func (p *Program) checkReused(inputs, reused map[string]tenon.Array) error {
	for name, a := range reused {
		if !slices.ContainsFunc(p.graph.ports, func(port ir.Port) bool { return port.Name == name }) {
			return fmt.Errorf("the model has no output %q", name)
		}
		for other, b := range inputs {
			if backend.Overlap(a.Data, b.Data) {
				return fmt.Errorf("the output %q shares memory with the input %q", name, other)
			}
		}
		for other, b := range reused {
			if other != name && backend.Overlap(a.Data, b.Data) {
				return fmt.Errorf("the outputs %q and %q share memory", min(name, other), max(name, other))
			}
		}
	}
	return nil
}

// replayToArrays replays a recording of the whole graph, which writes each result into the array of the first output that has it.
func (r *run) replayToArrays(rec *recording, inputs []*tensor) {
	buffers, names := make([][]byte, len(rec.outputs)), make([]string, len(rec.outputs))
	for i, id := range rec.outputs {
		if at := slices.IndexFunc(r.graph.outputs, func(s *slot) bool { return s.id == id }); at >= 0 {
			names[i] = r.graph.ports[at].Name
			buffers[i] = r.reused[names[i]].Data
		}
	}
	r.written = make(map[string]tenon.Array, len(r.graph.ports))
	for i, a := range tenon.ReplayToArrays(r.base, rec.graph, buffers, inputs...) {
		if r.values[rec.outputs[i]] = onHost(a); names[i] != "" {
			r.written[names[i]] = a
		}
	}
}

// outputArrays returns the outputs of a finished run.
func (r *run) outputArrays() map[string]tenon.Array {
	outputs := r.written
	if outputs == nil {
		outputs = map[string]tenon.Array{}
	} else if len(outputs) == len(r.graph.ports) {
		return outputs
	}
	r.eachOutput(func(c *call, port ir.Port, v *value) {
		buffer := r.reused[port.Name].Data
		switch _, done := outputs[port.Name]; {
		case done:
		case v.array == nil:
			outputs[port.Name] = tenon.ToArrayIn(c.Scope, c.tensor(v), buffer)
		default:
			data := append(slices.Clip(buffer)[:0], v.array.Data...)
			outputs[port.Name] = tenon.Array{Type: v.dtype, Shape: slices.Clone(v.shape), Data: data}
		}
	})
	return outputs
}
